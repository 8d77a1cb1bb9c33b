"""The papers' losses, for regions or plain labels, with or without an ignore label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SMOOTH = 1e-5


class DiceLoss(nn.Module):
    """One minus the soft Dice of each sample and class, averaged; optionally plus cross-entropy.

    Regions go through a sigmoid, and their cross-entropy is summed over regions and averaged over voxels.
    Plain labels go through a softmax, and the background has no Dice term. Ignored voxels count nowhere.

    Args:
        regions: Whether the target has a boolean channel per region, not one channel of labels.
        ignore_label: nnU-Net's ignore label. With regions it is the target's extra last channel.
        squared: Square the probabilities in Dice's denominator.
        cross_entropy: Add the cross-entropy.
        weights: The weight of each full-size output.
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
        truth, valid = self._one_hot(targets[0].flatten(2), outputs[0].shape[1])
        terms = [self._term(logits.flatten(2), truth, valid) for logits in outputs]
        return torch.stack([weight * term for weight, term in zip(self.weights, terms, strict=True)]).sum()

    def _one_hot(self, target: Tensor, classes: int) -> tuple[Tensor, Tensor | None]:
        """The truth as (batch, classes, voxels), and which voxels count if not all do."""
        if self.regions:
            if self.ignore_label is None:
                return target.float(), None
            return (target[:, :-1] & ~target[:, -1:]).float(), ~target[:, -1:]
        valid = None if self.ignore_label is None else target != self.ignore_label
        return (target == torch.arange(classes, device=target.device)[:, None]).float(), valid

    def _term(self, logits: Tensor, truth: Tensor, valid: Tensor | None) -> Tensor:
        probabilities = logits.sigmoid() if self.regions else logits.softmax(1)
        if valid is not None:
            probabilities = probabilities * valid
        predicted = (probabilities * probabilities if self.squared else probabilities).sum(2)
        dice = (2 * (probabilities * truth).sum(2) + _SMOOTH) / (predicted + truth.sum(2) + _SMOOTH)
        loss = 1 - (dice if self.regions else dice[:, 1:]).mean()
        if not self.cross_entropy:
            return loss

        if self.regions:
            entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        else:
            entropy = -logits.log_softmax(1) * truth
        if valid is None:
            return loss + entropy.sum() / entropy[:, 0].numel()
        return loss + (entropy * valid).sum() / valid.sum().clamp_min(1)
