"""From a crop to a patch, on the crop's device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_ext.training.intensity import to_device
from nnunet_ext.training.sampling import Crop


def make_patch(crop: Crop, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The image and labels of a patch. Beyond the crop the image is 0 and the label -1."""
    if crop.matrix is None:
        before = np.rint((np.array(size) - 1) / 2 - crop.centre).astype(int)
        after = np.array(size) - before - crop.image.shape[1:]
        if np.any(np.minimum(before, after) < 0):  # the patch lies wholly outside the case
            return crop.image.new_zeros(len(crop.image), *size), crop.labels.new_full((1, *size), -1)
        padding = [int(n) for axis in (2, 1, 0) for n in (before[axis], after[axis])]
        if not any(padding):
            return crop.image, crop.labels
        return F.pad(crop.image, padding), F.pad(crop.labels, padding, value=-1)

    grid = _grid(crop.matrix, crop.centre, crop.image.shape[1:], size, crop.image.device)
    # Label 0 fills most of a patch, so it is sampled as one more channel. Channels-last spares the cache.
    sampled = _sample(torch.stack([*crop.image, crop.labels[0] == 0], -1).movedim(-1, 0), grid)
    return sampled[:-1], _sample_labels(crop, np.linalg.inv(crop.matrix), grid, sampled[-1])


def _grid(
    matrix: np.ndarray,
    centre: np.ndarray,
    source: tuple[int, ...],
    size: tuple[int, ...],
    device: torch.device,
) -> Tensor:
    """(z, y, x, 3): where each voxel of the patch lies in the source, in `grid_sample`'s coordinates."""
    sides = np.array(source)
    steps = [np.outer(np.arange(n) - (n - 1) / 2, 2 * matrix[:, axis] / sides) for axis, n in enumerate(size)]
    steps[0] += (2 * centre + 1) / sides - 1
    z, y, x = (to_device(np.ascontiguousarray(step[:, ::-1], np.float32), device) for step in steps)
    return (z.repeat(1, size[2])[:, None] + (y[:, None] + x).flatten(1)).unflatten(2, (-1, 3))


def _sample(volume: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(volume[None], grid[None], align_corners=False)[0]


def _sample_labels(crop: Crop, inverse: np.ndarray, grid: Tensor, background: Tensor) -> Tensor:
    """Give each voxel the label with the largest trilinear weight, as nnU-Net does, given label 0's."""
    size = np.array(grid.shape[:3])
    labels, best, outside = crop.labels.new_zeros(background.shape), background, 1 - background
    for value, box in crop.boxes.items():
        # Sampling is the costly part, so do it only where the label's box lands in the patch.
        low, high = np.array([(side.start - 1, side.stop) for side in box]).T
        middle = inverse @ ((low + high) / 2 - crop.centre) + (size - 1) / 2
        extent = np.abs(inverse) @ ((high - low) / 2)
        start, stop = (np.ceil(end).astype(int).clip(0, size) for end in (middle - extent, middle + extent))
        if np.all(start < stop):
            part = tuple(map(slice, start.tolist(), stop.tolist(), strict=True))
            weight = _sample((crop.labels == value).float(), grid[part])[0]
            labels[part].masked_fill_(weight > best[part], value)
            best[part].clamp_min_(weight)
            outside[part].sub_(weight)
    return labels.masked_fill_(outside > best, -1)[None]
