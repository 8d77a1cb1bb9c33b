"""The folders of predictions that are to be scored, and the ensembles that they allow."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dataset_conversion.json_files import read_json
from dataset_conversion.locations import dataset_folders
from nnunet_ext.comparison.dataset import Case, Dataset
from nnunet_ext.comparison.lineup import Lineup, Model
from nnunet_ext.reporting.findings import ENSEMBLE, TRAINED

# With more models than this, only the baseline is paired with each: all pairs would grow quadratically.
MOST_MODELS_FOR_ALL_PAIRS = 5


@dataclass(frozen=True)
class Predictions:
    """What one run, or one pair of runs, predicted for one fold."""

    model: str
    run: str
    fold: str
    folders: tuple[Path, ...]  # two for an ensemble
    reader: str  # nnU-Net's class for the image files
    cases: tuple[Case, ...]
    seen_patients: frozenset[str]  # those that it was trained on

    @property
    def kind(self) -> str:
        return TRAINED if len(self.folders) == 1 else ENSEMBLE


def validation_predictions(lineup: Lineup, dataset: Dataset) -> list[Predictions]:
    predictions = []
    for number in lineup.folds:
        cases = tuple(dataset.training_cases(lineup.baseline.lead.folds[number].cases))
        seen = frozenset(
            case.patient for case in dataset.training_cases(_trained_on(lineup, number, dataset))
        )
        predictions += [
            Predictions(
                model.name, run.name, str(number), (run.folds[number].predictions,), run.reader, cases, seen
            )
            for model in lineup.models
            for run in model.runs
        ]
    return predictions


def saved_probabilities(model: Model, folds: Sequence[int]) -> bool:
    """Whether every validation was run with `--npz`."""
    return all(
        (fold.predictions / f"{case}.npz").is_file() for fold in model.folds(folds) for case in fold.cases
    )


def ensemble_pairs(lineup: Lineup) -> dict[str, tuple[Model, Model]]:
    """By the ensemble's name. Probabilities lie in their reader's orientation, so both need the same one."""
    ready = [model for model in lineup.models if saved_probabilities(model, lineup.folds)]
    return {
        f"{first.name} + {second.name}": (first, second)
        for first, second in itertools.combinations(ready, 2)
        if first.lead.reader == second.lead.reader
        and (len(ready) <= MOST_MODELS_FOR_ALL_PAIRS or first is ready[0])
    }


def ensemble_predictions(
    pairs: dict[str, tuple[Model, Model]], trained: Sequence[Predictions]
) -> list[Predictions]:
    """Seeds are matched in order, so that an ensemble is always of two networks."""
    return [
        replace(one, model=name, run=f"{one.run} + {other.run}", folders=one.folders + other.folders)
        for name, models in pairs.items()
        for runs in zip(*(model.runs for model in models), strict=False)
        for one, other in zip(*([p for p in trained if p.run == run.name] for run in runs), strict=True)
    ]


def _trained_on(lineup: Lineup, number: int, dataset: Dataset) -> set[str]:
    """From a run's own record or the splits file; failing both, every case that the fold did not validate."""
    folds = [fold for model in lineup.models for fold in model.folds([number])]
    for fold in folds:
        if "training_cases" in fold.record:
            return set(fold.record["training_cases"])
    for folder in dataset_folders("nnUNet_preprocessed", dataset.folder.name):
        path = folder / "splits_final.json"
        splits = dict(enumerate(read_json(path))) if path.is_file() else {}
        if number in splits and set(splits[number]["val"]) == folds[0].cases:
            return set(splits[number]["train"])
    return dataset.training.keys() - folds[0].cases
