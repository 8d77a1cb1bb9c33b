"""Where voxels lie in space, and the flips and swaps of axes that move them between grids without loss."""

import itertools
from dataclasses import dataclass

import numpy as np

TOLERANCE = 0.01
"""Grids whose voxel centres are all closer than this, in voxels, are one: headers hold rounded numbers."""


@dataclass(frozen=True)
class Grid:
    """A voxel grid as SimpleITK, and so nnU-Net, sees it: in x, y, z order and LPS millimetres.

    Voxel arrays are indexed the other way round, [z, y, x].
    """

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]

    @property
    def affine(self) -> np.ndarray:
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(self.direction, (3, 3)) * self.spacing
        affine[:3, 3] = self.origin
        return affine

    @property
    def orientation(self) -> str:
        """Where each axis points, such as LPS."""
        columns = np.reshape(self.direction, (3, 3)).T
        nearest = np.abs(columns).argmax(axis=1)
        return "".join(("LPS" if columns[i, axis] > 0 else "RAI")[axis] for i, axis in enumerate(nearest))

    def __str__(self) -> str:
        size = "x".join(map(str, self.size))
        spacing = "x".join(f"{value:g}" for value in self.spacing)
        origin = ", ".join(f"{value + 0.0:g}" for value in self.origin)
        return f"{size} voxels of {spacing} mm, {self.orientation}, origin ({origin})"


@dataclass(frozen=True)
class Reorientation:
    """For each of the new x, y and z axes: the old axis that it runs along, and whether it runs backwards."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    @classmethod
    def nearest_to(cls, matrix: np.ndarray) -> Reorientation:
        """The one closest to a 3x3 matrix that takes new indices to old ones."""
        axes = max(itertools.permutations(range(3)), key=lambda old: np.abs(matrix[old, (0, 1, 2)]).sum())
        return cls(axes, tuple(bool(matrix[old, new] < 0) for new, old in enumerate(axes)))

    def apply(self, voxels: np.ndarray) -> np.ndarray:
        """A view of a [z, y, x] array on the new grid."""
        flipped = tuple(axis for axis, flip in enumerate(self.flips) if flip)
        return np.flip(voxels.T.transpose(self.axes), flipped).T


UNCHANGED = Reorientation()


def reorientation(source: Grid, target: Grid) -> Reorientation | None:
    """How to lay the voxels of `source` on `target`, or None if their voxel centres differ."""
    if source == target:
        return UNCHANGED
    actual = np.linalg.solve(source.affine, target.affine)
    turn = Reorientation.nearest_to(actual[:3, :3])
    if tuple(source.size[old] for old in turn.axes) != target.size:
        return None
    exact = np.zeros((3, 4))
    for new, (old, flip) in enumerate(zip(turn.axes, turn.flips, strict=True)):
        exact[old, new], exact[old, 3] = (-1, source.size[old] - 1) if flip else (1, 0)
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, side) for side in target.size))])
    return turn if np.abs((actual[:3] - exact) @ corners.T).max() < TOLERANCE else None


def to_lps(grid: Grid) -> Reorientation:
    """The reorientation that brings a grid's axes closest to left, posterior, superior."""
    return Reorientation.nearest_to(np.reshape(grid.direction, (3, 3)).T)


def to_ras(grid: Grid) -> Reorientation:
    """As `to_lps`, for right, anterior, superior: what nnU-Net's reorienting readers give."""
    return Reorientation.nearest_to(np.reshape(grid.direction, (3, 3)).T * (-1, -1, 1))


def bounding_box(voxels: np.ndarray, background: float = 0) -> tuple[slice, ...]:
    """The smallest box around all but the background; it is empty if there is nothing else."""
    if voxels.strides[0] < voxels.strides[2]:  # as nibabel loads it
        return bounding_box(voxels.T, background)[::-1]
    filled = voxels != background if background else voxels.astype(bool, copy=False)
    slices = np.flatnonzero(filled.any(axis=(1, 2)))
    if not slices.size:
        return (slice(0, 0),) * 3
    plane = np.asarray(filled[slices[0] : slices[-1] + 1].any(axis=0))
    spans = (slices, np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0)))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)
