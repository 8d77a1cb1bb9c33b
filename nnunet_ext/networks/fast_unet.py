"""nnU-Net's planned U-Net on the fast path."""

from typing import Any

from torch import Tensor

from nnunet_ext.networks.base import SegmentationNetwork
from nnunet_ext.networks.fast_layers import use_fast_layers


class FastUNet(SegmentationNetwork):
    """Takes over the layers of a plain or residual-encoder U-Net, whose checkpoints it shares."""

    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = unet.encoder, unet.decoder
        self.stride = (1, 1, 1)  # the planner chooses a patch that needs no padding
        use_fast_layers(self)

    @property
    def deep_supervision(self) -> bool:
        return self.decoder.deep_supervision

    @deep_supervision.setter
    def deep_supervision(self, enabled: bool) -> None:
        self.decoder.deep_supervision = enabled

    def logits(self, image: Tensor) -> list[Tensor]:
        outputs = self.decoder(self.encoder(image))
        return outputs if self.deep_supervision else [outputs]
