"""Scores and statistics of masks. Nothing here imports torch."""
