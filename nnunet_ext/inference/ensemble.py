"""Several models as one. As in nnU-Net, logits are averaged over folds, and probabilities over models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dataset_conversion.cases import SEQUENCES
from dataset_conversion.errors import InputError
from nnunet_ext.inference.model import Model, Prepared
from nnunet_ext.inference.scans import Scans
from nnunet_ext.inference.skull import sign_of_skull


@dataclass(frozen=True)
class Vote:
    """One model's view of a case."""

    model: Model
    prepared: Prepared
    logits: list[Tensor]
    """One for each fold."""

    @property
    def mean(self) -> Tensor:
        return sum(self.logits[1:], self.logits[0]) / len(self.logits)


class Ensemble:
    """Its labels are those of the first model."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.labels = models, models[0].labels
        self.checkpoints = [path for model in models for path in model.checkpoints]
        self.sequences = tuple(name for name in SEQUENCES if any(name in model.sequences for model in models))
        if twice := [path for path in self.checkpoints if self.checkpoints.count(path) > 1]:
            raise InputError(f"{twice[0]} is given twice. Give each model once.")
        for model in models[1:]:
            if model.labels.meanings != self.labels.meanings:
                raise InputError(
                    f"{models[0].folder} predicts {', '.join(self.labels.outputs)}, and {model.folder} "
                    f"{', '.join(model.labels.outputs)}. Only models with the same outputs form an ensemble."
                )

    def check_complete(self, scans: Scans) -> None:
        for model in self.models:
            missing = [name for name in model.sequences if name not in scans.images]
            if missing and not (model.allows_missing and len(missing) < len(model.sequences)):
                verb, them = ("is", "it") if len(missing) == 1 else ("are", "them")
                raise InputError(
                    f"Its {' and '.join(missing)} {verb} missing or blank, and {model.folder.name} needs "
                    f"{them}. Add {them}, or use a model that was trained with --modality-dropout."
                )

    def check_skull(self, scans: Scans) -> None:
        if not any(model.expects_no_skull for model in self.models):
            return
        for sequence, image in scans.images.items():
            if sign := sign_of_skull(image.voxels, image.grid.spacing[::-1]):
                raise InputError(
                    f"{sequence} ({image.path}) seems to have its skull: {sign}. The model was trained "
                    "without. Set all but the brain to 0, with HD-BET or SynthStrip, or for EGD with "
                    "--brain-mask. If that is done already, pass --no-skull-check."
                )

    def merge(
        self, votes: Sequence[Vote], with_probabilities: bool
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The mask, and if wanted the probabilities by output."""
        if len(votes) == 1 and not with_probabilities:
            return votes[0].model.mask(votes[0].mean, votes[0].prepared), {}
        mean = np.divide(
            sum(vote.model.probabilities(vote.mean, vote.prepared) for vote in votes), len(votes)
        )
        mask = self.models[0].label_manager.convert_probabilities_to_segmentation(mean).astype(np.uint8)
        return mask, dict(zip(self.labels.outputs, mean, strict=True)) if with_probabilities else {}

    def disagreement(self, votes: Sequence[Vote], mask: np.ndarray) -> np.ndarray:
        """For each voxel, the share of all folds whose own label is not that of `mask`."""
        count = np.zeros(mask.shape, np.float32)
        for vote in votes:
            numbers = np.arange(256, dtype=np.uint8)
            if self.labels.scheme:
                for own, common in vote.model.labels.renumbering(self.labels.scheme).items():
                    numbers[own] = common
            for logits in vote.logits:
                count += numbers[vote.model.mask(logits, vote.prepared)] != mask
        return count / len(self.checkpoints)
