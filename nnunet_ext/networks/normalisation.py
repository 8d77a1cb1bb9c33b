"""Group and instance normalisation that keep a channels-last tensor as it is.

Torch's instance norm copies such a tensor to the default layout, as its group norm does on CUDA. On the CPU,
its group norm's backward pass is not vectorised for groups of few channels, and costs more than the
convolutions around it.
"""

from typing import Any

import torch
from torch import Tensor, nn


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` for (batch, channels, z, y, x), with the same parameters and results."""

    def forward(self, input: Tensor) -> Tensor:
        channels = self.num_channels
        weight = self.weight if self.affine else torch.ones(channels, device=input.device)
        bias = self.bias if self.affine else torch.zeros(channels, device=input.device)
        if input.device.type == "cpu" and not torch.compiler.is_compiling():
            return _CpuGroupNorm.apply(input, weight, bias, self.num_groups, self.eps)

        mean = _group_mean(input.mean((2, 3, 4), dtype=torch.float32), self.num_groups)
        square = _group_mean(input.float().square().mean((2, 3, 4)), self.num_groups)
        scale = weight * torch.rsqrt((square - mean.square()).clamp_min(0) + self.eps)
        shift = bias - mean * scale
        return torch.addcmul(shift[..., None, None, None], input, scale[..., None, None, None]).to(
            input.dtype
        )


def use_fast_normalisation(network: nn.Module) -> None:
    """Replace each group and instance norm in `network` with its equal. Checkpoint keys do not change."""
    replacements: dict[nn.Module, GroupNorm] = {}  # a layer may be registered under several names
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.GroupNorm:
                groups, channels = layer.num_groups, layer.num_channels
            elif type(layer) is nn.InstanceNorm3d and not layer.track_running_stats:
                groups = channels = layer.num_features
            else:
                continue
            fast = replacements.setdefault(layer, GroupNorm(groups, channels, layer.eps, layer.affine))
            fast.weight, fast.bias = layer.weight, layer.bias
            setattr(parent, name, fast)


def _group_mean(values: Tensor, groups: int) -> Tensor:
    """Give each channel of (batch, channels) the mean of its group."""
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


class _CpuGroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last_3d)
        batch, channels = x.shape[:2]
        y, mean, rstd = torch.native_group_norm(
            x, weight, bias, batch, channels, x[0, 0].numel(), groups, eps
        )
        ctx.groups = groups
        ctx.save_for_backward(x, weight, *(s.repeat_interleave(channels // groups, 1) for s in (mean, rstd)))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, weight, mean, rstd = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last_3d)
        # Batch norm's kernel sums grad * normalised x, and grad, over each channel of a sample in one pass.
        sums = [
            torch.ops.aten.native_batch_norm_backward(
                grad[n : n + 1],
                x[n : n + 1],
                weight,
                None,
                None,
                mean[n],
                rstd[n],
                True,
                0,
                [False, True, True],
            )[1:]
            for n in range(len(x))
        ]
        grad_weight, grad_bias = (torch.stack(column) for column in zip(*sums, strict=True))
        voxels = x[0, 0].numel()
        slope = -rstd.square() * _group_mean(grad_weight * weight, ctx.groups) / voxels
        offset = -rstd * _group_mean(grad_bias * weight, ctx.groups) / voxels - slope * mean

        def rows(tensor: Tensor) -> Tensor:  # (batch, z * y, x * channels): long enough to vectorise
            return tensor.movedim(1, -1).flatten(3).flatten(1, 2)

        def along_rows(per_channel: Tensor) -> Tensor:
            return per_channel.to(x.dtype).repeat(1, x.shape[-1])[:, None]

        grad_x = torch.empty_like(x)
        torch.addcmul(along_rows(offset), rows(x), along_rows(slope), out=rows(grad_x))
        rows(grad_x).addcmul_(rows(grad), along_rows(weight * rstd))
        return grad_x, grad_weight.sum(0), grad_bias.sum(0), None, None
