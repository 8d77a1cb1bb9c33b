"""Multi-scale contextual fusion (3.5)."""

import torch
from torch import Tensor, nn

from nnunet_ext.networks.taca_rnet.layers import WIDTH, ConvBlock


class MultiScaleContextFusion(nn.Module):
    """Parallel dilated convolutions (ASPP) beside a chain of them (CFP). With neither, a 1x1x1 alone."""

    def __init__(self, *, aspp: bool, cfp: bool) -> None:
        super().__init__()
        self.reduce = nn.Conv3d(3 * WIDTH, WIDTH, 1)
        self.aspp = nn.ModuleList(ConvBlock(WIDTH, WIDTH, dilation=rate) for rate in (1, 6, 12, 18) if aspp)
        self.cfp = nn.ModuleList(ConvBlock(WIDTH, WIDTH, dilation=rate) for rate in (1, 2, 4) if cfp)
        branches = len(self.aspp) + len(self.cfp)
        self.fuse = nn.Conv3d(branches * WIDTH, WIDTH, 1) if branches else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.reduce(x)
        if self.fuse is None:
            return x
        branches = [block(x) for block in self.aspp]
        for block in self.cfp:
            x = block(x)
            branches.append(x)
        return self.fuse(torch.cat(branches, dim=1))
