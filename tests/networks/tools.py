import pytest
import torch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def relative_error(found, expected):
    return ((found.detach().double() - expected.detach()).norm() / expected.detach().norm()).item()


def gradient(network, output):
    """Of a fixed random weighting of `output`, over all parameters, as one vector."""
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    gradients = torch.autograd.grad((output.sigmoid() * weights).mean(), list(network.parameters()))
    return torch.cat([part.flatten() for part in gradients])


def exact():
    """Keeps cuDNN from rounding fp32 to 10 bits."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def remove_kinks(network, monkeypatch):
    """Where rounding moves a value across ReLU's kink, two gradients differ by far more than rounding."""
    monkeypatch.setattr(torch.Tensor, "relu_", torch.Tensor.tanh)
    for layer in network.modules():
        if isinstance(layer, torch.nn.ReLU | torch.nn.LeakyReLU):
            layer.forward = torch.tanh
