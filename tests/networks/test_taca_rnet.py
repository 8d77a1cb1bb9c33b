import pytest
import torch
from torch.nn import functional as F

from nnunet_ext.networks.taca_rnet import TacaRNet
from nnunet_ext.networks.taca_rnet.ara import AxisAttention, AxisReverseAttention
from nnunet_ext.networks.taca_rnet.mscf import MultiScaleContextFusion
from nnunet_ext.networks.taca_rnet.partial_decoder import PartialDecoder
from nnunet_ext.trainers import TRAINERS
from nnunet_ext.training.geometry import slice_normals
from tests.networks.tools import count


def conv(inputs, outputs, taps=1):
    return inputs * outputs * taps + outputs


def block(inputs, outputs, taps=27):
    return 2 * inputs + conv(inputs, outputs, taps)


def expected_parameters(planes=3, aspp=4, cfp=3, attention=True):
    """Counted from the description in docs/networks.md, for 4 inputs and 3 outputs."""
    up, down = conv(32, 32, 8), conv(32, 32, 27)
    encoder = (
        conv(4, 16, 27) + block(16, 16) + sum(block(w // 2, w) + block(w, w) for w in (32, 64, 128, 256))
    )
    excitation = conv(32 * planes, 8 * planes) + conv(8 * planes, 32 * planes)
    tacr = sum(
        (planes + 2) * conv(w, 32)
        + block(32, 32)
        + planes * block(32, 32, 9)
        + excitation
        + conv(32 + 32 * planes, 32)
        if planes
        else block(w, 32)
        for w in (64, 128, 256)
    )
    decoder = 5 * up + 4 * conv(32, 32, 27) + conv(64, 64, 8) + conv(64, 64, 27) + conv(96, 3)
    branches = aspp + cfp
    mscf = conv(96, 32) + branches * block(32, 32) + (conv(32 * branches, 32) if branches else 0)
    ara = 3 * 32 * (4 + 4 + 32) * attention + 64 + 3 * (32 * 32 * 27 + 32)
    cascade = 4 * up + 4 * down + 3 * (mscf + ara)
    return encoder + tacr + decoder + cascade * bool(branches or attention)


@pytest.mark.parametrize(
    ("suffix", "parts", "lacks"),
    [
        ("", {}, ()),
        ("_axial", {"planes": 1}, ("coronal", "sagittal")),
        ("_coronal", {"planes": 1}, ("axial", "sagittal")),
        ("_sagittal", {"planes": 1}, ("axial", "coronal")),
        ("_noASPP", {"aspp": 0}, ("aspp",)),
        ("_noCFP", {"cfp": 0}, ("cfp",)),
        ("_noARA", {"attention": False}, ("attention",)),
        ("_noMSCF", {"aspp": 0, "cfp": 0}, ("aspp", "cfp", "fuse")),
        ("_onlyTACR", {"aspp": 0, "cfp": 0, "attention": False}, ("cascade",)),
        ("_onlyPD", {"planes": 0, "aspp": 0, "cfp": 0, "attention": False}, ("cascade", "reductions")),
    ],
)
def test_each_variant_lacks_exactly_its_module(suffix, parts, lacks):
    with torch.device("meta"):
        whole, network = TacaRNet(4, 3), TacaRNet(4, 3, variant=TRAINERS[f"TacaRNetTrainer{suffix}"].variant)
    assert count(network) == expected_parameters(**parts)
    missing = whole.state_dict().keys() - network.state_dict().keys()
    assert missing == {key for key in whole.state_dict() if set(key.split(".")) & set(lacks)}


@pytest.mark.parametrize("transpose", [[0, 1, 2], [2, 0, 1], [1, 0, 2]])
@pytest.mark.parametrize(("plane", "normal"), [("axial", 0), ("coronal", 1), ("sagittal", 2)])
def test_branches_lie_in_the_anatomical_planes(transpose, plane, normal):
    network = TacaRNet(1, 1, widths=[4] * 5, normals=slice_normals({"transpose_forward": transpose}))
    branch = network.reductions[0].planes[plane]
    branch[1].norm = torch.nn.Identity()  # it would spread any change over the whole volume
    blank, spot = torch.zeros(2, 1, 4, 5, 5, 5)
    spot[..., 2, 2, 2] = 1
    order = [0, 1, *(2 + axis for axis in transpose)]
    change = branch(spot.permute(order)) - branch(blank.permute(order))
    reached = (
        change.permute([order.index(axis) for axis in range(5)])[0].abs().sum(0).nonzero()
    )  # as (z, y, x)
    assert [len(reached[:, axis].unique()) for axis in range(3)] == [
        1 if a == normal else 3 for a in range(3)
    ]


@pytest.mark.parametrize("axis", range(3))
def test_axis_attention_mixes_slices_along_its_own_axis(axis):
    attention, x = AxisAttention(axis), torch.randn(1, 32, 3, 4, 5)
    slices = [part[0].movedim(0, -1) for part in x.unbind(2 + axis)]
    scores = torch.tensor(
        [[(attention.query(a) * attention.key(b)).sum().item() for b in slices] for a in slices]
    )
    weights = (scores / attention.query(slices[0]).numel() ** 0.5).softmax(1)
    for found, row in zip(attention(x).unbind(2 + axis), weights, strict=True):
        expected = sum(weight * attention.value(part) for weight, part in zip(row, slices, strict=True))
        torch.testing.assert_close(found[0].movedim(0, -1), expected)


def test_attention_runs_over_height_width_and_depth_in_turn():
    assert [layer.axis for layer in TacaRNet(1, 1).cascade[0].ara.attention] == [1, 2, 0]


def test_a_confident_prediction_silences_its_own_channel_only():
    earlier = torch.tensor([30.0, 0.0, -30.0]).view(1, 3, 1, 1, 1).expand(1, 3, 2, 2, 2)
    refined = AxisReverseAttention(3, (1, 2, 0))(torch.randn(1, 32, 4, 4, 4), earlier)
    corrections = (refined - earlier[..., :1, :1, :1]).abs().amax((0, 2, 3, 4))
    assert corrections[0] < 1e-5
    assert corrections[1:].min() > 0.01


def test_outputs_are_the_cascade_from_finest_to_global():
    network, image = TacaRNet(2, 3, widths=[4] * 5), torch.randn(1, 2, 32, 32, 32)
    network.precision, network.deep_supervision = "fp32", True
    maps = []
    for module in (network.partial_decoder, *network.cascade):
        module.register_forward_hook(lambda module, inputs, output: maps.insert(0, output))
    outputs = network(image)
    assert [32 // p.shape[-1] for p in maps] == [4, 8, 16, 4]
    for output, p in zip(outputs, maps, strict=True):
        torch.testing.assert_close(output, F.interpolate(p, 32, mode="trilinear"))
    network.deep_supervision = False
    assert torch.equal(network(image), outputs[0])


def test_partial_decoder_follows_equations_3_to_5():
    decoder = PartialDecoder(1)
    for name, value in {"gate_5_to_4": 2, "gate_4_to_3": 3, "gate_5_to_3": 5, "join_at_4": 7}.items():
        getattr(decoder, name).register_forward_hook(
            lambda m, i, out, value=value: torch.full_like(out, value)
        )
    seen = {}
    for name in ("join_at_3", "head"):
        getattr(decoder, name).register_forward_pre_hook(lambda m, i, name=name: seen.update({name: i[0]}))
    t3, t4, t5 = (torch.randn(1, 32, side, side, side) for side in (4, 2, 1))
    decoder(t3, t4, t5)
    torch.testing.assert_close(seen["join_at_3"], torch.cat([2 * t4, torch.full_like(t4, 7)], 1))
    torch.testing.assert_close(seen["head"][:, :32], 15 * t3)


def test_triple_product_survives_fp16():
    decoder = PartialDecoder(1)
    features = [2000 * torch.randn(1, 32, side, side, side) for side in (4, 2, 1)]
    with torch.autocast("cpu", dtype=torch.float16):
        found = decoder(*(t.half() for t in features))
    assert found.abs().max() > torch.finfo(torch.float16).max
    assert found.isfinite().all()


def test_context_fusion_has_parallel_and_chained_dilations():
    fusion = MultiScaleContextFusion(aspp=True, cfp=True)
    assert [[b.conv.dilation[0] for b in part] for part in (fusion.aspp, fusion.cfp)] == [
        [1, 6, 12, 18],
        [1, 2, 4],
    ]
    x = torch.randn(1, 96, 5, 5, 5)
    reduced = fusion.reduce(x)
    first, second, third = fusion.cfp
    chain = [first(reduced), second(first(reduced)), third(second(first(reduced)))]
    torch.testing.assert_close(
        fusion(x), fusion.fuse(torch.cat([b(reduced) for b in fusion.aspp] + chain, 1))
    )
