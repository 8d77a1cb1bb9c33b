"""Group and instance normalisation that keep a channels-last tensor as it is.

Torch's instance norm copies such a tensor to the default layout, as its group norm does on CUDA. On the CPU,
its group norm sums a whole volume in one fp32 number, which is off by up to 2% at 128 cubed, and its backward
pass costs more than the convolutions around it.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nnunet_ext.networks.precision import computing_in

_VOXELS_PER_SUM = 2**14  # each thread has a sum of its own


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` for (batch, channels, z, y, x), with the same parameters and results."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight if self.affine else torch.ones(self.num_channels, device=input.device)
        bias = self.bias if self.affine else torch.zeros(self.num_channels, device=input.device)
        if input.device.type == "cpu" and not torch.compiler.is_compiling():
            return _CpuGroupNorm.apply(input, weight, bias, self.num_groups, self.eps)

        # These steps fuse when compiled. When not, they keep no fp32 copy of the input for the backward pass.
        with computing_in(torch.float32, input.device):
            length = torch.linalg.vector_norm(input, dim=(2, 3, 4), dtype=torch.float32)
            values = input.mean((2, 3, 4), dtype=torch.float32)
            mean, rstd = _statistics(length.square() / input[0, 0].numel(), values, self.num_groups, self.eps)
            scale, shift = (
                term[..., None, None, None] for term in (weight * rstd, bias - mean * weight * rstd)
            )
            return torch.addcmul(shift, input, scale).to(input.dtype)


def _statistics(squares: Tensor, values: Tensor, groups: int, eps: float) -> tuple[Tensor, Tensor]:
    """From each channel's mean square and mean, its group's mean and reciprocal deviation."""
    mean = _group_mean(values, groups)
    return mean, torch.rsqrt((_group_mean(squares, groups) - mean.square()).clamp_min(0) + eps)


def _group_mean(values: Tensor, groups: int) -> Tensor:
    """Give each channel of (batch, channels) the mean of its group."""
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


class _CpuGroupNorm(torch.autograd.Function):
    """Built from batch norm's kernels, which are vectorised over channels and read bf16 directly."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last_3d)
        squares, values = _channel_means(x, x, torch.zeros(x.shape[:2]))
        mean, rstd = _statistics(squares, values, groups, eps)
        y, ones, unused = torch.empty_like(x), torch.ones_like(weight), (torch.empty(0), torch.empty(0))
        for n, (sample, out) in enumerate(zip(x.split(1), y.split(1), strict=True)):
            torch.native_batch_norm(
                sample, weight * rstd[n], bias, mean[n], ones, False, 0, 0, out=(out, *unused)
            )
        ctx.groups = groups
        ctx.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, weight, mean, rstd = ctx.saved_tensors
        grad = grad.contiguous(memory_format=torch.channels_last_3d)
        covariance, mean_grad = _channel_means(grad, x, mean)
        slope = -(rstd**3) * _group_mean(covariance * weight, ctx.groups)
        offset = -rstd * _group_mean(mean_grad * weight, ctx.groups) - slope * mean

        def rows(tensor: Tensor) -> Tensor:  # (batch, z * y, x * channels): long enough to vectorise
            return tensor.movedim(1, -1).flatten(3).flatten(1, 2)

        def along_rows(per_channel: Tensor) -> Tensor:
            return per_channel.to(x.dtype).repeat(1, x.shape[-1])[:, None]

        grad_x = torch.empty_like(x)
        torch.addcmul(along_rows(offset), rows(x), along_rows(slope), out=rows(grad_x))
        rows(grad_x).addcmul_(rows(grad), along_rows(weight * rstd))
        voxels = x[0, 0].numel()
        return grad_x, voxels * (covariance * rstd).sum(0), voxels * mean_grad.sum(0), None, None


def _channel_means(a: Tensor, b: Tensor, centre: Tensor) -> Tensor:
    """The means of `a * (b - centre)` and of `a` over the voxels, as (2, batch, channels) in fp32."""
    ones, wanted = torch.ones(a.shape[1]), [False, True, True]
    slices = max(1, _VOXELS_PER_SUM * torch.get_num_threads() // a[0, 0, 0].numel())
    sums = [
        total
        for n in range(len(a))
        for slabs in zip(a[n : n + 1].split(slices, 2), b[n : n + 1].split(slices, 2), strict=True)
        for total in torch.ops.aten.native_batch_norm_backward(
            *slabs, ones, None, None, centre[n], ones, True, 0, wanted
        )[1:]
    ]
    return torch.stack(sums).view(len(a), -1, 2, a.shape[1]).sum(1).transpose(0, 1) / a[0, 0].numel()
