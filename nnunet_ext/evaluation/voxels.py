"""Cheap operations on 3D masks. Tumours fill little of a scan, so all work starts with a crop."""

from collections.abc import Iterable

import numpy as np

from dataset_conversion.geometry import bounding_box

Box = tuple[slice, ...]


def box_around(*masks: np.ndarray, margin: int = 0) -> Box:
    """The smallest box with every non-zero voxel, plus a margin. If there is none, a box of one voxel."""
    boxes = [box for box in map(bounding_box, masks) if box[0].stop] or [(slice(0, 1),) * 3]
    return tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in joined(boxes))


def joined(boxes: Iterable[Box]) -> Box:
    """The smallest box around all `boxes`."""
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def select(labels: np.ndarray, values: Iterable[int]) -> np.ndarray:
    """Where `labels` holds one of a few `values`; several times quicker than `np.isin`."""
    mask = np.zeros_like(labels, dtype=bool)
    for value in values:
        mask |= labels == value
    return mask


def _spread(mask: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """Dilate by one voxel along each of `axes` in turn."""
    for axis in axes:
        head, tail = (*[slice(None)] * axis, slice(-1)), (*[slice(None)] * axis, slice(1, None))
        wider = mask.copy(order="K")
        wider[head] |= mask[tail]
        wider[tail] |= mask[head]
        mask = wider
    return mask


def dilate(mask: np.ndarray, times: int) -> np.ndarray:
    """Dilate with the 18-neighbour element, which is a 3 x 3 square in each of the three planes."""
    for _ in range(times):
        mask = _spread(mask, (0, 1)) | _spread(mask, (0, 2)) | _spread(mask, (1, 2))
    return mask
