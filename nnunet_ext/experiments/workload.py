"""The jobs of an experiment on one dataset, and the checks that come before any of them starts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError
from dataset_conversion.folds import FOLD_COUNT, nnunet_folds
from dataset_conversion.json_files import read_json
from dataset_conversion.locations import dataset_folder, dataset_folders, store_root
from dataset_conversion.parallel import available_cores
from nnunet_ext.experiments.jobs import CONFIGURATION, Preparation, Training
from nnunet_ext.files import write_bytes, write_json
from nnunet_ext.programs import program
from nnunet_ext.training.guards import has_results
from nnunet_ext.training.settings import PLANS_KEY, Settings

DEFAULT_PLANS = "nnUNetPlans"
_PLANNERS = {
    DEFAULT_PLANS: "ExperimentPlanner",
    **{f"nnUNetResEncUNet{size}Plans": f"nnUNetPlannerResEnc{size}" for size in ("M", "L", "XL")},
}
_SPLITS = "splits_final.json"


class Workload:
    """A dataset under one plans file. Only `fix_folds` writes anything."""

    def __init__(self, dataset: int | str, plans: str) -> None:
        # A cluster may hold the preprocessed data alone.
        planned = dataset_folders("nnUNet_preprocessed", dataset)
        name = dataset_folder("nnUNet_preprocessed" if planned else "nnUNet_raw", dataset).name
        self.id = str(int(name.removeprefix("Dataset").split("_")[0]))
        self.plans = plans.removesuffix(".json")
        self._preprocessed = store_root("nnUNet_preprocessed").absolute() / name
        self._results = store_root("nnUNet_results").absolute() / name
        self._folders = [self._preprocessed]
        if os.environ.get("nnUNet_raw"):
            self._folders.append(store_root("nnUNet_raw") / name)
        self._dataset_json = self._describe_dataset()

        if Path(self.plans).name != self.plans:
            raise InputError(
                f"-p takes the name of a plans file in {self._preprocessed}, not the path {plans}."
            )
        plans_file = self._preprocessed / f"{self.plans}.json"
        self._plans = read_json(plans_file) if plans_file.exists() else {}
        if not self._plans and self.plans not in _PLANNERS:
            raise InputError(
                f"There is no {plans_file}. Make it with: nnunet-ext plan {self.id} --name {self.plans}"
            )
        if self._plans and not _data_identifier(self._plans):
            raise InputError(
                f"{plans_file} has no {CONFIGURATION} configuration. Give the plans of 3D images."
            )
        self.settings = Settings.from_plans(self._plans)

    def preparations(self) -> list[Preparation]:
        """The planning and preprocessing that are missing, in order."""
        jobs = []
        workers = str(min(available_cores(), 4))
        if not self._plans:
            arguments = ["--no_pp", "-npfp", workers, "-pl", _PLANNERS[self.plans]]
            outputs = [(self._preprocessed, f"{self.plans}.json", 1)]
            jobs.append(self._preparation("plan", "nnUNetv2_plan_and_preprocess", arguments, outputs))

        data = _data_identifier(self._plans) or f"{DEFAULT_PLANS}_{CONFIGURATION}"
        cases = self._dataset_json["numTraining"]
        outputs = [
            (self._preprocessed / data, "*.pkl", cases),  # the last file that is written of each case
            (self._preprocessed / "gt_segmentations", "*", cases),
        ]
        owner = self._owner_of(data) if PLANS_KEY in self._plans else self.plans
        arguments = ["-plans_name", str(owner), "-c", CONFIGURATION, "-np", workers]
        preprocessing = self._preparation("preprocess", "nnUNetv2_preprocess", arguments, outputs)
        if not preprocessing.is_done():
            if owner is None:
                raise InputError(
                    f"The data of {self.plans}, {self._preprocessed / data}, is incomplete, and the plans "
                    f"that it was derived from are gone. Run: nnUNetv2_plan_and_preprocess -d {self.id}"
                )
            jobs.append(preprocessing)
        if jobs:
            dataset_folder("nnUNet_raw", self.id)
        return jobs

    def trainings(self, trainers: Sequence[str], folds: Sequence[int] | None) -> list[Training]:
        """Fold by fold, so that an experiment that is cut short still has pairs to compare."""
        path = self._first(_SPLITS)
        cases = [split["val"] for split in read_json(path)] if path else [[]] * FOLD_COUNT
        folds = folds or range(len(cases))
        for fold in folds:
            if fold not in range(len(cases)):
                raise InputError(f"There is no fold {fold}. Choose from 0 to {len(cases) - 1}.")
        return [
            self._training(trainer, fold, cases[fold])
            for fold in dict.fromkeys(folds)
            for trainer in dict.fromkeys(trainers)
        ]

    def fix_folds(self) -> None:
        """Write the folds now if they are missing. Left to nnU-Net, parallel jobs would race to do it."""
        path, source = self._preprocessed / _SPLITS, self._first(_SPLITS)
        if source == path:
            return
        if source:
            write_bytes(path, source.read_bytes())
            return
        ending = self._dataset_json["file_ending"]
        masks = (self._preprocessed / "gt_segmentations").glob(f"*{ending}")
        cases = sorted(mask.name.removesuffix(ending) for mask in masks)
        if len(cases) < FOLD_COUNT:
            raise InputError(f"{len(cases)} cases are too few for {FOLD_COUNT} folds. Write your own {path}.")
        write_json(path, nnunet_folds(cases))

    def _training(self, trainer: str, fold: int, cases: Sequence[str]) -> Training:
        model = self._results / f"{trainer}__{self._plans.get('plans_name', self.plans)}__{CONFIGURATION}"
        if (model / "plans.json").exists() and has_results(model):
            before = Settings.from_plans(read_json(model / "plans.json"))
            changed = [name for name, value in before if getattr(self.settings, name) != value]
            if changed not in ([], ["checkpointing"]):  # which only trades time for memory
                raise InputError(
                    f"{model} was trained with other settings ({', '.join(changed)}) than {self.plans} has "
                    "now. Give the new plans another --name, or move that folder away."
                )
        job = Training(
            name=f"{trainer} fold {fold}",
            log=self._results / "logs" / f"{trainer}.{self.plans}.fold_{fold}.log",
            arguments=(
                program("nnUNetv2_train"),
                self.id,
                CONFIGURATION,
                str(fold),
                "-tr",
                trainer,
                "-p",
                self.plans,
            ),
            folder=model / f"fold_{fold}",
            cases=tuple(cases),
            file_ending=self._dataset_json["file_ending"],
        )
        job.require_same_cases()
        return job

    def _preparation(
        self, name: str, command: str, arguments: Sequence[str], outputs: Sequence[tuple[Path, str, int]]
    ) -> Preparation:
        log = self._results / "logs" / f"{name}.log"
        line = (program(command), "-d", self.id, *arguments, "--no_pbar")
        return Preparation(name, log, line, tuple(outputs), self._folders[-1] / "labelsTr")

    def _owner_of(self, data: str) -> str | None:
        """Plans of nnU-Net's own making that use this data. Derived plans only borrow it."""
        paths = sorted(
            self._preprocessed.glob("*.json"), key=lambda path: not data.startswith(f"{path.stem}_")
        )
        for path in paths:
            plans = read_json(path)
            if isinstance(plans, dict) and PLANS_KEY not in plans and _data_identifier(plans) == data:
                return path.stem
        return None

    def _describe_dataset(self) -> dict[str, Any]:
        paths = [path for folder in self._folders if (path := folder / "dataset.json").exists()]
        if not paths:
            raise InputError(f"{self._folders[-1]} has no dataset.json. Make it with: nnunet-ext convert")
        planned, raw = read_json(paths[0]), read_json(paths[-1])
        if any(planned.get(key) != raw.get(key) for key in ("numTraining", "labels", "channel_names")):
            raise InputError(
                f"{paths[-1].parent} has other cases, labels or channels than when it was planned. "
                f"Move {self._preprocessed} and {self._results} away to start again."
            )
        return planned

    def _first(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).exists()), None)


def _data_identifier(plans: dict[str, Any]) -> str | None:
    return plans.get("configurations", {}).get(CONFIGURATION, {}).get("data_identifier")
