"""How the figures came about, in words that can go into a paper's methods."""

from collections.abc import Iterator

import pandas as pd

from nnunet_ext.comparison.et_rule import THRESHOLD
from nnunet_ext.comparison.lineup import Lineup, fold_words
from nnunet_ext.comparison.predictions import MOST_MODELS_FOR_ALL_PAIRS, saved_probabilities
from nnunet_ext.comparison.verdict import counted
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
    lineup: Lineup, scores: pd.DataFrame, protocol: Protocol, metric: str, test: bool
) -> Iterator[str]:
    predicted = (
        "by the ensemble of the folds' networks" if test else "by the network of the fold that left it out"
    )
    yield f"Each case was predicted whole, {predicted}, and every row is scored on the same cases. {protocol.convention}"
    yield (
        "The patient is the unit: scores are averaged over a patient's scans and over seeds before any statistic. "
        f"The verdict rests on {METRICS[metric].label}. Intervals are 95% symmetric bootstrap-t intervals of the mean "
        f"paired difference ({RESAMPLES:,} resamples of patients, at least {MIN_PATIENTS} of them), never narrower "
        "than Student's. With several seeds they are widened by Welch's interval for the seeds' means. Folds share "
        "training data, which no such interval accounts for."
    )
    yield (
        "Tests are two-sided Wilcoxon signed-rank tests without zero differences. Holm's correction runs over all "
        "models and regions of a metric, once for the trained models and once for the rows derived from them. "
        f"Better and worse need a corrected p under {ALPHA} and an interval that excludes zero on the same side; "
        "with the first but not the second, the outcome is inconclusive."
    )
    if THRESHOLD in scores:
        fitted = scores.dropna(subset=THRESHOLD).groupby("model", sort=False)[THRESHOLD].unique()
        used = "; ".join(
            f"{name}: {', '.join(f'{t:g}' for t in sorted(values))}" for name, values in fitted.items()
        )
        yield (
            "The tiny-ET rule relabels a predicted ET under a threshold as non-enhancing core. Each threshold was "
            f"fitted on the validation cases of {'all folds' if test else 'the other folds only'}. In mm³ (0 is off), {used}."
        )
    else:
        yield "The tiny-ET rule is not shown: it needs the regions ET and TC, and other folds to be fitted on."
    if (scores["kind"] == ENSEMBLE).any():
        yield (
            "An ensemble is the mean of two models' probabilities. All pairs are shown for up to "
            f"{MOST_MODELS_FOR_ALL_PAIRS} models, and beyond that the pairs with the first. Picking the best of many "
            "rows flatters it: confirm such a choice on held-out cases."
        )
    unsaved = [model.name for model in lineup.models if not saved_probabilities(model, lineup.folds)]
    if unsaved and len(lineup.models) > 1:
        yield f"In no ensemble, for lack of saved probabilities (nnU-Net's --npz): {', '.join(unsaved)}."
    yield (
        "FLOPs count convolutions and matrix products of one pass, at two per multiply-add. Seconds per case are "
        "those of the folds' final validation, with mirroring if it was on, and export. A stock trainer's training "
        "time is the sum of its logged epochs."
    )
    yield "Results folders: " + "; ".join(run.name for model in lineup.models for run in model.runs) + "."
