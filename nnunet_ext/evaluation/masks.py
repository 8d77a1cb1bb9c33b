"""Reading a truth and a prediction, and refusing a pair that cannot be scored as it stands."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataset_conversion.errors import InputError
from dataset_conversion.geometry import UNCHANGED, reorientation
from dataset_conversion.images import Volume, as_mask, read_volume
from dataset_conversion.labels import LabelScheme, Tissue
from nnunet_ext.evaluation.voxels import box_around


@dataclass(frozen=True)
class MaskPair:
    """Two uint8 label maps in stored order (z, y, x), and the millimetres along those axes."""

    truth: np.ndarray
    prediction: np.ndarray
    spacing: tuple[float, ...]


def read_pair(case: str, truth_path: Path, prediction_path: Path, values: Collection[int]) -> MaskPair:
    """Read two masks that lie on one grid and hold only 0 and `values`. Any error names the case."""
    try:
        truth, prediction = read_volume(truth_path), read_volume(prediction_path)
        if reorientation(prediction.grid, truth.grid) != UNCHANGED:
            raise InputError(
                f"the prediction lies on another grid. {prediction_path} has {prediction.grid}; "
                f"{truth_path} has {truth.grid}. Save the prediction on the grid of the truth."
            )
        return MaskPair(_labels(truth, values), _labels(prediction, values), truth.grid.spacing[::-1])
    except InputError as error:
        raise InputError(f"Case {case}: {error}") from None


def labels_in(volume: Volume) -> set[int]:
    """The whole numbers besides 0 that a mask holds."""
    voxels = volume.voxels
    return {round(value) for value in np.unique(voxels[box_around(voxels)]).tolist()} - {0}


def _labels(volume: Volume, values: Collection[int]) -> np.ndarray:
    if strays := sorted(labels_in(volume).difference(values)):
        raise InputError(
            f"{volume.path} holds the label {', '.join(map(str, strays[:8]))}, and the label scheme has only "
            f"{', '.join(map(str, sorted(values)))}. Truth and prediction must both be masks in that scheme; "
            "`nnunet-ext restore` gives predictions the labels of the original download."
        )
    whole = as_mask(volume, LabelScheme("checked", dict.fromkeys(values, Tissue.TUMOUR)))
    return whole.stored.astype(np.uint8, copy=False)
