"""Multi-resolution fusion (3.4)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nnunet_ext.networks.taca_rnet.layers import WIDTH, down, up


class MultiResolutionFusion(nn.Module):
    """One of equations 6 to 8: t_3, t_4 and t_5, joined at the size of t_`level`."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Sequential(*(up(WIDTH, source - level) if source > level else down(WIDTH, level - source)))
            for source in (3, 4, 5)
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat([path(t) for path, t in zip(self.paths, features, strict=True)], dim=1)
