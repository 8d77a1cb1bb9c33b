"""Score every prediction that the cache does not hold yet."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from nnunet_ext.comparison.cache import Cache, fingerprint
from nnunet_ext.comparison.dataset import Case, Dataset
from nnunet_ext.comparison.predictions import Predictions
from nnunet_ext.evaluation.folders import score_all
from nnunet_ext.evaluation.masks import read_pair
from nnunet_ext.evaluation.postprocessing import THRESHOLDS_MM3, core_label, is_tiny
from nnunet_ext.evaluation.protocols import Protocol, score_case
from nnunet_ext.reporting.findings import ENSEMBLE, TRAINED
lazy from nnunet_ext.comparison.ensembles import Ensembler  # loads torch

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Scored:
    """One case's rows, one per region: as predicted, and with a tiny ET relabelled."""

    predictions: Predictions
    case: Case
    kept: Rows
    relabelled: Rows


@dataclass(frozen=True)
class _Task:
    predictions: Predictions
    case: Case
    name: str
    inputs: str


def score(every: Sequence[Predictions], dataset: Dataset, protocol: Protocol, cache: Cache) -> list[Scored]:
    tasks = [
        _task(predictions, case, dataset, protocol) for predictions in every for case in predictions.cases
    ]
    pending = defaultdict(list)
    for task in tasks:
        if cache.get(task.name, task.inputs) is None:
            pending[task.case.name].append(task)

    def score_one_case(group: list[_Task]) -> None:
        for task, mask in _masks(group, dataset):
            cache.put(task.name, task.inputs, _score(task, mask, dataset, protocol))

    score_all(score_one_case, list(pending.values()))
    return [Scored(task.predictions, task.case, *cache.get(task.name, task.inputs) or ()) for task in tasks]


def as_frame(scored: Sequence[Scored]) -> pd.DataFrame:
    """A row per model, run, case and region. `leaked` says that the run was trained on that patient."""
    return pd.DataFrame(
        {
            **{name: getattr(one.predictions, name) for name in ("model", "kind", "run", "fold")},
            "case": one.case.name,
            "patient": one.case.patient,
            "source": one.case.source,
            "leaked": one.case.patient in one.predictions.seen_patients,
            **row,
        }
        for one in scored
        for row in one.kept
    )


def _task(predictions: Predictions, case: Case, dataset: Dataset, protocol: Protocol) -> _Task:
    endings = [dataset.ending, ".npz"] if predictions.kind == ENSEMBLE else [dataset.ending]
    files = [folder / (case.name + ending) for folder in predictions.folders for ending in endings]
    name = "/".join((predictions.run, predictions.fold, case.name, protocol.name, protocol.track or ""))
    rules = (protocol, dataset.description["labels"], dataset.description.get("regions_class_order"))
    return _Task(predictions, case, name, fingerprint([case.truth, *files], rules))


def _masks(tasks: Sequence[_Task], dataset: Dataset) -> Iterator[tuple[_Task, Path]]:
    """The mask of each of one case's tasks. An ensemble's lasts until the next is asked for."""
    ensemblers = {}
    for task in tasks:
        predictions, file_name = task.predictions, task.case.name + dataset.ending
        if predictions.kind == TRAINED:
            yield task, predictions.folders[0] / file_name
            continue
        if predictions.reader not in ensemblers:
            ensemblers[predictions.reader] = Ensembler(dataset, task.case.name, predictions.reader)
        with TemporaryDirectory() as scratch:
            ensemblers[predictions.reader].write(predictions.folders, Path(scratch, file_name))
            yield task, Path(scratch, file_name)


def _score(task: _Task, mask: Path, dataset: Dataset, protocol: Protocol) -> tuple[Rows, Rows]:
    regions, ignored = dataset.regions, dataset.ignore_label
    values = {value for members in regions.values() for value in members} | ({ignored} if ignored else set())
    pair = read_pair(f"{task.case.name} of {task.predictions.run}", task.case.truth, mask, values)
    truth, prediction = pair.truth, pair.prediction
    if ignored:
        truth, prediction = (np.where(pair.truth == ignored, 0, labels) for labels in (truth, prediction))
    kept = score_case(truth, prediction, pair.spacing, regions, protocol)
    core = core_label(regions)
    if core and task.predictions.kind == TRAINED and is_tiny(predicted_et_mm3(kept), max(THRESHOLDS_MM3)):
        relabelled = np.where(np.isin(prediction, regions["ET"]), core, prediction)
        return kept, score_case(truth, relabelled, pair.spacing, regions, protocol)
    return kept, kept


def et_row(rows: Rows) -> dict[str, Any]:
    return next(row for row in rows if row["region"] == "ET")


def predicted_et_mm3(rows: Rows) -> float:
    return round(et_row(rows)["prediction_ml"] * 1000, 6)
