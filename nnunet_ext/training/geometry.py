"""Between anatomical axes and the axes of nnU-Net's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any


def in_array_order(zyx: Sequence[int], plans: Mapping[str, Any]) -> list[int]:
    """Reorder sizes given as (z, y, x) as the plans reorder the images."""
    return [zyx[axis] for axis in plans["transpose_forward"]]


def slice_normals(plans: Mapping[str, Any]) -> list[int]:
    """The array axes that step through axial, coronal and sagittal slices."""
    return [list(plans["transpose_forward"]).index(axis) for axis in range(3)]
