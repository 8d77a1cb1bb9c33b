"""Bring all of a case's files onto one grid without changing a value, or refuse."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dataset_conversion.cases import ImageFile
from dataset_conversion.errors import InputError
from dataset_conversion.geometry import UNCHANGED, Grid, Reorientation, reorientation
from dataset_conversion.images import Volume

REORIENTED = "reoriented, without loss, to the grid of the case's images"
HEADER_COPIED = "given the header of the case's images"
_TELLING_SHARE = 0.01  # sound labels, too, have a few voxels outside the brain


def majority(grids: Mapping[ImageFile, Grid]) -> ImageFile:
    """The first image on the grid that most of them share, so that the odd one out gets the blame."""
    return max(
        grids, key=lambda one: sum(reorientation(grid, grids[one]) == UNCHANGED for grid in grids.values())
    )


def align(volume: Volume, reference: Volume, copy_header: bool) -> tuple[Volume, str | None]:
    """The volume on the grid of `reference`, and what had to be done for that."""
    if volume.grid == reference.grid:
        return volume, None
    turn = reorientation(volume.grid, reference.grid)
    if turn == UNCHANGED:
        return _onto(reference, volume, turn), None
    same_size = volume.grid.size == reference.grid.size
    if turn and same_size:
        # A header can lie and still describe the same box. The brain tells, where the skull is stripped.
        turned, as_stored = (_outside_brain(way.apply(volume.voxels), reference) for way in (turn, UNCHANGED))
        if copy_header if abs(turned - as_stored) < _TELLING_SHARE else as_stored < turned:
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


def _outside_brain(voxels: np.ndarray, reference: Volume) -> float:
    """The share of the non-zero voxels that fall on the reference's background."""
    under = reference.voxels[voxels != 0]
    return np.count_nonzero(under == 0) / max(1, under.size)
