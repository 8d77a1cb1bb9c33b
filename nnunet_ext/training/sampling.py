"""Choosing a patch as nnU-Net does, and reading only the voxels that it needs.

nnU-Net reads a block large enough for any rotation, four times the patch's volume, and then draws the
rotation. Drawing first gives the same patches for a fraction of the reading.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.spatial.spatial import create_affine_matrix_3d
from scipy import ndimage
from torch import Tensor


@dataclass(frozen=True)
class Crop:
    """The part of a case that one patch is made from.

    Attributes:
        image: (channels, z, y, x).
        labels: (1, z, y, x), with -1 outside the scanned region.
        centre: Where the patch's centre lies in the crop, in voxels.
        matrix: Takes an offset from the patch's centre to one in the crop. None for a plain cut.
        boxes: If there is a matrix, the box around each label above 0 that occurs.
    """

    image: Tensor
    labels: Tensor
    centre: np.ndarray
    matrix: np.ndarray | None
    boxes: dict[int, tuple[slice, ...]]


@dataclass(frozen=True, kw_only=True)
class PatchSampler:
    """Draws crops from nnU-Net's preprocessed cases.

    Attributes:
        dataset: An nnU-Net dataset.
        patch_size: The size that the network sees.
        reach: The size of nnU-Net's block, which bounds both where a patch lies and what it can see.
        rotation: The range of angles, in radians. None for no rotation or scaling.
        thick_slices: Rotate and scale within the slices only.
        annotated: With an ignore label, the key of the annotated voxels in a case's `class_locations`.
        pin_memory: Read into memory that a GPU can copy from without waiting.
    """

    dataset: Any
    patch_size: tuple[int, ...]
    reach: tuple[int, ...]
    rotation: tuple[float, float] | None = None
    thick_slices: bool = False
    annotated: tuple[int, ...] | None = None
    pin_memory: bool = False

    def draw(self, rng: np.random.Generator, *, foreground: bool) -> Crop:
        cases = self.dataset.identifiers
        image, labels, _, properties = self.dataset.load_case(cases[rng.integers(len(cases))])
        shape, patch, reach = np.array(image.shape[1:]), np.array(self.patch_size), np.array(self.reach)
        block = self._block_start(rng, shape, self._anchor(rng, properties["class_locations"], foreground))
        matrix = self._matrix(rng)
        if matrix is None:
            start = block + reach // 2 - patch // 2
            stop, centre = start + patch, start + (patch - 1) / 2
        else:
            centre = block + (reach - 1) / 2
            extent = np.abs(matrix) @ ((patch - 1) / 2)
            start = np.maximum(np.floor(centre - extent).astype(int), block)
            stop = np.minimum(np.ceil(centre + extent).astype(int) + 1, block + reach)
        # Keep at least one voxel of the case; the patch gets padding wherever it leaves the crop.
        start = np.clip(start, 0, shape - 1)
        stop = np.clip(stop, start + 1, shape)
        region = (slice(None), *map(slice, start.tolist(), stop.tolist(), strict=True))
        labels = np.asarray(labels[region])
        boxes = {} if matrix is None else label_boxes(labels[0])
        return Crop(self._tensor(image[region]), self._tensor(labels), centre - start, matrix, boxes)

    def _anchor(self, rng: np.random.Generator, locations: dict, foreground: bool) -> np.ndarray | None:
        """The voxel to centre on: of a random class, or else an annotated one if not all are."""
        found = [key for key, voxels in locations.items() if len(voxels)]
        classes = [key for key in found if foreground and not _is(key, self.annotated)]
        candidates = classes or [key for key in found if _is(key, self.annotated)]
        if not candidates:
            return None
        voxels = locations[candidates[rng.integers(len(candidates))]]
        return np.asarray(voxels[rng.integers(len(voxels))][1:], dtype=int)

    def _block_start(
        self, rng: np.random.Generator, shape: np.ndarray, anchor: np.ndarray | None
    ) -> np.ndarray:
        reach = np.array(self.reach)
        slack = reach - np.minimum(self.patch_size, shape)
        lowest = -slack // 2
        if anchor is not None:
            return np.maximum(lowest, anchor - reach // 2)
        return rng.integers(lowest, shape + (slack + 1) // 2 - reach, endpoint=True)

    def _matrix(self, rng: np.random.Generator) -> np.ndarray | None:
        rotate, scale = rng.random(2) < 0.2
        if self.rotation is None or not (rotate or scale):
            return None
        angles = rng.uniform(*self.rotation, size=3) * rotate
        scales = np.full(3, rng.uniform(0.7, 1.4) if scale else 1.0)
        if self.thick_slices:
            angles[1:], scales[0] = 0, 1
        return create_affine_matrix_3d(angles, scales)

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return tensor.pin_memory() if self.pin_memory else tensor


def label_boxes(labels: np.ndarray) -> dict[int, tuple[slice, ...]]:
    return {value: box for value, box in enumerate(ndimage.find_objects(labels), 1) if box}


def _is(key: object, annotated: tuple[int, ...] | None) -> bool:
    return isinstance(key, tuple) and key == annotated  # a NumPy label would compare element by element
