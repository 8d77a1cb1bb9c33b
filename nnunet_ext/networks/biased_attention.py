"""Fused attention with a learned bias, in training too."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_ext.networks.precision import computing_in

_SCORES_AT_ONCE = 2**20  # few enough to stay in the processor's cache


def biased_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Attention over (windows, heads, tokens, features), plus a (heads, tokens, tokens) bias."""
    if query.device.type == "cpu" and not torch.compiler.is_compiling():
        with computing_in(torch.float32, query.device):  # faster than bf16 for heads this narrow
            return _CpuAttention.apply(query, key, value, bias.contiguous(), scale)
    mask = bias.to(query.dtype).contiguous()[None]
    return F.scaled_dot_product_attention(query, key, value, mask, scale=scale)


class _CpuAttention(torch.autograd.Function):
    """Torch's fused CPU kernel gives the bias no gradient, and its fallback keeps every score in memory.

    This runs the fused kernel forwards, and recomputes the scores a few windows at a time backwards.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        ctx.save_for_backward(query, key, value, bias)
        q, k, v, mask = (tensor.detach().float() for tensor in (query, key, value, bias[None]))
        return F.scaled_dot_product_attention(q, k, v, mask, scale=scale).to(value.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        query, key, value, bias = ctx.saved_tensors
        grad_query, grad_key, grad_value, grad_bias = (torch.zeros_like(t) for t in (query, key, value, bias))
        step = max(1, _SCORES_AT_ONCE // bias[0].numel())
        for head in range(len(bias)):
            for start in range(0, len(query), step):
                part = (slice(start, start + step), head)
                q, k, v, g = (tensor[part].float() for tensor in (query, key, value, grad))
                weights = torch.baddbmm(bias[head], q, k.mT, alpha=ctx.scale).softmax(-1)
                grad_scores = torch._softmax_backward_data(g @ v.mT, weights, -1, torch.float32)
                grad_query[part] = grad_scores @ k * ctx.scale
                grad_key[part] = (q.mT @ grad_scores).mT * ctx.scale
                grad_value[part] = (g.mT @ weights).mT
                grad_bias[head] += grad_scores.sum(0)
        return grad_query, grad_key, grad_value, grad_bias, None
