"""Lesion-wise Dice and HD95, as the BraTS challenges have scored since 2023."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import cc3d
import numpy as np
from scipy.ndimage import find_objects

from nnunet_ext.evaluation.metrics import Agreement
from nnunet_ext.evaluation.nearest import Spacing
from nnunet_ext.evaluation.shared_surface import SharedSurface
from nnunet_ext.evaluation.voxels import dilate, joined, select

_CROWD = 3  # for fewer lesions, measuring their shared match anew each time is as quick


@dataclass(frozen=True)
class LesionRule:
    """How a challenge turns a region into lesions. `special` holds other values for some tissues."""

    dilation: int  # parts that meet after this many dilations are one lesion
    ignored_size: float  # true lesions of at most this many cubic millimetres are not scored
    # From 2024, predictions too are grouped, and dropped up to that size in voxels.
    groups_predictions: bool = False
    special: Mapping[str, tuple[int, float]] = field(default_factory=dict, hash=False)
    # Lesions of a tissue are one if they touch the same lesion of any of these others.
    joined_by: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    def limits(self, tissue: str) -> tuple[int, float]:
        """The dilation and the ignored size."""
        return self.special.get(tissue, (self.dilation, self.ignored_size))


@dataclass(frozen=True)
class Lesions:
    """`labels` numbers the lesions' voxels, and `halos` the space in which a prediction counts for each."""

    labels: np.ndarray
    halos: np.ndarray

    @classmethod
    def find(cls, mask: np.ndarray, dilation: int, dropped_voxels: float = 0) -> Lesions:
        halos = cc3d.connected_components(dilate(mask, dilation), connectivity=26, binary_image=True)
        lesions = cls(halos * mask, halos)
        if not dropped_voxels:
            return lesions
        sizes = _sizes(lesions.labels)
        return lesions._renumbered(np.arange(len(sizes)) * (sizes > dropped_voxels))

    def joined_by(self, neighbours: Lesions) -> Lesions:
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

    def _renumbered(self, numbers: np.ndarray) -> Lesions:
        numbers = numbers.astype(np.min_scalar_type(numbers.max()))
        return Lesions(numbers[self.labels], numbers[self.halos])


def score_lesions(
    truth: Lesions, prediction: Lesions, spacing: Spacing, ignored_size: float, penalty: float
) -> dict[str, float]:
    """The mean over true lesions and false positives, with their counts.

    Each lesion is scored within a box around it and its matches. A match that several lesions share may span
    the scan, and is prepared once for all of them. So time follows the size of the lesions.
    """
    predicted_boxes, sizes = find_objects(prediction.labels), _sizes(prediction.labels)
    matches = _matches(truth.halos, prediction.labels)
    matched = {part for parts in matches.values() for part in parts}
    false_positives = int(np.count_nonzero(sizes)) - len(matched)
    scored = np.flatnonzero(_sizes(truth.labels) * math.prod(spacing) > ignored_size).tolist()
    sharers = Counter(part for lesion in scored for part in matches[lesion])
    crowded = {lesion for lesion in scored if any(sharers[part] >= _CROWD for part in matches[lesion])}
    if crowded:
        shared = np.isin(prediction.labels, [part for lesion in crowded for part in matches[lesion]])
        surface = SharedSurface(prediction.labels * shared, spacing)

    scores, true_boxes = [(0.0, penalty)] * false_positives, find_objects(truth.labels)
    for lesion in scored:
        box, parts = true_boxes[lesion - 1], matches[lesion]
        own = truth.labels[box] == lesion
        # Whatever is predicted on a lesion also reaches into its halo.
        dice = 2 * np.count_nonzero(prediction.labels[box][own]) / (own.sum() + sizes[parts].sum())
        if lesion in crowded:
            scores.append((dice, surface.hd95(own, box, parts)))
            continue
        box = joined([box, *(predicted_boxes[part - 1] for part in parts)])
        found = (select if len(parts) < 16 else np.isin)(prediction.labels[box], parts)
        pair = Agreement(truth.labels[box] == lesion, found, spacing)
        scores.append((dice, pair.hausdorff(95, by_area=True, penalty=penalty)))

    missed = sum(not matches[lesion] for lesion in scored)
    dice, hd95 = np.mean(scores or [(1.0, 0.0)], axis=0)
    return {
        "lesion_dice": float(dice),
        "lesion_hd95": float(hd95),
        "lesions_found": len(scored) - missed,
        "lesions_missed": missed,
        "lesions_false": false_positives,
    }


def _sizes(labels: np.ndarray) -> np.ndarray:
    """The voxels of each lesion, by its number."""
    return np.bincount(labels[labels != 0], minlength=1)


def _matches(halos: np.ndarray, predicted: np.ndarray) -> defaultdict[int, list[int]]:
    """The predicted lesions that reach into the halo of each true one."""
    both = (halos > 0) & (predicted > 0)
    matches = defaultdict(list)
    for pair in np.unique(halos[both].astype(np.int64) << 32 | predicted[both]).tolist():
        lesion, part = divmod(pair, 1 << 32)
        matches[lesion].append(part)
    return matches
