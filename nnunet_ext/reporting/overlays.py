"""Pictures of one slice of a scan, with masks painted over it."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.image import imsave

from dataset_conversion.geometry import to_lps
from dataset_conversion.images import Volume, read_volume

_COLOURS = ("#2fbf71", "#ff5a4f", "#ffd23f", "#4da3ff", "#d67bff", "#4de1e1", "#ff9f45", "#ffffff")
_SIDE = 320  # pixels


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Gallery:
    """One case: its truth, then each model's prediction."""

    title: str
    case: str
    panels: list[Panel]
    colours: dict[str, str]


def region_colours(regions: Mapping[str, Sequence[int]]) -> dict[str, str]:
    """In the order of painting: a region that lies within another comes after it."""
    ordered = sorted(regions, key=lambda region: -len(regions[region]))
    return {region: _COLOURS[index % len(_COLOURS)] for index, region in enumerate(ordered)}


def draw_overlays(scan: Path, masks: Sequence[Path], regions: Mapping[str, Sequence[int]]) -> list[bytes]:
    """`overlays_of` the files at these paths."""
    return overlays_of(read_volume(scan), [read_volume(mask).voxels for mask in masks], regions)


def overlays_of(
    image: Volume, masks: Sequence[np.ndarray], regions: Mapping[str, Sequence[int]]
) -> list[bytes]:
    """A PNG for each mask, of the axial slice where the first mask is largest.

    The front is up and the patient's right is on the left, however the files are stored.
    """
    turn = to_lps(image.grid)
    label_maps = [turn.apply(mask) for mask in masks]
    areas = [np.count_nonzero(labels, axis=(1, 2)) for labels in label_maps]
    stored = turn.apply(image.stored)
    filled = areas[0] if areas[0].any() else sum(areas)
    level = int(np.argmax(filled if np.any(filled) else np.count_nonzero(stored, axis=(1, 2))))
    grey = image.scale(stored[level]).astype(float)
    view = _square_view(grey != 0, [image.grid.spacing[axis] for axis in turn.axes[1::-1]])
    low, high = np.percentile(grey[view], (0.5, 99.7))
    backdrop = np.clip((grey[view] - low) / ((high - low) or 1), 0, 1)[..., None].repeat(3, axis=2)

    pictures = []
    for mask in label_maps:
        labels, picture = np.rint(mask[level][view]), backdrop.copy()
        for region, colour in region_colours(regions).items():
            inside = np.isin(labels, regions[region])
            picture[inside] = 0.45 * backdrop[inside] + 0.55 * np.array(to_rgb(colour))
        buffer = io.BytesIO()
        imsave(buffer, picture.clip(0, 1), format="png")
        pictures.append(buffer.getvalue())
    return pictures


def _square_view(head: np.ndarray, spacing: Sequence[float]) -> tuple[np.ndarray, ...]:
    """Indices that sample a square around the head with square pixels."""
    points = np.argwhere(head if head.any() else ~head)
    first, last = points.min(axis=0), points.max(axis=0)
    millimetres = np.linspace(-0.53, 0.53, _SIDE) * np.max((last - first + 1) * spacing)
    return np.ix_(
        *(
            np.rint(centre + millimetres / step).astype(int).clip(0, size - 1)
            for centre, step, size in zip((first + last) / 2, spacing, head.shape, strict=True)
        )
    )
