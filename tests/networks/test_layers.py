import itertools

import pytest
import torch
from torch.nn import functional as F

from nnunet_ext.networks.convolution import Conv3d
from nnunet_ext.networks.normalisation import GroupNorm
from nnunet_ext.networks.resize import resize
from nnunet_ext.networks.squeeze_excitation import SqueezeExcitation
from tests.networks.tools import DEVICES, relative_error


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(
    ("groups", "size"), [(2, (3, 5, 7)), (8, (1, 1, 2)), (8, (6, 1, 1)), (4, (64, 64, 64))]
)
def test_group_norm_equals_torch_s_in_double_precision(device, dtype, tolerance, groups, size):
    norm = GroupNorm(groups, 8, eps=0.1).to(device)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    x = (2 * torch.randn(2, 8, *size, device=device) + 1).to(dtype, memory_format=torch.channels_last_3d)
    inputs = [x.requires_grad_(), norm.weight, norm.bias]
    found = norm(x)
    expected = F.group_norm(x.double().contiguous(), groups, norm.weight.double(), norm.bias.double(), 0.1)
    assert found.dtype == dtype
    assert found.is_contiguous(memory_format=torch.channels_last_3d)
    assert relative_error(found, expected) < tolerance
    weights = torch.randn_like(found) + 0.5
    for a, b in zip(*(torch.autograd.grad(y, inputs, weights.to(y)) for y in (found, expected)), strict=True):
        assert relative_error(a, b) < tolerance


@pytest.mark.parametrize("device", DEVICES)
def test_group_norm_is_accurate_on_a_large_volume_with_background(device):
    x = torch.randn(1, 128, 128, 128, 8, device=device) / 2
    x[:, :, :60] = torch.randn(8, device=device) / 2
    x = x.movedim(-1, 1)
    assert relative_error(GroupNorm(8, 8, affine=False)(x), F.instance_norm(x.double())) < 2e-4


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (1, 4), (1, 18)])
def test_bf16_convolution_and_its_gradients_are_right_on_thin_maps(stride, dilation):
    layer = Conv3d(16, 32, 3, stride, dilation, dilation).to(memory_format=torch.channels_last_3d)
    for size in itertools.product((1, 2, 3, 4, 5), (2, 6), (1, 2, 4)):
        x = (
            torch.randn(2, 16, *size)
            .to(torch.bfloat16, memory_format=torch.channels_last_3d)
            .requires_grad_()
        )
        with torch.autocast("cpu"):
            found = layer(x)
        expected = F.conv3d(
            x.double(), layer.weight.double(), layer.bias.double(), stride, dilation, dilation
        )
        weights = torch.randn_like(found)
        results = [(y, *torch.autograd.grad(y, [x, layer.weight], weights.to(y))) for y in (found, expected)]
        assert all(relative_error(a, b) < 0.01 for a, b in zip(*results, strict=True)), size


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 1), (1, 6, 1), (1, 1, 4)])
def test_one_small_image_gets_the_convolution_that_it_gets_in_a_batch(stride, dilation, groups):
    layer, x = Conv3d(8, 16, 3, stride, dilation, dilation, groups), torch.randn(2, 8, 4, 7, 9)
    results = [
        (y, *torch.autograd.grad(y.square().sum(), [x, layer.weight, layer.bias]))
        for y in (layer(x.requires_grad_()[:1]), layer(x)[:1])
    ]
    assert all(relative_error(a, b) < 1e-5 for a, b in zip(*results, strict=True))


@pytest.mark.parametrize("size", [(16, 24, 8), (2, 3, 1), (5, 7, 9)])
def test_resize_is_trilinear_interpolation(size):
    x = torch.randn(2, 3, 8, 12, 4)
    torch.testing.assert_close(resize(x, size), F.interpolate(x, size, mode="trilinear"))


def test_channel_attention_gives_a_whole_channel_one_gate():
    x = torch.rand(1, 8, 3, 4, 5) + 1
    gates = (SqueezeExcitation(8, reduction=2)(x) / x).flatten(2)
    torch.testing.assert_close(gates, gates[..., :1].expand_as(gates))
    assert gates[0, :, 0].std() > 0.01
