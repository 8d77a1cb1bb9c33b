"""Distances from the points of one surface to another surface, measured only where a score needs them.

A distance transform measures every voxel, and a KD-tree every surface point, yet a percentile depends on
the few points close to it in rank. So each point carries a lower and an upper bound. Looking at the
neighbouring voxels settles the near points. The others are bounded through the centre of their cell, and
measured if their bounds still straddle the answer. The answer is exact.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy.spatial import KDTree

REACH = 3  # neighbours are looked at this many voxels away, so surfaces must keep that far from the edge
_CELL_SIDES = (4, 1)

Spacing = tuple[float, ...]


class Surface:
    """A C-ordered mask of points, and their flat indices."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask, self.points = mask, np.flatnonzero(mask)


class Distances:
    """`low` and `high` bound the millimetres from each point of `source` to the nearest of `target`."""

    def __init__(self, source: Surface, target: Surface, spacing: Spacing) -> None:
        self.points = source.points
        self._target, self._target_points = target.mask, target.points
        self._spacing = np.array(spacing)
        self.low = np.full(len(self.points), (REACH + 1) * min(spacing))
        self.high = np.full(len(self.points), np.inf)

        steps = np.array(target.mask.strides)  # a voxel is one byte
        near = np.flatnonzero(_within_reach(target.mask).take(self.points))
        for distance, offsets in _shells(spacing):
            found = target.mask.take((offsets @ steps)[:, None] + self.points[near]).any(axis=0)
            self.low[near[found]] = self.high[near[found]] = distance
            near = near[~found]

    def tighten(self, least: float, most: float, cell_side: int) -> None:
        """Narrow the bounds of the points that may lie from `least` to `most` away. Side 1 is exact."""
        unsure = np.flatnonzero((self.low < self.high) & (self.high >= least) & (self.low <= most))
        if not unsure.size:
            return
        points = self._coordinates(self.points[unsure])
        if cell_side == 1:
            self.low[unsure] = self.high[unsure] = _length(points - self._nearest(points), self._spacing)
            return
        grid = [side // cell_side + 1 for side in self._target.shape]
        cells = np.ravel_multi_index(tuple(points.T // cell_side), grid)
        counts = np.bincount(cells)
        filled = counts > 0
        cell_of = np.cumsum(filled)[cells] - 1
        centres = np.column_stack([np.bincount(cell_of, axis) / counts[filled] for axis in points.T])
        nearest = self._nearest(centres)
        measured = _length(centres - nearest, self._spacing)
        low = measured[cell_of] - _length(points - centres.take(cell_of, axis=0), self._spacing)
        high = np.minimum(self.high[unsure], _length(points - nearest.take(cell_of, axis=0), self._spacing))
        self.low[unsure], self.high[unsure] = np.clip(low, self.low[unsure], high), high

    def within(self, tolerance: float) -> np.ndarray:
        """Whether each point is at most `tolerance` away."""
        for side in _CELL_SIDES:
            self.tighten(tolerance, tolerance, side)
        return self.high <= tolerance

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        targets, tree = self._tree
        return targets.take(tree.query(points * self._spacing)[1], axis=0)

    @cached_property
    def _tree(self) -> tuple[np.ndarray, KDTree]:
        targets = self._coordinates(self._target_points)
        return targets, KDTree(targets * self._spacing, leafsize=64, compact_nodes=False, balanced_tree=False)

    def _coordinates(self, points: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(points, self._target.shape))


def ranked(directions: Sequence[Distances], pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The exact result of `pick`, which takes the pooled distances and returns those of certain ranks."""
    for side in _CELL_SIDES:
        least = pick(np.concatenate([direction.low for direction in directions]))
        most = pick(np.concatenate([direction.high for direction in directions]))
        if np.array_equal(least, most):
            return most
        for direction in directions:
            direction.tighten(least.min(), most.max(), side)
    return pick(np.concatenate([direction.high for direction in directions]))


def _within_reach(mask: np.ndarray) -> np.ndarray:
    """The flat mask, dilated by `REACH` along each axis. Its frame keeps the rows apart."""
    flat = mask.ravel()
    for step in np.outer(mask.strides, (1, REACH - 1)).flat:
        wider = flat.copy()
        wider[step:] |= flat[:-step]
        wider[:-step] |= flat[step:]
        flat = wider
    return flat


def _length(offsets: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    millimetres = offsets * spacing
    return np.sqrt(np.einsum("ij,ij->i", millimetres, millimetres))


@lru_cache
def _shells(spacing: Spacing) -> list[tuple[float, np.ndarray]]:
    """The voxel offsets that are nearer than any beyond `REACH`, grouped by length, shortest first."""
    offsets = np.argwhere(np.ones((2 * REACH + 1,) * 3)) - REACH
    lengths = _length(offsets, np.array(spacing))
    return [
        (length, offsets[lengths == length])
        for length in np.unique(lengths[lengths < (REACH + 1) * min(spacing)])
    ]
