"""The two ways in which BraTS has measured the distance between two masks, neither of them empty."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

from nnunet_ext.evaluation.nearest import REACH, Distances, Spacing, Surface, ranked
from nnunet_ext.evaluation.voxels import box_around

_area_table = lru_cache(create_table_neighbour_code_to_surface_area)


class BorderVoxels:
    """MedPy's surfaces, used up to BraTS 2021: the voxels that have a face on the background."""

    def __init__(self, truth: np.ndarray, prediction: np.ndarray, spacing: Spacing) -> None:
        self.directions = _both_ways([_border(mask) for mask in _framed(truth, prediction)], spacing)

    def hausdorff(self, percentile: float) -> float:
        """One interpolated percentile of the distances in both directions."""
        rank = (sum(len(direction.points) for direction in self.directions) - 1) * percentile / 100
        ranks = [int(np.floor(rank)), int(np.ceil(rank))]
        below, above = ranked(self.directions, lambda distances: np.sort(distances)[ranks])
        return float(below + (above - below) * (rank - ranks[0]))


class SurfaceElements:
    """surface-distance's surfaces, used from BraTS 2023: marching-cubes patches, each with its area."""

    def __init__(self, truth: np.ndarray, prediction: np.ndarray, spacing: Spacing) -> None:
        surfaces, self.areas = zip(
            *(surface_elements(mask, spacing) for mask in _framed(truth, prediction)), strict=True
        )
        self.directions = _both_ways(surfaces, spacing)

    def hausdorff(self, percentile: float) -> float:
        """The larger of the two directions' percentiles, each weighted by area."""
        totals = [areas.sum() for areas in self.areas]

        def pick(distances: np.ndarray) -> np.ndarray:
            sides = list(zip(np.split(distances, [len(self.areas[0])]), self.areas, totals, strict=True))

            def covers(most: float) -> bool:
                shares = ((areas * (side <= most)).sum() / total for side, areas, total in sides)
                return all(share >= percentile / 100 for share in shares)

            steps = np.unique(distances)  # with bisection, much quicker than sorting the areas along
            return steps[[bisect_left(steps, True, key=covers)]]

        return float(ranked(self.directions, pick)[0])

    def dice(self, tolerance: float) -> float:
        """The share of both surfaces' area that is within `tolerance` of the other surface."""
        areas = np.concatenate(self.areas)
        close = np.concatenate([direction.within(tolerance) for direction in self.directions])
        return float(areas[close].sum() / areas.sum())


def surface_elements(mask: np.ndarray, spacing: Spacing) -> tuple[np.ndarray, np.ndarray]:
    """The voxel corners with an element, and their areas. `mask` is C-ordered and framed by background."""
    codes = _corner_codes(mask)
    surface = (codes != 0) & (codes != 255)
    return surface, _area_table(spacing)[codes[surface]]


def _framed(truth: np.ndarray, prediction: np.ndarray) -> list[np.ndarray]:
    """Both masks in one C-ordered crop, with background on every side."""
    box = box_around(truth, prediction)
    return [np.pad(np.ascontiguousarray(mask[box]), REACH + 1) for mask in (truth, prediction)]


def _both_ways(surfaces: Sequence[np.ndarray], spacing: Spacing) -> list[Distances]:
    first, second = map(Surface, surfaces)
    return [Distances(first, second, spacing), Distances(second, first, spacing)]


def _border(mask: np.ndarray) -> np.ndarray:
    flat = mask.ravel()
    inner = flat.copy()
    for step in mask.strides:  # a voxel is one byte, and the frame keeps the rows apart
        inner[step:] &= flat[:-step]
        inner[:-step] &= flat[step:]
    return (flat ^ inner).reshape(mask.shape)


def _corner_codes(mask: np.ndarray) -> np.ndarray:
    """For each voxel corner, one bit for each of the eight voxels around it, as the area table expects."""
    codes = mask.astype(np.uint8).ravel()
    for step, weight in zip(mask.strides, (16, 4, 2), strict=True):
        codes[step:] += codes[:-step] * np.uint8(weight)
    return codes.reshape(mask.shape)
