"""The papers' losses, for regions or plain labels, with or without an ignore label."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SMOOTH = 1e-5
_CERTAINLY_NOT = -1e4  # a logit whose probability and cross-entropy against 0 are both exactly 0


class DiceLoss(nn.Module):
    """One minus the soft Dice of each sample and class, averaged; optionally plus cross-entropy.

    Regions go through a sigmoid, and their cross-entropy is summed over regions and averaged over voxels.
    Plain labels go through a softmax, and the background has no Dice term. Ignored voxels count nowhere.

    Args:
        regions: Whether the target has a boolean channel per region, not one channel of labels.
        ignore_label: nnU-Net's ignore label. With regions it is the target's extra last channel.
        squared: Square the probabilities in Dice's denominator.
        cross_entropy: Add the cross-entropy.
        weights: The weight of each output. One at a coarser stride is scored against the share of each of
            its voxels that the class fills.
    """

    def __init__(
        self,
        *,
        regions: bool,
        ignore_label: int | None = None,
        squared: bool = False,
        cross_entropy: bool = False,
        weights: Sequence[float] = (1.0,),
    ) -> None:
        super().__init__()
        self.regions = regions
        self.ignore_label = ignore_label
        self.squared = squared
        self.cross_entropy = cross_entropy
        self.weights = tuple(weights)

    def forward(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        truth, valid = self._one_hot(targets[0], outputs[0].shape[1])
        levels = {tuple(truth.shape[2:]): (truth.to(outputs[0].dtype), valid)}
        while any(tuple(logits.shape[2:]) not in levels for logits in outputs):
            truth, valid = _halved(*list(levels.values())[-1])
            levels[tuple(truth.shape[2:])] = truth, valid
        flat = {size: self._flattened(*level) for size, level in levels.items()}
        terms = [self._term(logits.flatten(2), *flat[tuple(logits.shape[2:])]) for logits in outputs]
        return torch.stack([weight * term for weight, term in zip(self.weights, terms, strict=True)]).sum()

    def _one_hot(self, target: Tensor, classes: int) -> tuple[Tensor, Tensor | None]:
        """The truth as (batch, classes, z, y, x), and which voxels count if not all do."""
        if self.regions:
            if self.ignore_label is None:
                return target, None
            return target[:, :-1] & ~target[:, -1:], ~target[:, -1:]
        valid = None if self.ignore_label is None else target != self.ignore_label
        return target == torch.arange(classes, device=target.device).view(-1, 1, 1, 1), valid

    def _flattened(self, truth: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
        """Both as rows of voxels, and the truth's part of Dice's denominator."""
        truth = truth.flatten(2)
        actual = (truth.square() if self.squared else truth).sum(2)
        return truth, None if valid is None else valid.flatten(2), actual

    def _term(self, logits: Tensor, truth: Tensor, valid: Tensor | None, actual: Tensor) -> Tensor:
        if self.regions:
            logits = logits if valid is None else logits.masked_fill(~valid, _CERTAINLY_NOT)
            overlap, predicted, entropy = _SigmoidSums.apply(logits, truth, self.squared)
        else:
            logarithms = logits.log_softmax(1)
            probabilities = logarithms.exp() if valid is None else logarithms.exp() * valid
            overlap, entropy = (probabilities * truth).sum(2), -(logarithms * truth).sum(2)
            predicted = (probabilities.square() if self.squared else probabilities).sum(2)
        dice = (2 * overlap + _SMOOTH) / (predicted + actual + _SMOOTH)
        loss = 1 - (dice if self.regions else dice[:, 1:]).mean()
        if not self.cross_entropy:
            return loss
        return loss + entropy.sum() / (truth[:, 0].numel() if valid is None else valid.sum().clamp_min(1))


def _halved(truth: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The truth at twice the stride. A coarse voxel counts only if all of its parts do."""
    kernel = [min(2, side) for side in truth.shape[2:]]
    if max(kernel) == 1:
        raise ValueError("An output's size must be the patch's, halved some times and rounded up")
    truth = F.avg_pool3d(truth, kernel, ceil_mode=True)
    if valid is None:
        return truth, None
    valid = F.avg_pool3d(valid.float(), kernel, ceil_mode=True) == 1
    return truth * valid, valid


class _SigmoidSums(torch.autograd.Function):
    """Dice's overlap and predicted volume, and the cross-entropy, each summed over the voxels.

    Autograd would keep several full-size tensors and pass over them twenty times. This keeps one.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, truth: Tensor, squared: bool) -> tuple[Tensor, Tensor, Tensor]:
        entropy = F.softplus(logits).addcmul_(logits, truth, value=-1).sum(2)
        p = logits.sigmoid()
        ctx.squared = squared
        ctx.save_for_backward(p, truth)
        return (p * truth).sum(2), (p * p if squared else p).sum(2), entropy

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        p, truth = ctx.saved_tensors
        overlap, predicted, entropy = (grad[..., None] for grad in grads)
        grad = truth * overlap
        grad = grad.addcmul_(p, 2 * predicted) if ctx.squared else grad.add_(predicted)
        grad.addcmul_(grad, p, value=-1)  # the sigmoid's slope is (1 - p) p
        return grad.add_(entropy).mul_(p).addcmul_(truth, entropy, value=-1), None, None
