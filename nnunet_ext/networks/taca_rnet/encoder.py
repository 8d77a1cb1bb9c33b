"""The encoder (3.1)."""

from collections.abc import Sequence

from torch import Tensor, nn

from nnunet_ext.networks.taca_rnet.layers import ConvBlock


class Encoder(nn.Module):
    """Two blocks a stage. Returns f_1 to f_5, at strides 1 to 16."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(
                ConvBlock(before, width, stride=2 if index else 1, normalise=index > 0),
                ConvBlock(width, width),
            )
            for index, (before, width) in enumerate(zip([inputs, *widths], widths, strict=False))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features
