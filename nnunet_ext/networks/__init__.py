"""Torch modules for 3D segmentation. Nothing here imports nnU-Net."""
