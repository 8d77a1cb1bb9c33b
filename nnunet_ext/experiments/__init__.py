"""Whole experiments: plans, jobs, comparisons and the demo."""
