"""The mask of two models' mean probabilities, as `nnUNetv2_ensemble` makes it."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from dataset_conversion.errors import InputError
from nnunet_ext.comparison.dataset import Dataset


class Ensembler:
    """Merges the predictions of one case, and reads each model's only once.

    A reorienting reader turns masks back on export but leaves probabilities in RAS. Reading a mask through
    the same reader gives the way back, without the pickle that nnU-Net keeps for this.
    """

    def __init__(self, dataset: Dataset, case: str, reader: str) -> None:
        self._labels = LabelManager(
            dataset.description["labels"], dataset.description.get("regions_class_order")
        )
        self._reader = recursive_find_reader_writer_by_name(reader)()
        self._case, self._ending = case, dataset.ending
        self._loaded: dict[Path, tuple[np.ndarray, dict]] = {}

    def write(self, folders: Sequence[Path], target: Path) -> None:
        self._loaded = {folder: loaded for folder, loaded in self._loaded.items() if folder in folders}
        for folder in set(folders) - self._loaded.keys():
            self._loaded[folder] = self._load(folder)
        (first, properties), (second, _) = (self._loaded[folder] for folder in folders)
        mask = self._labels.convert_probabilities_to_segmentation((first + second) / 2)
        self._reader.write_seg(mask, str(target), properties)

    def _load(self, folder: Path) -> tuple[np.ndarray, dict]:
        path = folder / f"{self._case}.npz"
        remedy = "Repeat that fold's nnUNetv2_train command with --val --npz, or delete its .npz files."
        mask, properties = self._reader.read_seg(str(folder / (self._case + self._ending)))
        try:
            with path.open("rb") as file:
                probabilities = np.load(file)["probabilities"].astype(np.float32, copy=False)
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged ({error}). {remedy}") from None
        # A later validation without --npz replaces the masks and leaves the old probabilities beside them.
        if not np.array_equal(self._labels.convert_probabilities_to_segmentation(probabilities), mask[0]):
            raise InputError(f"{path} does not give the mask beside it, so it is out of date. {remedy}")
        return probabilities, properties
