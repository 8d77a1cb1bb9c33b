"""What a reader must know before trusting the verdict."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from dataset_conversion.summary import counted
from nnunet_ext.comparison.dataset import Dataset
from nnunet_ext.comparison.lineup import Lineup, fold_words
from nnunet_ext.evaluation.folders import listed
from nnunet_ext.evaluation.statistics import ENOUGH_PATIENTS

_SHORT_TRAINING = 25_000  # steps: a tenth of nnU-Net's


def cautions(
    lineup: Lineup, dataset: Dataset, scores: pd.DataFrame, costs: pd.DataFrame, test: bool
) -> list[str]:
    trained = costs.set_index("model").loc[[model.name for model in lineup.models]]
    return [
        *_leaks(dataset, scores),
        *_fairness(lineup, trained),
        *_folds(lineup, dataset, test),
        *_uncertainty(lineup, scores, trained),
    ]


def _leaks(dataset: Dataset, scores: pd.DataFrame) -> Iterator[str]:
    if leaked := sorted(scores.loc[scores["leaked"], "case"].unique()):
        share = f"{len(leaked)} of {counted(scores['case'].nunique(), 'case')} ({listed(leaked, 5)})"
        without = "" if scores["leaked"].all() else " The subgroup table has the results without them."
        yield (
            f"Patient leak: for {share}, the network was trained on the same patient, which flatters every "
            f"model.{without} Folds by patient, the default of nnunet-ext convert, prevent this."
        )
    if not dataset.knows_patients:
        yield (
            "The dataset has no cases.csv, so each case counts as one patient, and a leak of repeat scans "
            "cannot be seen."
        )


def _fairness(lineup: Lineup, trained: pd.DataFrame) -> Iterator[str]:
    if trained["budget"].nunique() > 1:
        yield f"Unequal budgets, which alone can make a difference: {_by_value(trained['budget'])}."
    elif len(trained) > 1 and trained["steps"].isna().any():
        yield "The runs' logs are missing, so their budgets may be unequal."
    batches = trained["batch"] + " patches of " + trained["patch"]
    if batches.nunique() > 1:
        yield f"A step is not the same amount of data for all: {_by_value(batches)}."
    mirroring = {
        model.name: "on" if all(fold.mirrored for fold in model.folds(lineup.folds)) else "off"
        for model in lineup.models
    }
    if len(set(mirroring.values())) > 1:
        yield f"Only some models predict with mirroring: {_by_value(mirroring)}."
    if len(trained) > 1 and not lineup.baseline.is_stock:
        yield (
            f"The baseline, {lineup.baseline.name}, is not stock nnU-Net (BaselineUNetTrainer or "
            "nnUNetTrainer)."
        )


def _folds(lineup: Lineup, dataset: Dataset, test: bool) -> Iterator[str]:
    compared = fold_words(lineup.folds)
    runs = [run for model in lineup.models for run in model.runs]
    started = {number for run in runs for number in (*run.folds, *run.unfinished)}
    lacking = {
        run.name: fold_words(list(started - run.folds.keys())) for run in runs if started - run.folds.keys()
    }
    if lacking:
        yield f"Missing folds: {_by_value(lacking)}. Every model is judged on {compared} alone."
    for run in lineup.left_out:
        if run.folds.keys() >= set(lineup.folds):
            yield f"Left out: {run.name} is a copy of another run, or has its seed."
        else:
            finished = fold_words(list(run.folds))
            yield f"Left out: {run.name} has finished {finished}; this compares {compared}."
    validated = {case for fold in lineup.baseline.folds(lineup.folds) for case in fold.cases}
    if not test and len(validated) < len(dataset.training):
        yield (
            f"Not a full cross-validation: {len(validated):,} of {len(dataset.training):,} cases are scored, "
            f"those of {compared}."
        )


def _uncertainty(lineup: Lineup, scores: pd.DataFrame, trained: pd.DataFrame) -> Iterator[str]:
    if len(trained) == 1:
        return
    if single := [model.name for model in lineup.models if len(model.runs) == 1]:
        who = "Each model" if len(single) == len(trained) else ", ".join(single)
        yield (
            f"{who} had one seed, so the intervals leave out the variance of training: they compare these "
            "trained networks, and training again could change the outcome."
        )
    if (patients := scores["patient"].nunique()) < ENOUGH_PATIENTS:
        yield (
            f"With only {counted(patients, 'patient')}, a real difference or a rare failure is easily "
            "missed: the intervals may be too narrow, and finding no difference does not show that the "
            "models are equal."
        )
    if (steps := trained["steps"].max()) < _SHORT_TRAINING:
        yield (
            f"Training was short: at most {steps:,.0f} steps, where nnU-Net's default is 250,000. The order "
            "of the models can change with full training."
        )


def _by_value(values: Mapping[str, str]) -> str:
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return "; ".join(f"{value} for {', '.join(models)}" for value, models in names.items())
