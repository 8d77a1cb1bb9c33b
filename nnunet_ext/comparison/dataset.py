"""A raw dataset as the comparison needs it, whether or not `convert` wrote it."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError
from dataset_conversion.images import NIFTI_SUFFIX
from dataset_conversion.json_files import read_json
from dataset_conversion.manifest import CASES, read_cases
from dataset_conversion.tables import simplified
from nnunet_ext.evaluation.folders import listed

_BRATS_REGIONS = {"wholetumor": "WT", "tumorcore": "TC", "enhancingtumor": "ET"}


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    source: str
    truth: Path
    images: tuple[Path, ...]


@dataclass(frozen=True)
class Dataset:
    folder: Path

    @cached_property
    def description(self) -> Mapping[str, Any]:
        return read_json(self.folder / "dataset.json")

    @property
    def ending(self) -> str:
        ending = self.description["file_ending"]
        if not NIFTI_SUFFIX.fullmatch(ending):
            raise InputError(
                f"{self.folder} holds {ending} files, and compare reads only NIfTI. Convert them first."
            )
        return ending

    @property
    def knows_patients(self) -> bool:
        return (self.folder / CASES).is_file()

    @property
    def ignore_label(self) -> int | None:
        return self.description["labels"].get("ignore")

    @cached_property
    def regions(self) -> dict[str, tuple[int, ...]]:
        """The regions or plain labels that nnU-Net trains on. BraTS's three get their usual initials."""
        regions = {
            name: tuple(map(int, values if isinstance(values, list) else [values]))
            for name, values in self.description["labels"].items()
            if name not in ("background", "ignore")
        }
        initials = {name: _BRATS_REGIONS.get(simplified(name).replace("tumour", "tumor")) for name in regions}
        if set(_BRATS_REGIONS.values()) <= set(initials.values()):
            return {initials[name] or name: values for name, values in regions.items()}
        return regions

    @cached_property
    def training(self) -> dict[str, Case]:
        """The cases that the folds are drawn from."""
        if "dataset" not in self.description:
            return self._cases_in("Tr")
        paths = {
            name: [self.folder / os.path.expandvars(path) for path in (files["label"], *files["images"])]
            for name, files in self.description["dataset"].items()
        }
        return {name: self._case(name, truth, images) for name, (truth, *images) in paths.items()}

    @cached_property
    def held_out(self) -> dict[str, Case]:
        cases = self._cases_in("Ts")
        if missing := sorted(
            {name for name, row in self._rows.items() if row["split"] == "test"} - set(cases)
        ):
            raise InputError(
                f"{self.folder / 'labelsTs'} lacks {listed(missing)}. Convert the dataset again."
            )
        if not cases:
            raise InputError(
                f"{self.folder} has no held-out cases in labelsTs. Leave out --test, or convert with "
                "--test-fraction or --test-source and train again."
            )
        return cases

    def training_cases(self, names: Collection[str]) -> list[Case]:
        if missing := sorted(set(names) - self.training.keys()):
            raise InputError(
                f"{self.folder} has no training case {listed(missing)}, which the results name. "
                "Restore the dataset that the models were trained on, or move the older results away."
            )
        return [self.training[name] for name in sorted(names)]

    @cached_property
    def _rows(self) -> dict[str, dict[str, str]]:
        rows = read_cases(self.folder).to_dict("records") if self.knows_patients else []
        return {row["case"]: row for row in rows}

    def _cases_in(self, part: str) -> dict[str, Case]:
        images = defaultdict(list)
        for path in sorted(self.folder.glob(f"images{part}/*_[0-9][0-9][0-9][0-9]{self.ending}")):
            images[path.name.removesuffix(self.ending).rpartition("_")[0]].append(path)
        labels = sorted(self.folder.glob(f"labels{part}/[!.]*{self.ending}"))
        truths = {path.name.removesuffix(self.ending): path for path in labels}
        return {name: self._case(name, truth, images[name]) for name, truth in truths.items()}

    def _case(self, name: str, truth: Path, images: list[Path]) -> Case:
        if not images:
            raise InputError(f"{truth} has no images in {self.folder}. Restore them.")
        if not self.knows_patients:
            return Case(name, name, "", truth, tuple(images))
        if not self._rows.get(name, {}).get("patient"):
            raise InputError(f"{self.folder / CASES} gives no patient for {name}. Add it there.")
        return Case(name, self._rows[name]["patient"], self._rows[name]["source"], truth, tuple(images))
