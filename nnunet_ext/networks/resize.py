"""Trilinear resizing of logits."""

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_ext.networks.precision import computing_in


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """`F.interpolate(x, size, mode="trilinear")` in fp32, as one small matrix product per axis.

    On CUDA, interpolation's backward pass adds thousands of gradients to each source voxel one at a time,
    which is slow and not repeatable.
    """
    x = x.float()
    if tuple(x.shape[2:]) == tuple(size):
        return x
    with computing_in(torch.float32, x.device):
        along_z, along_y, along_x = (
            F.interpolate(torch.eye(old, device=x.device)[None], new, mode="linear")[0]  # (old, new)
            for old, new in zip(x.shape[2:], size, strict=True)
        )
        x = along_y.T @ (x @ along_x)
        return (along_z.T @ x.flatten(3)).unflatten(3, size[1:])
