"""The MONAI networks that the E-CATBraTS paper compares itself with, on the fast path."""

from monai.networks import nets
from torch import Tensor, nn

from nnunet_ext.networks.base import SegmentationNetwork, output_layers, padded_size
from nnunet_ext.networks.fast_layers import use_fast_layers
from nnunet_ext.networks.swin import FastSwin


class _Comparator(SegmentationNetwork):
    def __init__(self, network: nn.Module, head: str = "out") -> None:
        super().__init__()
        network.add_module(head, output_layers(network.get_submodule(head)))
        self.network = network
        use_fast_layers(self)

    def logits(self, image: Tensor) -> list[Tensor]:
        return [self.network(image)]


class SegResNet(_Comparator):
    """Myronenko (2018), without the autoencoder branch."""

    stride = (8, 8, 8)

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(
            nets.SegResNet(init_filters=32, in_channels=inputs, out_channels=outputs, dropout_prob=0.2),
            head="conv_final",
        )


class UNETR(_Comparator):
    """Hatamizadeh et al. (2022). Its position embedding ties it to one patch size."""

    stride = (16, 16, 16)

    def __init__(self, inputs: int, outputs: int, patch_size: tuple[int, ...]) -> None:
        network = nets.UNETR(inputs, outputs, padded_size(patch_size, self.stride))
        for block in network.vit.blocks:
            # MONAI builds cross-attention layers that UNETR never calls, and DDP refuses unused parameters.
            block.norm_cross_attn = block.cross_attn = nn.Identity()
        super().__init__(network)


class SwinUNETR(_Comparator):
    """Hatamizadeh et al. (2022), with the same backbone as E-CATBraTS."""

    stride = (32, 32, 32)

    def __init__(self, inputs: int, outputs: int, *, width: int = 48, checkpointing: bool = False) -> None:
        network = nets.SwinUNETR(inputs, outputs, feature_size=width)
        network.add_module("swinViT", FastSwin(network.swinViT, checkpointing=checkpointing))
        super().__init__(network)
