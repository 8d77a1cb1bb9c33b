"""Bring all of a case's files onto one grid without changing a value, or refuse."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dataset_conversion.cases import ImageFile
from dataset_conversion.errors import InputError
from dataset_conversion.geometry import UNCHANGED, Grid, Reorientation, bounding_box, reorientation
from dataset_conversion.images import Volume

REORIENTED = "reoriented, without loss, to the grid of the case's images"
HEADER_COPIED = "given the header of the case's images"
_TELLING_SHARE = 0.01  # sound labels, too, have a few voxels outside the brain
_BRIGHT, _TELLING_BRIGHTNESS = 0.8, 0.1  # a tumour's `_brightness` is near 1, and other tissue's near 0.5
_MARGIN = 3


def majority(grids: Mapping[ImageFile, Grid]) -> ImageFile:
    """The last image on the grid that most of them share, so that the odd one out gets the blame.

    The last channels are T2 and FLAIR, which show best where a label belongs.
    """
    return max(
        reversed(list(grids)),
        key=lambda one: sum(reorientation(grid, grids[one]) == UNCHANGED for grid in grids.values()),
    )


def align(
    volume: Volume, reference: Volume, copy_header: bool, marks_bright: bool = False
) -> tuple[Volume, str | None]:
    """The volume on the grid of `reference`, and what had to be done for that.

    `marks_bright` says that it is a mask of something bright in `reference`.
    """
    if volume.grid == reference.grid:
        return volume, None
    turn = reorientation(volume.grid, reference.grid)
    if turn == UNCHANGED:
        return _onto(reference, volume, turn), None
    same_size = volume.grid.size == reference.grid.size
    if turn and same_size:
        # A header can lie and still describe the same box, so the voxels are asked too.
        lies = _fits_better(volume.voxels, turn.apply(volume.voxels), reference, marks_bright)
        if copy_header if lies is None else lies:
            turn = None
    if turn:
        return _onto(reference, volume, turn), REORIENTED
    if same_size and copy_header:
        return _onto(reference, volume, UNCHANGED), HEADER_COPIED
    remedy = "If you have checked that the arrays line up as stored, pass --copy-header; otherwise register"
    raise InputError(
        f"{volume.path} ({volume.grid}) does not lie on {reference.path.name} ({reference.grid}). "
        f"{remedy if same_size else 'Register'} it to that image."
    )


def _onto(reference: Volume, volume: Volume, turn: Reorientation) -> Volume:
    stored = turn.apply(volume.stored)
    return replace(volume, header=reference.header, grid=reference.grid, stored=stored, copyable=False)


def _fits_better(first: np.ndarray, second: np.ndarray, reference: Volume, marks_bright: bool) -> bool | None:
    """Whether `first` lies better on the reference than `second`; None if the voxels do not tell."""
    lead = _outside_brain(second, reference) - _outside_brain(first, reference)
    if abs(lead) >= _TELLING_SHARE:
        return lead > 0
    if marks_bright:  # a mirrored tumour is mostly still inside the brain
        one, other = _brightness(first, reference), _brightness(second, reference)
        if max(one, other) > _BRIGHT and abs(one - other) > _TELLING_BRIGHTNESS:
            return one > other
    return None


def _brightness(mask: np.ndarray, reference: Volume) -> float:
    """The share of the mask that is brighter than the median of the tissue around it."""
    box = tuple(slice(max(0, side.start - _MARGIN), side.stop + _MARGIN) for side in bounding_box(mask))
    inside, image = mask[box] != 0, reference.scale(reference.stored[box])
    around = image[~inside & (image != 0)]
    return float(np.mean(image[inside] > np.median(around))) if around.size and inside.any() else 0.0


def _outside_brain(voxels: np.ndarray, reference: Volume) -> float:
    """The share of the non-zero voxels that fall on the reference's background."""
    under = reference.voxels[voxels != 0]
    return np.count_nonzero(under == 0) / max(1, under.size)
