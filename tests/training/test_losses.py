from math import log

import pytest
import torch
from monai.losses import DiceLoss as MonaiDiceLoss

from nnunet_ext.training.losses import DiceLoss
from tests.training.tools import make_trainer

# Two regions of four voxels, predicted with probabilities 3/4, 3/4, 1/4, 1/4 and 1/2 throughout.
LOGITS = torch.tensor([[log(3), log(3), -log(3), -log(3)], [0, 0, 0, 0]]).view(1, 2, 1, 1, 4)
TRUTH = torch.tensor([[1, 1, 0, 0], [1, 0, 0, 0]]).bool().view(1, 2, 1, 1, 4)


def test_taca_rnet_s_loss_is_equations_10_to_13():
    dice = 1 - (2 * 1.5 / (2 + 1.25) + 2 * 0.5 / (1 + 1)) / 2
    entropy = -log(0.75) + log(2)
    loss, perfect = make_trainer("TacaRNetTrainer").make_loss(), 40 * TRUTH - 20.0
    for position, weight in enumerate([1, 0.5, 0.4, 0.3]):
        outputs = [LOGITS if index == position else perfect for index in range(4)]
        assert loss(outputs, [TRUTH]).item() == pytest.approx(weight * (dice + entropy), abs=1e-5)


def test_e_catbrats_s_loss_is_plain_sigmoid_dice():
    loss = make_trainer("ECATBraTSTrainer").make_loss()
    assert loss([LOGITS], [TRUTH]).item() == pytest.approx(1 - (2 * 1.5 / 4 + 2 * 0.5 / 3) / 2, abs=1e-5)
    torch.manual_seed(0)
    logits, truth = torch.randn(2, 3, 4, 5, 6), torch.rand(2, 3, 4, 5, 6) > 0.7
    torch.testing.assert_close(loss([logits], [truth]), MonaiDiceLoss(sigmoid=True)(logits, truth))


def test_plain_labels_use_softmax_and_no_background_dice():
    logits = torch.stack([torch.zeros(4), LOGITS[0, 0].flatten()]).view(1, 2, 1, 1, 4)
    loss = DiceLoss(regions=False, squared=True, cross_entropy=True)([logits], [TRUTH[:, :1].short()])
    assert loss.item() == pytest.approx(1 - 3 / 3.25 - log(0.75), abs=1e-5)


@pytest.mark.parametrize("regions", [True, False])
def test_ignored_voxels_count_as_if_cut_away(regions):
    torch.manual_seed(0)
    logits = torch.randn(2, 3, 2, 2, 6, requires_grad=True)
    if regions:
        target = torch.rand(2, 4, 2, 2, 6) > 0.5
        target[:, 3] = torch.arange(6) >= 4
    else:
        target = torch.randint(3, (2, 1, 2, 2, 6))
        target[..., 4:] = 3
    options = {"regions": regions, "squared": True, "cross_entropy": True}
    found = DiceLoss(ignore_label=3, **options)([logits], [target])
    torch.testing.assert_close(found, DiceLoss(**options)([logits[..., :4]], [target[:, :3, ..., :4]]))
    assert not torch.autograd.grad(found, logits)[0][..., 4:].any()
    assert DiceLoss(ignore_label=3, **options)([logits[..., 4:]], [target[..., 4:]]) == 0


@pytest.mark.parametrize("squared", [False, True])
def test_the_fused_gradient_matches_finite_differences(squared):
    torch.manual_seed(0)
    logits = (3 * torch.randn(2, 3, 1, 2, 4, dtype=torch.float64)).requires_grad_()
    truth = torch.rand(2, 4, 1, 2, 4) > 0.6
    loss = DiceLoss(regions=True, ignore_label=3, squared=squared, cross_entropy=True)
    assert torch.autograd.gradcheck(lambda logits: loss([logits], [truth]), logits)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(f([logits], [truth]), logits) for f in (compiled, loss)))


@pytest.mark.parametrize("regions", [True, False])
def test_a_coarse_output_is_scored_against_the_share_that_each_class_fills(regions):
    labels = torch.tensor([1, 1, 1, 0, 0, 0, 2, 1, 1]).view(1, 1, 1, 1, 9)  # 2 is ignored
    target = torch.cat([labels == 1, labels == 2], dim=1) if regions else labels
    loss = DiceLoss(regions=regions, ignore_label=2, squared=True, cross_entropy=True, weights=(0, 1))
    coarse = torch.tensor([30.0, 0, -30, 5, 30]).view(1, 1, 1, 1, 5)
    coarse = coarse if regions else torch.cat([torch.zeros_like(coarse), coarse], dim=1)
    fine = torch.zeros(1, coarse.shape[1], 1, 1, 9)
    # Only the half-filled voxel's entropy is left, over the four voxels that count.
    assert loss([fine, coarse], [target]).item() == pytest.approx(log(2) / 4, abs=1e-5)
    with pytest.raises(ValueError, match="halved"):
        loss([fine, coarse[..., :4]], [target])


@pytest.mark.parametrize("side", [32, 40, 33])
def test_nnunet_s_loss_sees_a_coarse_output_where_it_belongs(side):
    trainer = make_trainer("TacaRNetPlusTrainer", recipe="nnunet")
    trainer.initialize()
    truth = (torch.arange(side) < 16).expand(1, 3, 16, 16, side)
    coarse = torch.tensor([1e3, -1e3, -1e3][: -(-side // 16)]).expand(1, 3, 1, 1, -1)
    assert trainer.loss([coarse] * 6, [truth] * 6).item() == pytest.approx(-1, abs=1e-4)
