"""Synthetic brains with tumours, laid out as a BraTS 2021 download. They are for demos and tests only."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

# Mean intensity of white matter, grey matter, ventricles, oedema, enhancing rim and core.
_CONTRASTS = {
    "t1": (600, 450, 200, 480, 430, 300),
    "t1ce": (600, 470, 200, 490, 950, 320),
    "t2": (350, 480, 950, 720, 600, 850),
    "flair": (420, 500, 150, 820, 680, 560),
}
_LABELS = np.array([0, 0, 0, 2, 4, 1], np.uint8)


def write_phantoms(
    folder: Path, count: int, *, size: tuple[int, int, int] = (48, 56, 48), first: int = 0
) -> Path:
    """Write `count` cases of `size` (z, y, x) voxels. A case's number is its seed. Returns `folder`."""
    for number in range(first, first + count):
        case = f"BraTS2021_{number:05d}"
        (folder / case).mkdir(parents=True, exist_ok=True)
        for token, volume in _phantom(np.random.default_rng(number), size).items():
            sitk.WriteImage(sitk.GetImageFromArray(volume), folder / case / f"{case}_{token}.nii.gz")
    return folder


def _phantom(rng: np.random.Generator, size: tuple[int, int, int]) -> dict[str, np.ndarray]:
    grid = np.meshgrid(
        *(np.linspace(-1, 1, side, dtype=np.float32) for side in size), indexing="ij", sparse=True
    )

    def ripples(cells: int) -> np.ndarray:
        return ndimage.zoom(rng.standard_normal((cells,) * 3, np.float32), np.divide(size, cells), order=1)

    def distance(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        z, y, x = (((axis - c) / r) ** 2 for axis, c, r in zip(grid, centre, radii, strict=True))
        return np.sqrt(z + y + x)

    head = distance(np.zeros(3), rng.uniform(0.9, 0.98, 3))
    tissue = (head + 0.12 * ripples(12) > 0.78).astype(np.uint8)
    for side in (-0.16, 0.16):
        tissue[distance(np.array([0, 0, side]), np.array([0.16, 0.34, 0.08])) < 1] = 2
    tumour = distance(rng.uniform(-0.3, 0.3, 3), rng.uniform(0.36, 0.52, 3))
    tissue[tumour + 0.14 * ripples(8) < 1] = 3
    inner = tumour + 0.08 * ripples(8)
    tissue[inner < 0.68] = 4
    tissue[inner < rng.uniform(0.3, 0.42)] = 5

    volumes = {"seg": _LABELS[tissue] * (head < 1)}
    for token, means in _CONTRASTS.items():
        image = ndimage.gaussian_filter(np.array(means, np.float32)[tissue], 0.6) * (1 + 0.05 * ripples(3))
        image = (image + rng.normal(0, 30, size)) * rng.uniform(0.6, 1.6)
        volumes[token] = (image.clip(1) * (head < 1)).astype(np.int16)
    return volumes
