import pytest
import torch

from benchmarks.plain_ecatbrats import PlainECATBraTS
from nnunet_ext.networks.e_catbrats import ECATBraTS
from nnunet_ext.networks.e_catbrats.encoder_blocks import shuffle_channels
from nnunet_ext.networks.e_catbrats.network import swin_backbone
from nnunet_ext.networks.swin import FastSwin
from tests.networks.tools import DEVICES, count, exact, gradient, relative_error
from tests.training.tools import build_network


def test_parameter_counts_are_the_authors():
    network = ECATBraTS(4, 3)
    assert count(network) == 49_674_117
    assert count(network.swin) == 8_063_154
    blocks = [network.image_block, *network.blocks]
    assert list(map(count, blocks)) == [7_704, 64_728, 258_480, 1_033_056, 4_130_496, 16_518_528]
    assert list(map(count, network.decoders)) == [14_598_144, 3_649_536, 912_384, 228_096, 209_664]


@pytest.mark.parametrize(
    ("groups", "order"), [(4, [0, 2, 4, 6, 1, 3, 5, 7]), (2, [0, 4, 1, 5, 2, 6, 3, 7]), (1, list(range(8)))]
)
def test_the_shuffle_permutes_channels_only(groups, order):
    x = torch.randn(2, 8, 4, 8, 3)
    assert torch.equal(shuffle_channels(x, groups), x[:, order])


@pytest.mark.parametrize(
    ("suffix", "groups", "attention"),
    [
        ("_groups2", 2, True),
        ("_noAttention", 4, False),
        ("_noShuffle", 1, True),
        ("_noShuffleNoAttention", 1, False),
    ],
)
def test_each_ablation_lacks_exactly_its_module(suffix, groups, attention):
    whole, network = build_network("ECATBraTSTrainer"), build_network(f"ECATBraTSTrainer{suffix}")
    assert (whole.groups, network.groups) == (4, groups)
    kept = [key for key in whole.state_dict() if attention or not ("squeeze" in key or "excite" in key)]
    assert list(network.state_dict()) == kept


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(32, 18, 44), (12, 30, 28)])
def test_the_backbone_equals_monai_s(device, size):
    plain = swin_backbone(2, 12).to(device)
    for name, parameter in plain.named_parameters():
        if "bias" in name:  # large enough that a wrong position bias, or wrong padding tokens, would show
            torch.nn.init.normal_(parameter)
    image = torch.randn(2, 2, *size, device=device)
    with exact():
        expected, found = (torch.cat([s.flatten() for s in swin(image)]) for swin in (plain, FastSwin(plain)))
        assert relative_error(found, expected) < 1e-5
        assert relative_error(gradient(plain, found), gradient(plain, expected)) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_network_equals_one_of_plain_monai_blocks(device, checkpointing):
    fast = ECATBraTS(4, 3, width=12, checkpointing=checkpointing).to(device)
    fast.precision = "fp32"
    plain = PlainECATBraTS(width=12).to(device).copy_weights(fast)
    image = torch.randn(2, 4, 32, 32, 64, device=device)
    with exact():
        found, expected = fast(image), plain(image)
        assert relative_error(found, expected) < 1e-4
        assert relative_error(gradient(fast, found), gradient(plain, expected)) < 1e-2
