"""A network's own wiring in torch's layers: the reference for the fast path's results."""

import copy

import torch
from torch import nn


class InTorchLayers(nn.Module):
    """A copy of `network` with torch's convolutions and group norms, in the default layout and fp32.

    It does not pad, so an image's sides must be multiples of the network's stride.
    """

    def __init__(self, network):
        super().__init__()
        self.network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        for layer in self.network.modules():
            for stock in (nn.Conv3d, nn.GroupNorm):
                if isinstance(layer, stock):
                    layer.__class__ = stock
                    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def forward(self, image):
        outputs = self.network.logits(image)
        return outputs if self.network.deep_supervision else outputs[0]
