"""Training runs as nnU-Net leaves them: `TRAINER__PLANS__CONFIGURATION/fold_N/validation`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from nnunet_ext.comparison.dataset import Dataset
from nnunet_ext.comparison.logs import Log, read_log
from nnunet_ext.evaluation.folders import listed
from nnunet_ext.training.record import read_record
from nnunet_ext.training.settings import Settings

SUMMARY = "validation/summary.json"  # the last file that nnU-Net writes for a fold


@dataclass(frozen=True)
class Fold:
    """A fold that is trained and validated. What neither `run.json` nor nnU-Net's logs tell is `None`."""

    folder: Path
    cases: frozenset[str]
    log: Log
    record: dict[str, Any]  # run.json; empty for a stock trainer
    steps: int | None
    training_seconds: float | None
    seconds_per_case: float | None
    device: str | None
    mirrored: bool

    @property
    def predictions(self) -> Path:
        return self.folder / "validation"


@dataclass(frozen=True)
class Run:
    """One results folder."""

    folder: Path
    trainer: str
    plans_name: str
    configuration: str
    plans: dict[str, Any]
    folds: dict[int, Fold]
    unfinished: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def reader(self) -> str:
        return self.plans["image_reader_writer"]

    @property
    def settings(self) -> Settings:
        """Stock trainers, which write no `run.json`, ignore the settings in their plans."""
        honoured = any(fold.record for fold in self.folds.values())
        return Settings.from_plans(self.plans) if honoured else Settings.parse({})

    @property
    def planned(self) -> dict[str, Any]:
        """The configuration, with what it inherits."""
        merged = dict(self.plans["configurations"][self.configuration])
        for _ in self.plans["configurations"]:
            if parent := merged.pop("inherits_from", None):
                merged = self.plans["configurations"][parent] | merged
        return merged

    @property
    def recipe(self) -> str:
        """Equal for runs that differ in nothing but their seed."""
        settings = self.settings.model_dump(exclude={"seed"})
        data = [self.reader, self.plans["transpose_forward"]]
        return json.dumps([self.trainer, self.configuration, self.planned, settings, data], sort_keys=True)

    def repeats(self, other: Run) -> bool:
        """Whether it is no independent training from `other`, of its recipe: the same seed, or a copy."""
        if self.settings.seed is not None or other.settings.seed is not None:
            return self.settings.seed == other.settings.seed
        shared = self.folds.keys() & other.folds.keys()
        logs = [(self.folds[number].log.epochs, other.folds[number].log.epochs) for number in shared]
        return any(ours and ours == theirs for ours, theirs in logs)


def find_runs(results: Path, dataset: Dataset) -> list[Run]:
    """Every run with a numbered fold. `fold_all` validates on its own training cases, and never counts."""
    runs = []
    for folder in sorted(results.glob("*__*__*")):
        numbered = [path for path in folder.glob("fold_*") if re.fullmatch(r"fold_[0-9]+", path.name)]
        started = dict(sorted((int(path.name.removeprefix("fold_")), path) for path in numbered))
        if not started:
            continue
        folds = {number: fold for number, path in started.items() if (fold := _read_fold(path, dataset))}
        plans = read_json(folder / "plans.json") if folds else {}
        if folds and read_json(folder / "dataset.json")["labels"] != dataset.description["labels"]:
            raise InputError(
                f"{folder} was trained with other labels than {dataset.folder / 'dataset.json'} now has. "
                "Move it away, or train it again."
            )
        trainer, plans_name, configuration = folder.name.split("__", 2)
        if folds and configuration not in plans["configurations"]:
            raise InputError(
                f"{folder} has been renamed: its plans have no configuration {configuration}. Give it back "
                f"its name, or move it out of {results}."
            )
        unfinished = tuple(number for number in started if number not in folds)
        runs.append(Run(folder, trainer, plans_name, configuration, plans, folds, unfinished))
    return runs


def _read_fold(folder: Path, dataset: Dataset) -> Fold | None:
    """None until nnU-Net has written its summary, and while the predictions are an earlier training's."""
    log = read_log(folder)
    if not (folder / SUMMARY).is_file() or log.trained_since_validation:
        return None
    record = read_record(folder)
    debug = read_json(folder / "debug.json") if (folder / "debug.json").is_file() else {}
    if record.get("validated_checkpoint") == "checkpoint_best.pth":
        raise InputError(
            f"{folder} was validated with --val_best, whose checkpoint is chosen on those very cases. "
            "Validate it again with `nnUNetv2_train ... --val --npz`."
        )
    iterations = int(debug.get("num_iterations_per_epoch", 0))
    logged_seconds = sum(epoch.seconds for epoch in log.epochs.values())
    return Fold(
        folder,
        _validated_cases(folder, dataset.ending),
        log,
        record,
        steps=record.get("steps") or iterations * (max(log.epochs, default=-1) + 1) or None,
        # The logged epochs are the one measure that every trainer has. They lack only an interrupted epoch.
        training_seconds=max(logged_seconds, record.get("training_seconds", 0)) or None,
        seconds_per_case=log.seconds_per_case or record.get("validation_seconds_per_case"),
        device=record.get("device") or debug.get("gpu_name") or debug.get("device"),
        mirrored=debug.get("inference_allowed_mirroring_axes") != "None",
    )


def recorded_cases(folder: Path, ending: str) -> frozenset[str]:
    """The cases of a validated fold, by its own record."""
    scored = (
        re.split(r"[/\\]validation[/\\]", entry["prediction_file"])[-1].removesuffix(ending)
        for entry in read_json(folder / SUMMARY)["metric_per_case"]
    )
    return frozenset(read_record(folder).get("validation_cases", scored))


def _validated_cases(folder: Path, ending: str) -> frozenset[str]:
    """The recorded cases, each of which must still have its prediction."""
    cases = recorded_cases(folder, ending)
    if missing := sorted(case for case in cases if not (folder / "validation" / (case + ending)).is_file()):
        raise InputError(
            f"{folder / 'validation'} has no prediction for {listed(missing)}. "
            "Validate this fold again: repeat its nnUNetv2_train command with --val."
        )
    return cases
