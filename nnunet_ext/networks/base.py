"""What all networks share: padding, memory layout, precision and nnU-Net's output convention."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_ext.networks.precision import Precision, compute_dtype, computing_in


class SegmentationNetwork(nn.Module):
    """Maps an image of any size, (batch, channels, z, y, x), to fp32 logits of the same size.

    A subclass sets `stride` and writes `logits`.

    Attributes:
        stride: The coarsest feature map's stride along each axis. Images are padded to a multiple of it.
        deep_supervision: Return every output in a list, the prediction first, instead of the prediction.
        precision: See `compute_dtype`.
    """

    stride: tuple[int, ...]
    deep_supervision: bool = False
    precision: Precision = "auto"

    def logits(self, image: Tensor) -> list[Tensor]:
        """The outputs for a padded image, the prediction first. The others serve deep supervision."""
        raise NotImplementedError

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        if image.ndim != 5:
            raise ValueError(
                f"Expected an image of shape (batch, channels, z, y, x), got {tuple(image.shape)}"
            )
        size = image.shape[2:]
        padded = padded_size(size, self.stride)
        if padded != tuple(size):
            image = F.pad(image, [n for axis in (2, 1, 0) for n in (0, padded[axis] - size[axis])])
        dtype = compute_dtype(self.precision, image.device)
        with computing_in(dtype, image.device):
            outputs = self.logits(image.to(dtype, memory_format=torch.channels_last_3d))
        outputs = [_crop(output, size, padded) for output in outputs]
        return outputs if self.deep_supervision else outputs[0]


def output_layers(layers: nn.Module) -> nn.Sequential:
    """Name the layers that depend on the labels so that nnU-Net's `-pretrained_weights` skips them."""
    return nn.Sequential(OrderedDict(seg_layers=layers))


def padded_size(size: tuple[int, ...], stride: tuple[int, ...]) -> tuple[int, ...]:
    """The next multiple of `stride` that leaves normalisation more than one voxel to work on."""
    cells = [math.ceil(side / step) for side, step in zip(size, stride, strict=True)]
    if max(cells) == 1:
        cells[-1] = 2
    return tuple(count * step for count, step in zip(cells, stride, strict=True))


def _crop(output: Tensor, size: tuple[int, ...], padded: tuple[int, ...]) -> Tensor:
    """Drop the padding, at the output's own scale."""
    z, y, x = (-(-size[axis] * output.shape[2 + axis] // padded[axis]) for axis in range(3))
    return output[..., :z, :y, :x].contiguous().float()
