"""The layers that TACA-RNet's modules are made of."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_ext.networks.normalisation import GroupNorm

WIDTH = 32  # of everything after the encoder (3.2)


def group_norm(channels: int) -> GroupNorm:
    return GroupNorm(math.gcd(8, channels), channels)


class ConvBlock(nn.Module):
    """Group normalisation, convolution and ReLU, in that order (3.1)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        kernel: tuple[int, int, int] = (3, 3, 3),
        stride: int = 1,
        dilation: int = 1,
        normalise: bool = True,
    ) -> None:
        super().__init__()
        self.norm = group_norm(inputs) if normalise else nn.Identity()
        self.conv = nn.Conv3d(inputs, outputs, kernel, stride, dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        conv, weight = self.conv, self.conv.weight
        for axis, dilation in enumerate(conv.dilation, start=2):
            if dilation >= x.shape[axis] and weight.shape[axis] == 3:  # the outer taps see only padding
                weight = weight.narrow(axis, 1, 1)
        padding = [conv.dilation[0] * (side // 2) for side in weight.shape[2:]]
        dilations = [max(1, reach) for reach in padding]
        return F.conv3d(self.norm(x), weight, conv.bias, conv.stride, padding, dilations).relu_()


def up(channels: int, times: int = 1) -> list[nn.Module]:
    """The paper's `Up`: each transposed convolution doubles the size."""
    return [nn.ConvTranspose3d(channels, channels, 2, stride=2) for _ in range(times)]


def down(channels: int, times: int = 1) -> list[nn.Module]:
    """The paper's `Down`: each strided convolution halves the size."""
    return [nn.Conv3d(channels, channels, 3, stride=2, padding=1) for _ in range(times)]
