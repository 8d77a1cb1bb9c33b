"""Lesion-wise Dice and HD95, as the BraTS challenges have scored since 2023."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cc3d
import numpy as np
from scipy.ndimage import find_objects

from nnunet_ext.evaluation.metrics import Agreement
from nnunet_ext.evaluation.voxels import dilate, joined, select

NEIGHBOUR_DILATION = 5  # groups the non-enhancing core, and the cavity, in 2024


@dataclass(frozen=True)
class LesionRule:
    """How a challenge turns a region into lesions."""

    dilation: int  # parts that meet after this many dilations are one lesion
    ignored_size: float  # true lesions of at most this many cubic millimetres are not scored
    ignored_enhancing_size: float  # the same for ET
    # 2024: predictions too are grouped, and dropped up to that size in voxels; ET is joined by its neighbours
    post_treatment: bool = False


@dataclass(frozen=True)
class Lesions:
    """`labels` numbers the lesions' voxels, and `halos` the space in which a prediction counts for each."""

    labels: np.ndarray
    halos: np.ndarray

    @classmethod
    def find(cls, mask: np.ndarray, dilation: int, dropped_voxels: float = 0) -> "Lesions":
        halos = cc3d.connected_components(dilate(mask, dilation), connectivity=26, binary_image=True)
        lesions = cls(halos * mask, halos)
        if not dropped_voxels:
            return lesions
        sizes = np.bincount(halos[mask], minlength=1)
        return lesions._renumbered(np.arange(len(sizes)) * (sizes > dropped_voxels))

    def joined_by(self, neighbours: "Lesions") -> "Lesions":
        """Make one lesion of those that touch the same neighbour. Each joins the first that it touches."""
        own = int(self.labels.max())
        numbers = np.arange(own + 1)
        for lesion, box in enumerate(find_objects(self.labels), start=1):
            if box is None:
                continue
            box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
            touched = neighbours.labels[box][dilate(self.labels[box] == lesion, 1)]
            if touched.any():
                numbers[lesion] = own + int(touched[touched > 0].min())
        return self._renumbered(numbers)

    def _renumbered(self, numbers: np.ndarray) -> "Lesions":
        numbers = numbers.astype(np.min_scalar_type(numbers.max()))
        return Lesions(numbers[self.labels], numbers[self.halos])


def score_lesions(
    truth: Lesions, prediction: Lesions, spacing: Sequence[float], ignored_size: float, penalty: float
) -> dict[str, float]:
    """The mean over true lesions and false positives, with their counts.

    Each lesion is scored within its own box, so time follows the size of the lesions, not of the scan.
    """
    true_boxes, predicted_boxes = find_objects(truth.labels), find_objects(prediction.labels)
    matches = _matches(truth.halos, prediction.labels)
    matched = {part for parts in matches.values() for part in parts}
    false_positives = sum(box is not None for box in predicted_boxes) - len(matched)

    scores, missed = [(0.0, penalty)] * false_positives, 0
    for lesion, box in enumerate(true_boxes, start=1):
        if box is None or np.count_nonzero(truth.labels[box] == lesion) * math.prod(spacing) <= ignored_size:
            continue
        parts = matches[lesion]
        missed += not parts
        box = joined([box, *(predicted_boxes[part - 1] for part in parts)])
        found = (select if len(parts) < 16 else np.isin)(prediction.labels[box], parts)
        pair = Agreement(truth.labels[box] == lesion, found, spacing)
        scores.append((pair.dice, pair.hausdorff(95, by_area=True, penalty=penalty)))

    dice, hd95 = np.mean(scores or [(1.0, 0.0)], axis=0)
    return {
        "lesion_dice": float(dice),
        "lesion_hd95": float(hd95),
        "lesions_found": len(scores) - false_positives - missed,
        "lesions_missed": missed,
        "lesions_false": false_positives,
    }


def _matches(halos: np.ndarray, predicted: np.ndarray) -> defaultdict[int, list[int]]:
    """The predicted lesions that reach into the halo of each true one."""
    both = (halos > 0) & (predicted > 0)
    matches = defaultdict(list)
    for pair in np.unique(halos[both].astype(np.int64) << 32 | predicted[both]).tolist():
        lesion, part = divmod(pair, 1 << 32)
        matches[lesion].append(part)
    return matches
