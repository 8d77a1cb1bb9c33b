"""Reading a truth and a prediction, and refusing a pair that cannot be scored as it stands."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dataset_conversion.errors import InputError


@dataclass(frozen=True)
class MaskPair:
    """Two uint8 label maps in stored order (z, y, x), and the millimetres along those axes."""

    truth: np.ndarray
    prediction: np.ndarray
    spacing: tuple[float, ...]


def read_pair(case: str, truth_path: Path, prediction_path: Path, values: Collection[int]) -> MaskPair:
    """Read two masks that lie on one grid and hold only 0 and `values`. Any error names the case."""
    images = [sitk.ReadImage(path) for path in (truth_path, prediction_path)]
    for name in ("Size", "Spacing", "Origin", "Direction"):
        expected, actual = (getattr(image, f"Get{name}")() for image in images)
        if not np.allclose(expected, actual, atol=1e-3):
            raise InputError(f"{case}: the prediction has {name.lower()} {actual}, and the truth {expected}.")
    arrays = [sitk.GetArrayFromImage(image) for image in images]
    for array, path in zip(arrays, (truth_path, prediction_path), strict=True):
        if strays := set(np.unique(array[array != 0]).tolist()) - set(values):
            raise InputError(f"{case}: {path} holds {sorted(strays)[:5]}, outside the label scheme.")
    return MaskPair(arrays[0].astype(np.uint8), arrays[1].astype(np.uint8), images[0].GetSpacing()[::-1])
