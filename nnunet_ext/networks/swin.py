"""MONAI's 3D Swin transformer, run without its score matrices, shift masks and layout copies."""

from typing import Any

import torch
from monai.networks.nets.swin_unetr import (
    SwinTransformer,
    WindowAttention,
    get_window_size,
    window_partition,
    window_reverse,
)
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from nnunet_ext.networks.biased_attention import biased_attention

_APART = -1000.0  # added to the score of two tokens that only the cyclic shift brought together


class FastSwin(nn.Module):
    """Takes over the layers of `swin`, under their own names, and returns the same five hidden states."""

    def __init__(self, swin: SwinTransformer, *, checkpointing: bool = False) -> None:
        super().__init__()
        self.checkpointing = checkpointing
        for name, layer in swin.named_children():
            self.add_module(name, layer)
        for layer in self.modules():
            if isinstance(layer, WindowAttention):  # a derived table, so it stays out of checkpoints
                index = layer.get_buffer("relative_position_index")
                layer.register_buffer("relative_position_index", index, persistent=False)

    def forward(self, image: Tensor, normalize: bool = True) -> list[Tensor]:
        x = self.get_submodule("patch_embed")(image).movedim(1, -1).contiguous()  # (batch, z, y, x, channels)
        states = [x]
        for number in (1, 2, 3, 4):
            stage: Any = self.get_submodule(f"layers{number}.0")
            for block in stage.blocks:
                x = (
                    checkpoint(_block, block, x, use_reentrant=False)
                    if self.checkpointing
                    else _block(block, x)
                )
            x = stage.downsample(x)
            states.append(x)
        return [(F.layer_norm(x, x.shape[-1:]) if normalize else x).movedim(-1, 1) for x in states]


def _block(block: Any, x: Tensor) -> Tensor:
    batch, depth, height, width, _ = x.shape
    size = (depth, height, width)
    window, shift = get_window_size(size, block.window_size, block.shift_size)
    padded = [side + -side % step for side, step in zip(size, window, strict=True)]

    tokens = block.norm1(x).to(x.dtype)
    tokens = F.pad(tokens, (0, 0, 0, padded[2] - width, 0, padded[1] - height, 0, padded[0] - depth))
    wrapped = None
    if any(shift):
        tokens = tokens.roll([-step for step in shift], dims=(1, 2, 3))
        axes = [
            torch.arange(side, device=x.device) >= side - by for side, by in zip(padded, shift, strict=True)
        ]
        wrapped = torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).to(x.dtype)
        wrapped = window_partition(wrapped.repeat(batch, 1, 1, 1, 1), window)
    tokens = _attend(block.attn, window_partition(tokens, window), wrapped)
    tokens = window_reverse(tokens, window, (batch, *padded))
    if any(shift):
        tokens = tokens.roll(shift, dims=(1, 2, 3))

    x = x + block.attn.proj(tokens[:, :depth, :height, :width])
    return x + block.mlp(block.norm2(x))


def _attend(attention: Any, windows: Tensor, wrapped: Tensor | None) -> Tensor:
    """Attention inside each of (windows, tokens, channels), before the output projection.

    `wrapped` says, for each token and axis, whether the shift brought it from the other end. Tokens that
    differ in this must not see each other. Six more features of queries and keys say so, in place of a mask
    for every window: their product is 0 for tokens that agree and `_APART` for each axis where they differ.
    """
    tokens, heads = windows.shape[1], attention.num_heads
    query, key, value = attention.qkv(windows).unflatten(-1, (3, heads, -1)).unbind(2)
    features = value.shape[-1]
    if wrapped is not None:
        wrapped = wrapped[:, :, None].expand(-1, -1, heads, -1)
        filler = value.new_zeros(*value.shape[:-1], -(features + 6) % 8)  # fused kernels want multiples of 8
        apart = _APART / attention.scale
        query = torch.cat([query, wrapped, 1 - wrapped, filler], dim=-1)
        key = torch.cat([key, apart * (1 - wrapped), apart * wrapped, filler], dim=-1)
        value = F.pad(value, (0, key.shape[-1] - features))
    offsets = attention.relative_position_index[:tokens, :tokens].flatten()
    bias = attention.relative_position_bias_table.T.contiguous().index_select(1, offsets)
    query, key, value = (part.transpose(1, 2) for part in (query, key, value))
    mixed = biased_attention(query, key, value, bias.unflatten(1, (tokens, tokens)), attention.scale)
    return mixed.transpose(1, 2)[..., :features].flatten(2)
