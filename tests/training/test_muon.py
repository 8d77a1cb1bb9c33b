import math

import pytest
import torch

from nnunet_ext.training.muon import Muon, orthogonalise
from nnunet_ext.training.step import apply_gradients
from tests.networks.tools import DEVICES, relative_error


@pytest.mark.parametrize("shape", [(8, 108), (32, 32), (96, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    torch.manual_seed(0)
    u, _, vh = torch.linalg.svd(torch.randn(2, *shape), full_matrices=False)
    values = torch.logspace(0, -2, min(shape))
    inner = u.mT @ orthogonalise(1e-5 * u * values @ vh) @ vh.mT
    found = inner.diagonal(dim1=1, dim2=2)
    assert 0.65 < found.min() < found.max() < 1.25
    assert relative_error(inner, found.diag_embed()) < 0.01


def test_a_gradient_of_zero_or_of_rank_one_stays_bounded():
    assert not orthogonalise(torch.zeros(1, 8, 16)).any()
    assert (
        torch.linalg.matrix_norm(orthogonalise(torch.randn(4, 128, 1) * torch.randn(4, 1, 3456))).max() < 1.25
    )


@pytest.mark.parametrize("device", DEVICES)
def test_steps_are_those_of_torch_s_muon_and_adamw(device):
    torch.manual_seed(0)
    shapes = [(16, 4, 3, 3, 3), (16, 4, 3, 3, 3), (16,), (3, 16, 1, 1, 1)]
    ours = [0.01 * torch.randn(shape, device=device) for shape in shapes]
    theirs = [tensor.clone() for tensor in (ours[0].flatten(1), ours[1].flatten(1), *ours[2:])]
    options = {"lr": 0.05, "weight_decay": 0.5}
    optimisers = [
        Muon(ours, **options),
        torch.optim.Muon(theirs[:2], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[2:], **options),
    ]
    for step in range(5):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.reshape(other.shape).clone()
        if step == 2:  # as --c does
            state, optimisers[0] = optimisers[0].state_dict(), Muon(ours, lr=1, weight_decay=0)
            optimisers[0].load_state_dict(state)
        for optimiser in optimisers:
            optimiser.step()
    errors = [relative_error(a.flatten(), b.flatten()) for a, b in zip(ours, theirs, strict=True)]
    assert max(errors[:2]) < 0.03  # torch's iterates in bf16
    assert max(errors[2:]) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
def test_a_skipped_step_leaves_no_trace(device):
    def train(gradients):
        torch.manual_seed(0)
        weights = [torch.randn(shape, device=device) for shape in ((16, 4, 3, 3, 3), (16,))]
        optimiser = Muon(weights, lr=0.05, weight_decay=0.5)
        for factor in gradients:
            for weight in weights:
                weight.grad = factor * weight.sin()
            assert apply_gradients(optimiser, None) == math.isfinite(factor)
        return weights, optimiser.state_dict()["state"]

    torch.testing.assert_close(train([math.nan, 1, math.inf, -2]), train([1, -2]), atol=0, rtol=0)
    assert not torch.equal(train([1, -2])[0][0], train([1])[0][0])
