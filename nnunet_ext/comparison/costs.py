"""What each model cost, and how its training went."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from nnunet_ext.comparison.cache import Cache, fingerprint
from nnunet_ext.comparison.dataset import Dataset
from nnunet_ext.comparison.et_rule import rule_name
from nnunet_ext.comparison.lineup import Lineup, Model
from nnunet_ext.comparison.runs import Run
lazy from nnunet_ext.comparison.flops import count_network  # loads torch

_ADDITIVE = ["parameters", "gflops_per_patch", "training_seconds", "seconds_per_case"]


def costs(
    lineup: Lineup, pairs: Mapping[str, tuple[Model, Model]], dataset: Dataset, cache: Cache
) -> pd.DataFrame:
    """A row for each model, as a mean over folds and seeds, and for each row that may derive from models."""
    rows: dict[str, dict[str, Any]] = {}
    for model in lineup.models:
        folds, run = model.folds(lineup.folds), model.lead
        parameters, flops, fault = _size(run, dataset, cache)
        rows[model.name] = {
            "parameters": parameters or _mean(fold.record.get("parameters") for fold in folds),
            "gflops_per_patch": flops / 1e9 if flops else np.nan,
            "training_seconds": _mean(fold.training_seconds for fold in folds),
            "seconds_per_case": _mean(fold.seconds_per_case for fold in folds),
            "budget": model.budget(lineup.folds),
            "steps": _mean(fold.steps for fold in folds),
            "patch": "x".join(map(str, run.planned["patch_size"])),
            "batch": str(run.planned["batch_size"]),
            "device": ", ".join(sorted({fold.device or "unknown" for fold in folds})),
            "runs": len(model.runs),
            "not_counted": fault,
        }
    derived = {rule_name(model.name): (model,) for model in lineup.models} | dict(pairs)
    for name, members in derived.items():
        rows[name] = {column: sum(rows[member.name][column] for member in members) for column in _ADDITIVE}
    return pd.DataFrame({"model": name, **row} for name, row in rows.items())


def learning_curves(lineup: Lineup) -> pd.DataFrame:
    """A row per model, run, fold and epoch."""
    rows = []
    for model in lineup.models:
        for run in model.runs:
            for number in lineup.folds:
                epochs = run.folds[number].log.epochs.values()
                elapsed = np.cumsum([epoch.seconds for epoch in epochs]) / 60
                rows += [
                    {"model": model.name, "run": run.name, "fold": number, "minutes": minutes, **vars(epoch)}
                    for epoch, minutes in zip(epochs, elapsed, strict=True)
                ]
    return pd.DataFrame(rows)


def _size(run: Run, dataset: Dataset, cache: Cache) -> tuple[int | None, int | None, str | None]:
    """Parameters and FLOPs, or why they could not be counted."""
    entry = f"size/{run.name}", fingerprint([run.folder / "dataset.json"], run.recipe)
    size = cache.get(*entry)
    if size is None:
        try:
            size = count_network(run, dataset.description)
        except Exception as error:  # anyone's trainer, perhaps not installed here: its scores still stand
            return None, None, textwrap.shorten(f"{type(error).__name__}: {error}", 110, placeholder=" ...")
        cache.put(*entry, size)
    return size[0], size[1], None


def _mean(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else np.nan
