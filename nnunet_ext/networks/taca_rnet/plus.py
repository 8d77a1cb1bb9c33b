"""TACA-RNet Plus: our variant, which is not the paper's. `docs/plus.md` gives what each change was worth."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nnunet_ext.networks.base import output_layers
from nnunet_ext.networks.fast_layers import use_fast_layers
from nnunet_ext.networks.resize import resize
from nnunet_ext.networks.taca_rnet.ara import AxisReverseAttention
from nnunet_ext.networks.taca_rnet.layers import ConvBlock
from nnunet_ext.networks.taca_rnet.network import TacaRNet, Variant

_WIDTHS = (8, 16, 32, 64, 128)


class TacaRNetPlus(TacaRNet):
    """TACA-RNet without MSCF, normalised voxel by voxel, with its cascade carried on to full resolution.

    Outputs P_1 to P_5 and P_g, each at its own size: strides 1, 2, 4, 8, 16 and 4.
    The arguments are `TacaRNet`'s.

    Example:
        >>> TacaRNetPlus(4, 3)(torch.randn(1, 4, 40, 56, 40)).shape
        torch.Size([1, 3, 40, 56, 40])
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        widths: Sequence[int] | None = None,
        normals: Sequence[int] = (0, 1, 2),
    ) -> None:
        widths = widths or _WIDTHS
        super().__init__(
            inputs, outputs, widths=widths, normals=normals, variant=Variant(aspp=False, cfp=False)
        )
        del self.encoder.stages[0][1]  # type: ignore[operator]
        self.refine_2 = _ReverseRefinement(
            ConvBlock(widths[1], widths[1], normalise=False), widths[1], outputs
        )
        self.refine_1 = _ReverseRefinement(nn.Identity(), widths[0], outputs)

        # Group norm makes a voxel's features depend on how much air and tumour its patch happens to hold.
        # The blocks that read the two finest maps, where a norm would cost most, do without.
        fine = [self.encoder.get_submodule(f"stages.{name}") for name in ("0.0", "1.0", "1.1", "2.0")]
        for block in self.modules():
            if isinstance(block, ConvBlock) and block in fine:
                block.norm = nn.Identity()
                nn.init.kaiming_normal_(block.conv.weight)
                nn.init.zeros_(block.conv.bias)  # type: ignore[arg-type]
            elif isinstance(block, ConvBlock | AxisReverseAttention) and isinstance(block.norm, nn.GroupNorm):
                block.norm = _VoxelNorm(block.norm.num_channels)
        use_fast_layers(self)

    def logits(self, image: Tensor) -> list[Tensor]:
        features = self.encoder(image)
        maps = self.coarse_maps(features)
        for refine, fine in ((self.refine_2, features[1]), (self.refine_1, features[0])):
            maps.insert(0, refine(fine, maps[0]))
        return maps if self.deep_supervision else maps[:1]


class _ReverseRefinement(nn.Module):
    """Reverse attention at its lightest: the mask scales the head's output, not its features."""

    def __init__(self, body: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.body = body
        self.head = output_layers(nn.Linear(width, outputs))
        for parameter in self.head.parameters():  # it starts as the coarser map, enlarged
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, coarser: Tensor) -> Tensor:
        earlier = resize(coarser, features.shape[2:])
        correction = self.head(self.body(features).movedim(1, -1)).movedim(-1, 1).contiguous().float()
        return torch.addcmul(earlier, correction, (-earlier).sigmoid_())


class _VoxelNorm(nn.LayerNorm):
    """Layer norm over each voxel's channels."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1).to(input.dtype)
