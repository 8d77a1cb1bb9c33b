"""HD95 by area of many true lesions against predicted parts that they share.

A poor prediction can be one part that spans the scan and touches every lesion. Its surface is found once and
sorted into an octree. Each lesion then opens only the cells that can hold its answer, which is exact.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from nnunet_ext.evaluation.nearest import Spacing
from nnunet_ext.evaluation.surfaces import surface_elements
from nnunet_ext.evaluation.voxels import Box

_DEPTH = 5  # the largest cells are 32 voxels a side
_SHARE = 0.95

# From the distances of the cells' centres, their areas and their radius: which of them to open.
_Choice = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


class SharedSurface:
    """The surface of a label map whose parts do not touch, so that each element belongs to one of them."""

    def __init__(self, parts: np.ndarray, spacing: Spacing) -> None:
        parts = np.pad(np.ascontiguousarray(parts), 1)
        self._shape, self._spacing = parts.shape, spacing
        surface, areas = surface_elements(parts != 0, spacing)
        owners = parts.ravel()
        for step in np.array(parts.strides) // parts.itemsize:
            owners[step:] = np.maximum(owners[step:], owners[:-step])

        # A key is the part, then the largest cell, then three bits for each halving of that cell.
        places = _places(self._shape)
        self._part_size = sum(int(axis[-1]) for axis in places) // 8**_DEPTH * 8**_DEPTH + 8**_DEPTH
        keys = sum(axis[at] for axis, at in zip(places, np.nonzero(surface), strict=True))
        keys = keys + parts[surface].astype(np.int64) * self._part_size
        order = np.argsort(keys)
        self._keys, self._points = keys[order], np.flatnonzero(surface)[order]
        self._area_before = np.concatenate([[0], np.cumsum(areas[order])])
        self._largest_cells = np.unique(self._keys // 8**_DEPTH) * 8**_DEPTH

    def hd95(self, lesion: np.ndarray, box: Box, parts: Sequence[int]) -> float:
        """Between `parts` together and a lesion, which is given as its mask within `box`."""
        surface, areas = surface_elements(np.pad(np.ascontiguousarray(lesion), 1), self._spacing)
        points = (np.argwhere(surface) + np.array([side.start for side in box])) * self._spacing
        tree = KDTree(points, leafsize=32)
        cells = self._largest_cells[np.isin(self._largest_cells // self._part_size, parts)]
        edges = self._keys.searchsorted([cells, cells + 8**_DEPTH])
        wanted = _SHARE * np.diff(self._area_before[edges], axis=0).sum()
        outward = 0.0

        def near_the_percentile(distances: np.ndarray, areas: np.ndarray, radius: float) -> np.ndarray:
            nonlocal wanted, outward
            outward = _reaching(distances, areas, wanted)  # within `radius` of the true one
            wanted -= areas[distances < outward - 2 * radius].sum()
            return np.abs(distances - outward) <= 2 * radius

        self._descend(cells, tree, near_the_percentile)
        # No point of the lesion is further from the parts than their gap plus its own width.
        width = float(np.linalg.norm(np.ptp(points, axis=0)))
        nearby = self._descend(cells, tree, lambda away, _, radius: away <= away.min() + 2 * radius + width)
        return max(outward, _reaching(KDTree(nearby).query(points)[0], areas, _SHARE * areas.sum()))

    def _descend(self, cells: np.ndarray, lesion: KDTree, choose: _Choice) -> np.ndarray:
        """Halve the chosen cells down to single elements, and return where those lie."""
        for level in reversed(range(_DEPTH)):
            side, edges = 2**level, cells[:, None] + np.arange(9) * 8**level
            found = self._keys.searchsorted(edges)
            filled = found[:, 1:] > found[:, :-1]
            first, beyond = found[:, :-1][filled], found[:, 1:][filled]
            inside = np.column_stack(np.unravel_index(self._points[first], self._shape))
            centres = (inside // side * side + (side - 1) / 2) * self._spacing
            radius = (side - 1) / 2 * float(np.linalg.norm(self._spacing)) + 1e-9
            areas = self._area_before[beyond] - self._area_before[first]
            chosen = choose(lesion.query(centres)[0], areas, radius)
            cells = edges[:, :-1][filled][chosen]
        return centres[chosen]


def _places(shape: Sequence[int]) -> list[np.ndarray]:
    """For each axis, what each coordinate adds to a key."""
    places, stride = [], 8**_DEPTH
    for axis, size in enumerate(shape):
        cell, within = np.divmod(np.arange(size, dtype=np.int64), 2**_DEPTH)
        places.append(cell * stride + sum((within >> bit & 1) << (3 * bit + axis) for bit in range(_DEPTH)))
        stride *= int(cell[-1]) + 1
    return places


def _reaching(distances: np.ndarray, areas: np.ndarray, wanted: float) -> float:
    """The least distance within which the `wanted` area lies."""
    order = np.argsort(distances)
    return float(distances[order[np.cumsum(areas[order])[:-1].searchsorted(wanted)]])
