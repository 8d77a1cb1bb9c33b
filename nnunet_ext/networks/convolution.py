"""3D convolution that is right in bf16 on the CPU, and skips work on padding."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_ext.networks.precision import computing_in


class Conv3d(nn.Conv3d):
    """`nn.Conv3d` with zero padding, with the same parameters and results."""

    def forward(self, input: Tensor) -> Tensor:
        weight, padding, dilation = self.weight, [int(n) for n in self.padding], list(self.dilation)
        for axis, side in enumerate(input.shape[2:]):
            if self.kernel_size[axis] == 3 and padding[axis] == dilation[axis] >= max(side, 2):
                # The outer taps of this dilation only ever see padding.
                weight, padding[axis], dilation[axis] = weight.narrow(2 + axis, 1, 1), 0, 1
        arguments = (weight, self.bias, self.stride, padding, dilation, self.groups)
        if input.device.type == "cpu" and min(input.shape[2:]) < 4:
            # oneDNN's bf16 kernels give wrong weight gradients on maps this thin, such as a bottleneck.
            with computing_in(torch.float32, input.device):
                return F.conv3d(input.float(), *arguments).to(input.dtype)
        if len(input) == 1 and input.dtype == torch.float32 and _runs_on_onednn(input):
            # For one small fp32 image, torch would choose its own kernel, which takes twice as long.
            return torch.mkldnn_convolution(
                input, weight, self.bias, padding, self.stride, dilation, self.groups
            )
        return F.conv3d(input, *arguments)


def _runs_on_onednn(input: Tensor) -> bool:
    plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    return input.device.type == "cpu" and plain and torch.backends.mkldnn.is_available()
