"""The whole network (figure 1)."""

from collections.abc import Callable

from monai.networks.blocks.unetr_block import UnetrUpBlock
from monai.networks.nets.swin_unetr import SwinTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from nnunet_ext.networks.base import SegmentationNetwork, output_layers
from nnunet_ext.networks.e_catbrats.encoder_blocks import CATBlock, shuffle_channels
from nnunet_ext.networks.fast_layers import use_fast_layers
from nnunet_ext.networks.swin import FastSwin


class ECATBraTS(SegmentationNetwork):
    """A Swin transformer whose hidden states are shuffled, weighted by channel, and decoded as in UNETR.

    Args:
        inputs: Image channels.
        outputs: Regions or labels.
        width: Channels of the first Swin stage, a multiple of 12.
        groups: Groups of the channel shuffle; 1 leaves the order as it is.
        block: Makes an encoder block from its input and output channels.
        checkpointing: Recompute the Swin and decoder blocks in the backward pass, to save memory.

    Example:
        >>> sum(parameter.numel() for parameter in ECATBraTS(4, 3).parameters())
        49674117
    """

    stride = (32, 32, 32)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        width: int = 48,
        groups: int = 4,
        block: Callable[[int, int], nn.Module] = CATBlock,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        if width % 12 or width % groups:
            raise ValueError(f"width must be a multiple of 12 and of the {groups} groups, got {width}")
        self.groups = groups
        self.checkpointing = checkpointing
        widths = [width * 2**stage for stage in range(5)]
        self.swin = FastSwin(swin_backbone(inputs, width), checkpointing=checkpointing)
        self.image_block = block(inputs, width)
        self.blocks = nn.ModuleList(block(channels, channels) for channels in widths)
        self.decoders = nn.ModuleList(
            UnetrUpBlock(3, deep, skip, 3, upsample_kernel_size=2, norm_name="instance", res_block=True)
            for deep, skip in zip(widths[::-1], [*widths[-2::-1], width], strict=True)
        )
        self.head = output_layers(nn.Conv3d(width, outputs, 1))
        use_fast_layers(self)

    def logits(self, image: Tensor) -> list[Tensor]:
        skips = [self.image_block(image)]
        for block, hidden in zip(self.blocks, self.swin(image), strict=True):
            skips.append(block(shuffle_channels(hidden, self.groups)))
        x = skips.pop()
        for decoder in self.decoders:
            skip = skips.pop()
            x = checkpoint(decoder, x, skip, use_reentrant=False) if self.checkpointing else decoder(x, skip)
        return [self.head(x)]


def swin_backbone(inputs: int, width: int) -> SwinTransformer:
    """MONAI's 3D Swin transformer as the authors configure it."""
    return SwinTransformer(
        inputs,
        width,
        window_size=(7, 7, 7),
        patch_size=(2, 2, 2),
        depths=(2, 2, 2, 2),
        num_heads=(3, 6, 12, 24),
    )
