"""Tri-axis channel reduction (3.2)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nnunet_ext.networks.squeeze_excitation import SqueezeExcitation
from nnunet_ext.networks.taca_rnet.layers import WIDTH, ConvBlock


class TriAxisChannelReduction(nn.Module):
    """Equations 1 and 2.

    Args:
        inputs: Channels of the encoder feature.
        normals: For each in-plane branch, the spatial axis (0 to 2) at right angles to its plane.
    """

    def __init__(self, inputs: int, normals: Mapping[str, int]) -> None:
        super().__init__()
        self.volume = _branch(inputs, normal=None)
        self.planes = nn.ModuleDict({plane: _branch(inputs, normal) for plane, normal in normals.items()})
        self.excitation = SqueezeExcitation(WIDTH * len(normals), reduction=4)
        # Equation 2 adds tensors of different widths, and wants 32 channels out: each gets a projection.
        self.project = nn.Conv3d(WIDTH * (1 + len(normals)), WIDTH, 1)
        self.shortcut = nn.Conv3d(inputs, WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        planes = self.excitation(torch.cat([branch(x) for branch in self.planes.values()], dim=1))
        return self.project(torch.cat([self.volume(x), planes], dim=1)) + self.shortcut(x)


def _branch(inputs: int, normal: int | None) -> nn.Sequential:
    z, y, x = (1 if axis == normal else 3 for axis in range(3))
    return nn.Sequential(nn.Conv3d(inputs, WIDTH, 1), ConvBlock(WIDTH, WIDTH, kernel=(z, y, x)))
