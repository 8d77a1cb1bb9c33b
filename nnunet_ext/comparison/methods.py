"""How the figures came about, in words that can go into a paper's methods."""

from collections.abc import Iterator

import pandas as pd

from dataset_conversion.summary import counted
from nnunet_ext.comparison.et_rule import THRESHOLD
from nnunet_ext.comparison.lineup import Lineup, fold_words
from nnunet_ext.comparison.predictions import MOST_MODELS_FOR_ALL_PAIRS, saved_probabilities
from nnunet_ext.evaluation.protocols import Protocol
from nnunet_ext.evaluation.statistics import ALPHA, MIN_PATIENTS, RESAMPLES
from nnunet_ext.reporting.findings import ENSEMBLE, METRICS


def scope(lineup: Lineup, scores: pd.DataFrame, protocol: Protocol, test: bool) -> str:
    cases = (
        f"{counted(scores['case'].nunique(), 'case')} of {counted(scores['patient'].nunique(), 'patient')}"
    )
    how = "Held-out test with the networks of" if test else "Cross-validation on"
    return f"{how} {fold_words(lineup.folds)}: {cases}, scored by the {protocol.name} protocol."


def methods(
    lineup: Lineup, scores: pd.DataFrame, costs: pd.DataFrame, protocol: Protocol, metric: str, test: bool
) -> Iterator[str]:
    by = "the ensemble of the folds' networks" if test else "the network of the fold that left it out"
    yield f"Each case was predicted whole, by {by}. All rows have the same cases. {protocol.convention}"
    yield (
        "The patient is the unit: scores are averaged over a patient's scans and over seeds before any "
        f"statistic. The verdict rests on {METRICS[metric].label}. Intervals are 95% bootstrap-t intervals "
        f"of the mean paired difference, from {RESAMPLES:,} resamples of at least {MIN_PATIENTS} patients; "
        "each end lies between Student's and the most extreme difference. With several seeds, Welch's "
        "interval for the seeds' means is added in quadrature. The intervals are not corrected for their "
        "number, and hold the training data fixed."
    )
    yield (
        "Tests are two-sided Wilcoxon signed-rank tests without zero differences. Holm's correction runs "
        "over all models and regions of a metric, once for the trained models and once for the rows derived "
        f"from them. Better and worse need a corrected p under {ALPHA} and an interval that excludes zero on "
        "the same side; with the first but not the second, the outcome is inconclusive."
    )
    yield _et_rule(scores, test)
    if (scores["kind"] == ENSEMBLE).any():
        yield (
            "An ensemble is the mean of two models' probabilities. All pairs are shown for up to "
            f"{MOST_MODELS_FOR_ALL_PAIRS} models, and beyond that the pairs with the first. Picking the best "
            "of many rows flatters it: confirm such a choice on held-out cases."
        )
    unsaved = [model.name for model in lineup.models if not saved_probabilities(model, lineup.folds)]
    if unsaved and len(lineup.models) > 1:
        yield f"In no ensemble, for lack of saved probabilities (nnU-Net's --npz): {', '.join(unsaved)}."
    yield (
        "FLOPs count the convolutions and matrix products of one pass, at two per multiply-add. Seconds per "
        "case are the median from one prediction to the next in a fold's final validation, with mirroring if "
        "it was on. Training time is the sum of the logged epochs, which includes their "
        "validation on patches."
    )
    for row in costs.dropna(subset="not_counted").itertuples():
        yield f"The FLOPs of {row.model} were not counted. {row.not_counted}"
    yield "Results folders: " + "; ".join(run.name for model in lineup.models for run in model.runs) + "."


def _et_rule(scores: pd.DataFrame, test: bool) -> str:
    if THRESHOLD not in scores:
        return "The tiny-ET rule is not shown: it needs the regions ET and TC, and other folds to fit it on."
    fitted = scores.dropna(subset=THRESHOLD).groupby("model", sort=False)[THRESHOLD].unique()
    used = "; ".join(f"{' or '.join(f'{t:g}' for t in sorted(ts))} for {name}" for name, ts in fitted.items())
    return (
        "The tiny-ET rule relabels a predicted ET under a threshold as non-enhancing core. Each threshold "
        f"was fitted on the validation cases of {'all folds' if test else 'the other folds only'}. In mm³, "
        f"where 0 is off: {used}."
    )
