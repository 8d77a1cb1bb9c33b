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
        return F.conv3d(input, *arguments)
