"""The layers that TACA-RNet's modules are made of."""

import math

from torch import Tensor, nn

WIDTH = 32  # of everything after the encoder (3.2)


def group_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(8, channels), channels)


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
        z, y, x = (dilation * (side // 2) for side in kernel)
        self.norm: nn.Module = group_norm(inputs) if normalise else nn.Identity()
        self.conv = nn.Conv3d(inputs, outputs, kernel, stride, (z, y, x), dilation)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.norm(x)).relu_()


def up(channels: int, times: int = 1) -> list[nn.Module]:
    """The paper's `Up`: each transposed convolution doubles the size."""
    return [nn.ConvTranspose3d(channels, channels, 2, stride=2) for _ in range(times)]


def down(channels: int, times: int = 1) -> list[nn.Module]:
    """The paper's `Down`: each strided convolution halves the size."""
    return [nn.Conv3d(channels, channels, 3, stride=2, padding=1) for _ in range(times)]
