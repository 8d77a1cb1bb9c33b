"""The whole network (3.1 and 3.7)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.networks.fast_layers import use_fast_layers
from nnunet_ext.networks.resize import resize
from nnunet_ext.networks.taca_rnet.ara import AxisReverseAttention
from nnunet_ext.networks.taca_rnet.encoder import Encoder
from nnunet_ext.networks.taca_rnet.layers import WIDTH, ConvBlock
from nnunet_ext.networks.taca_rnet.mrf import MultiResolutionFusion
from nnunet_ext.networks.taca_rnet.mscf import MultiScaleContextFusion
from nnunet_ext.networks.taca_rnet.partial_decoder import PartialDecoder
from nnunet_ext.networks.taca_rnet.tacr import TriAxisChannelReduction

PLANES = ("axial", "coronal", "sagittal")
_WIDTHS = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Variant:
    """Which modules the network has (4.5). The default is all of them.

    Attributes:
        planes: TACR's in-plane branches. With none, a plain block takes TACR's place.
        aspp, cfp: The two halves of MSCF.
        ara: Axis reverse attention. Without it and MSCF there is no cascade, and P_g is the prediction.
    """

    planes: tuple[str, ...] = PLANES
    aspp: bool = True
    cfp: bool = True
    ara: bool = True

    @property
    def has_cascade(self) -> bool:
        return self.aspp or self.cfp or self.ara

    @property
    def output_weights(self) -> tuple[float, ...]:
        """Equation 10, for P_3, P_4, P_5 and P_g."""
        return (1.0, 0.5, 0.4, 0.3) if self.has_cascade else (1.0,)


class TacaRNet(SegmentationNetwork):
    """Tri-axis context-aware reverse network. Outputs P_3, P_4, P_5 and P_g, each at the image's size.

    Args:
        inputs: Image channels.
        outputs: Regions or labels.
        widths: Channels of the five encoder stages, in place of the network's own.
        normals: The spatial axes that step through axial, coronal and sagittal slices.
        variant: The modules to build.

    Example:
        >>> import torch
        >>> TacaRNet(4, 3)(torch.randn(1, 4, 40, 56, 40)).shape
        torch.Size([1, 3, 40, 56, 40])
    """

    stride = (16, 16, 16)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        widths: Sequence[int] | None = None,
        normals: Sequence[int] = (0, 1, 2),
        variant: Variant = Variant(),
    ) -> None:
        super().__init__()
        widths = widths or _WIDTHS
        if len(widths) != 5:
            raise ValueError(f"Expected 5 encoder widths, got {len(widths)}")
        if sorted(normals) != [0, 1, 2]:
            raise ValueError(f"normals must be the axes 0, 1 and 2 in some order, got {normals}")
        planes = {plane: normals[PLANES.index(plane)] for plane in variant.planes}
        # The paper's coronal kernel is flat along height, its sagittal along width, its axial along depth.
        height_width_depth = (normals[1], normals[2], normals[0])

        self.encoder = Encoder(inputs, widths)
        self.reductions = nn.ModuleList(
            TriAxisChannelReduction(width, planes) if planes else ConvBlock(width, WIDTH)
            for width in widths[2:]
        )
        self.partial_decoder = PartialDecoder(outputs)
        self.cascade = nn.ModuleList(
            _Refinement(level, outputs, height_width_depth, variant)
            for level in (5, 4, 3)
            if variant.has_cascade
        )
        use_fast_layers(self)

    def logits(self, image: Tensor) -> list[Tensor]:
        maps = self.coarse_maps(self.encoder(image))
        return [resize(p, image.shape[2:]) for p in (maps if self.deep_supervision else maps[:1])]

    def coarse_maps(self, encoded: Sequence[Tensor]) -> list[Tensor]:
        """From f_1 to f_5, the outputs before they are enlarged."""
        features = [reduce(f) for reduce, f in zip(self.reductions, encoded[2:], strict=True)]
        maps = [self.partial_decoder(*features)]
        for refine in self.cascade:
            maps.insert(0, refine(features, maps[0]))
        return maps


class _Refinement(nn.Module):
    """One level of the cascade: P_`level` from the reduced features and the map before it."""

    def __init__(self, level: int, outputs: int, axes: Sequence[int], variant: Variant) -> None:
        super().__init__()
        self.mrf = MultiResolutionFusion(level)
        self.mscf = MultiScaleContextFusion(aspp=variant.aspp, cfp=variant.cfp)
        self.ara = AxisReverseAttention(outputs, axes if variant.ara else None)

    def forward(self, features: Sequence[Tensor], coarser: Tensor) -> Tensor:
        return self.ara(self.mscf(self.mrf(features)), coarser)
