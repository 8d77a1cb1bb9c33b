"""3D axis reverse attention (3.6)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nnunet_ext.networks.base import output_layers
from nnunet_ext.networks.resize import resize
from nnunet_ext.networks.taca_rnet.layers import WIDTH, group_norm


class AxisAttention(nn.Module):
    """Self-attention between the slices along one spatial axis. A whole slice is one token."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.query = nn.Linear(WIDTH, WIDTH // 8, bias=False)
        self.key = nn.Linear(WIDTH, WIDTH // 8, bias=False)
        self.value = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        slices = (
            x.movedim(1, -1).movedim(1 + self.axis, 1).contiguous()
        )  # (batch, axis, other, other, channels)
        query, key, value = (layer(slices).flatten(2) for layer in (self.query, self.key, self.value))
        # A few tokens with thousands of features: there is no large score matrix for a fused kernel to avoid.
        weights = torch.softmax((query * query.shape[-1] ** -0.5) @ key.mT, dim=-1)
        return (weights @ value).view_as(slices).movedim(1, 1 + self.axis).movedim(-1, 1)


class AxisReverseAttention(nn.Module):
    """Corrects the coarser prediction where that has not found the tumour: equation 9, then a head.

    Args:
        outputs: Output channels. Each has its own mask and its own group of the head, so that a confident
            whole tumour does not hide the border of the enhancing part.
        axes: The spatial axes that are height, width and depth. None leaves only the head.
    """

    def __init__(self, outputs: int, axes: Sequence[int] | None) -> None:
        super().__init__()
        self.attention = None if axes is None else nn.Sequential(*(AxisAttention(axis) for axis in axes))
        # The norm comes before the mask and the head has no bias, so that a closed mask changes nothing.
        self.norm: nn.Module = group_norm(WIDTH)
        head = nn.Sequential(
            nn.Conv3d(outputs * WIDTH, outputs * WIDTH, 3, padding=1, groups=outputs, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv3d(outputs * WIDTH, outputs, 1, groups=outputs, bias=False),
        )
        self.head = output_layers(head)

    def forward(self, features: Tensor, coarser: Tensor) -> Tensor:
        earlier = resize(coarser, features.shape[2:])
        if self.attention is None:
            mask = torch.ones_like(earlier)
        else:
            features = features + self.attention(features)
            mask = 1 - torch.sigmoid(earlier)
        features = self.norm(features).movedim(1, -1)
        mask = mask.movedim(1, -1).to(features.dtype).contiguous()
        masked = mask[..., None] * features[..., None, :]  # (batch, z, y, x, outputs, channels)
        return earlier + self.head(masked.flatten(4).movedim(-1, 1))
