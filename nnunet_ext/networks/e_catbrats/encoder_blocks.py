"""What lies between the backbone and the decoder."""

from monai.networks.blocks.dynunet_block import UnetResBlock
from torch import Tensor, nn

from nnunet_ext.networks.squeeze_excitation import SqueezeExcitation


def shuffle_channels(x: Tensor, groups: int) -> Tensor:
    """Deal the channels of `groups` equal groups out in turn. Nothing moves in space."""
    return x.movedim(1, -1).unflatten(-1, (groups, -1)).mT.flatten(-2).movedim(-1, 1)


class CATBlock(nn.Sequential):
    """Convolution, batch normalisation, channel attention and LeakyReLU (figure 4)."""

    def __init__(self, inputs: int, outputs: int, *, attention: bool = True) -> None:
        super().__init__(
            nn.Conv3d(inputs, outputs, 3, padding=1),
            nn.BatchNorm3d(outputs),
            SqueezeExcitation(outputs, reduction=2) if attention else nn.Identity(),
            nn.LeakyReLU(0.01, inplace=True),
        )


class ResidualAttentionBlock(nn.Sequential):
    """The block of the predecessor, 3D CATBraTS, reconstructed from its outline in the paper."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(
            UnetResBlock(3, inputs, outputs, kernel_size=3, stride=1, norm_name="instance"),
            SqueezeExcitation(outputs, reduction=2),
        )
