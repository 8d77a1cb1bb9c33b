import math

import pytest
import torch

from nnunet_ext.networks.resize import resize
from nnunet_ext.networks.taca_rnet import TacaRNetPlus


def plus():
    torch.manual_seed(0)
    network = TacaRNetPlus(2, 3)
    network.deep_supervision, network.precision = True, "fp32"
    return network


@pytest.mark.parametrize("size", [(32, 32, 32), (9, 40, 17), (8, 8, 8)])
def test_each_output_has_its_own_stride(size):
    expected = [tuple(math.ceil(side / stride) for side in size) for stride in (1, 2, 4, 8, 16, 4)]
    assert [output.shape[2:] for output in plus()(torch.randn(1, 2, *size))] == expected


def test_refining_starts_from_the_coarser_map_and_spares_what_that_has_found():
    network, image = plus(), torch.randn(1, 2, 32, 32, 32)
    fine, coarse = network(image)[:2]
    assert torch.equal(fine, resize(coarse, image.shape[2:]))
    torch.nn.init.ones_(network.refine_1.head.seg_layers.bias)
    torch.testing.assert_close(network(image)[0] - fine, 1 - fine.sigmoid())


def test_a_voxel_s_encoding_does_not_depend_on_the_far_side_of_its_patch():
    encoder, image = plus().encoder, torch.randn(1, 2, 16, 16, 192)
    other = image.clone()
    other[..., 96:] = 0
    for a, b in zip(encoder(image), encoder(other), strict=True):
        torch.testing.assert_close(a[..., 0], b[..., 0])
