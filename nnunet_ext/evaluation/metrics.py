"""Scores of one predicted mask against its truth. Masks are 3D arrays of booleans, or of 0 and 1.

`spacing` is the size of a voxel in millimetres along each axis of the arrays. Empty masks score as in
BraTS: perfectly if both are empty, and worst if one is.

>>> truth = np.zeros((8, 8, 8), bool)
>>> truth[2:6, 2:6, 2:6] = True
>>> prediction = np.roll(truth, 1, axis=0)
>>> dice(truth, prediction), hd95(truth, prediction, spacing=(2, 1, 1))
(0.75, 2.0)
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dataset_conversion.errors import InputError
from nnunet_ext.evaluation.nearest import Spacing
from nnunet_ext.evaluation.surfaces import BorderVoxels, SurfaceElements
from nnunet_ext.evaluation.voxels import box_around

DEFAULT_TOLERANCE = 1.0


class Agreement:
    """All scores of one pair of masks, sharing the work that they have in common."""

    def __init__(self, truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float] = (1, 1, 1)):
        self.spacing = checked_grid(truth, prediction, spacing)
        self.diagonal = diagonal(truth.shape, self.spacing)
        box = box_around(truth, prediction)
        self._masks = _binary(truth[box], "truth"), _binary(prediction[box], "prediction")
        self.true_voxels, self.predicted_voxels = (int(np.count_nonzero(mask)) for mask in self._masks)
        self._shared_voxels = int(np.count_nonzero(self._masks[0] & self._masks[1]))

    @property
    def dice(self) -> float:
        return self._share_of((self.true_voxels + self.predicted_voxels) / 2)

    @property
    def jaccard(self) -> float:
        return self._share_of(self.true_voxels + self.predicted_voxels - self._shared_voxels)

    @property
    def sensitivity(self) -> float:
        return self._share_of(self.true_voxels)

    @property
    def precision(self) -> float:
        return self._share_of(self.predicted_voxels)

    @property
    def empty(self) -> str:
        """Which of the masks is empty: `none`, `truth`, `prediction` or `both`."""
        return ("none", "truth", "prediction", "both")[
            (not self.true_voxels) + 2 * (not self.predicted_voxels)
        ]

    def hausdorff(self, percentile: float, *, by_area: bool = False, penalty: float | None = None) -> float:
        if self.empty == "both":
            return 0.0
        if self.empty != "none":
            return self.diagonal if penalty is None else penalty
        return (self._elements if by_area else self._borders).hausdorff(percentile)

    def surface_dice(self, tolerance: float) -> float:
        if not 0 <= tolerance < math.inf:
            raise InputError(f"The tolerance must be 0 or more millimetres, not {tolerance}.")
        return self._elements.dice(tolerance) if self.empty == "none" else float(self.empty == "both")

    def _share_of(self, voxels: float) -> float:
        return self._shared_voxels / voxels if voxels else float(self.empty == "both")

    @cached_property
    def _borders(self) -> BorderVoxels:
        return BorderVoxels(*self._masks, self.spacing)

    @cached_property
    def _elements(self) -> SurfaceElements:
        return SurfaceElements(*self._masks, self.spacing)


def dice(truth: np.ndarray, prediction: np.ndarray) -> float:
    """The shared voxels over the mean size of the masks."""
    return Agreement(truth, prediction).dice


def jaccard(truth: np.ndarray, prediction: np.ndarray) -> float:
    """The shared voxels over the union of the masks."""
    return Agreement(truth, prediction).jaccard


def sensitivity(truth: np.ndarray, prediction: np.ndarray) -> float:
    """The share of the truth that was predicted."""
    return Agreement(truth, prediction).sensitivity


def precision(truth: np.ndarray, prediction: np.ndarray) -> float:
    """The share of the prediction that is true."""
    return Agreement(truth, prediction).precision


def hd95(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], *, by_area: bool = False
) -> float:
    """The 95th percentile of surface distance in millimetres; the image's diagonal if one mask is empty.

    The default is MedPy's, which BraTS used up to 2021. `by_area` is surface-distance's, used from 2023.
    """
    return Agreement(truth, prediction, spacing).hausdorff(95, by_area=by_area)


def hausdorff(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], *, by_area: bool = False
) -> float:
    """The largest distance from either surface to the other, otherwise as `hd95`."""
    return Agreement(truth, prediction, spacing).hausdorff(100, by_area=by_area)


def surface_dice(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], tolerance: float = DEFAULT_TOLERANCE
) -> float:
    """The share of both surfaces' area that lies within `tolerance` millimetres of the other surface."""
    return Agreement(truth, prediction, spacing).surface_dice(tolerance)


def volume_ml(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """The volume of a mask in millilitres."""
    voxel = math.prod(checked_grid(mask, mask, spacing))
    return int(np.count_nonzero(_binary(mask, "mask"))) * voxel / 1000


def diagonal(shape: Sequence[int], spacing: Sequence[float]) -> float:
    """The length of an image's diagonal in millimetres."""
    return math.hypot(*(voxels * size for voxels, size in zip(shape, spacing, strict=True)))


def checked_grid(truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float]) -> Spacing:
    """`spacing` as plain floats, once it and the two arrays are known to describe one 3D grid."""
    if truth.ndim != 3 or truth.shape != prediction.shape or not truth.size:
        raise InputError(f"Masks must be 3D and of one shape, not {truth.shape} and {prediction.shape}.")
    sizes = tuple(float(size) for size in spacing)
    if len(sizes) != 3 or not all(0 < size < math.inf for size in sizes):
        raise InputError(f"The spacing must be three positive sizes in millimetres, not {sizes}.")
    return sizes


def _binary(mask: np.ndarray, role: str) -> np.ndarray:
    if mask.dtype != bool and not ((mask == 0) | (mask == 1)).all():
        raise InputError(f"The {role} has values besides 0 and 1. Pick one region, as in `labels == 3`.")
    return mask.astype(bool, copy=False)
