"""Telling a head from a skull-stripped brain."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from dataset_conversion.geometry import bounding_box

_STEP_MM = 3
_LARGEST_BRAIN_ML = 2300  # large adult brains have 1,900, and heads from 3,000
_LARGEST_BRAIN_BOX_ML = 4200  # for a dataset's median: 3,300 in BraTS, and 5,000 or more with the skull
_LAYERS = 9  # scalp, bone and the first of the brain lie within 27 mm of the skin
_DARK = 0.65


def trained_without_skull(plans: dict) -> bool:
    """Whether the box around the training scans' non-zero voxels was typically too small for a head."""
    sides = np.multiply(
        plans["original_median_shape_after_transp"], plans["original_median_spacing_after_transp"]
    )
    return bool(sides.prod() / 1000 < _LARGEST_BRAIN_BOX_ML)


def sign_of_skull(voxels: np.ndarray, spacing: Sequence[float]) -> str | None:
    """What shows that a scan holds more than a brain on a background of 0, if anything does."""
    steps = [max(1, round(_STEP_MM / side)) for side in spacing]
    sample = voxels[tuple(slice(None, None, step) for step in steps)]
    cell = np.multiply(spacing, steps)
    filled = sample != 0
    millilitres = np.count_nonzero(filled) * cell.prod() / 1000
    if millilitres > _LARGEST_BRAIN_ML:
        return f"{millilitres:,.0f} ml of it are not 0, more than any brain"
    if filled.all():
        return "it has no background of 0"
    box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in bounding_box(filled))
    if _has_dark_layer(sample[box], filled[box], cell):
        return "a dark layer like bone lies under its surface"
    return None


def _has_dark_layer(sample: np.ndarray, filled: np.ndarray, cell: np.ndarray) -> bool:
    """Whether some depth is darker than both a depth above it and one below, as bone is in every sequence."""
    # A voxel is inside if it has tissue on both sides along every axis. That takes in bone with no signal.
    inside = np.ones_like(filled)
    for axis in range(3):
        inside &= np.maximum.accumulate(filled, axis)
        inside &= np.flip(np.maximum.accumulate(np.flip(filled, axis), axis), axis)
    if inside.all() or not inside.any():
        return False
    depth = np.ceil(ndimage.distance_transform_edt(inside, cell)[inside] / max(_STEP_MM, *cell))
    values = sample[inside]
    if values.min() < 0 and np.mean(values < 0) > 0.1:  # standardised: 0 is then not dark
        return False
    deepest = min(_LAYERS, int(depth.max()) // 2)  # further in, a layer may be mostly ventricle or tumour
    layers = [layer for number in range(1, deepest + 1) if (layer := values[depth == number]).size]
    profile = [float(np.median(layer)) for layer in layers]
    return any(
        profile[index] < _DARK * min(max(profile[:index]), max(profile[index + 1 :]))
        for index in range(1, len(profile) - 1)
    )
