"""Paired comparison and ranking of models. The patient is the unit: pass one value per patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]

ALPHA = 0.05
RESAMPLES = 5000
# The smallest two-sided signed-rank p of n patients is 2 ** (1 - n), which is under ALPHA from here on.
MIN_PATIENTS = 6
ENOUGH_PATIENTS = 30  # for the intervals to cover as they should, unless the differences are normal

_DECIMALS = 9  # differences beyond these are rounding, and must not count as wins
_LARGEST_EXACT_TEST = 50


class Outcome(Enum):
    BETTER = "better"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"  # the rank test sees a shift that the interval of the mean does not confirm
    SAME = "no detectable difference"
    TOO_FEW = "too few patients"


@dataclass(frozen=True)
class Difference:
    """Model minus baseline. The interval is NaN below `MIN_PATIENTS`; `p` is not corrected."""

    mean: float
    low: float
    high: float
    p: float
    patients: int
    rank_sign: int  # the side that the signed ranks lean to


@dataclass(frozen=True)
class Ranking:
    """One entry per model. `first`, `best` and `worst` come from resampled patients."""

    mean_rank: Floats
    first: Floats  # the share of resamples won; a tie shares the win
    best: Floats
    worst: Floats  # with `best`, the places that hold 95% of the resamples


def paired_difference(model: Floats, baseline: Floats) -> Difference:
    """Compare two arrays of shape (seeds, patients), whose numbers of seeds may differ.

    The p-value is the two-sided Wilcoxon signed-rank test's, on the mean over seeds.
    """
    differences = _differences(model, baseline)
    changed = differences[differences != 0]
    method = "exact" if len(changed) <= _LARGEST_EXACT_TEST else "approx"
    p = float(stats.wilcoxon(changed, method=method).pvalue) if len(changed) else 1.0
    rank_sign = int(np.sign(np.sum(np.sign(changed) * stats.rankdata(np.abs(changed)))))
    return Difference(float(differences.mean()), *interval(model, baseline), p, len(differences), rank_sign)


def interval(model: Floats, baseline: Floats) -> tuple[float, float]:
    """The 95% bootstrap-t interval over patients, widened by the spread between seeds, if any."""
    differences = _differences(model, baseline)
    if len(differences) < MIN_PATIENTS:
        return np.nan, np.nan
    below, above = np.hypot(_patient_reach(differences), _seed_reach(model, baseline))
    return float(differences.mean() - below), float(differences.mean() + above)


def holm(p_values: Sequence[float]) -> Floats:
    """Holm's step-down correction of one family of tests, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected


def patients_needed(tests: int) -> int:
    """The fewest patients with which one of so many Holm-corrected tests can be significant at all."""
    return int(np.floor(np.log2(tests / ALPHA))) + 2


def judge(differences: Sequence[Difference], higher_is_better: bool) -> list[tuple[float, Outcome]]:
    """The corrected p and the outcome of each comparison in one family.

    Better and worse need both a significant test and an interval that excludes zero on the same side.
    """

    def outcome(difference: Difference, p: float) -> Outcome:
        if difference.patients < patients_needed(len(differences)):
            return Outcome.TOO_FEW
        if p >= ALPHA:
            return Outcome.SAME
        if (difference.low > 0) - (difference.high < 0) != difference.rank_sign:
            return Outcome.INCONCLUSIVE
        return Outcome.BETTER if (difference.mean > 0) == higher_is_better else Outcome.WORSE

    corrected = holm([difference.p for difference in differences]).tolist()
    return [(p, outcome(difference, p)) for difference, p in zip(differences, corrected, strict=True)]


def rank_models(errors: Floats) -> Ranking:
    """Rank on every patient and measure, then average, as BraTS does.

    `errors` has shape (models, patients, measures), and lower is better.
    """
    ranks = stats.rankdata(np.round(errors, _DECIMALS), axis=0).mean(axis=2)
    resampled = np.round(ranks @ _resamples(ranks.shape[1]).T, _DECIMALS)
    won = resampled == resampled.min(axis=0)
    best = np.quantile(stats.rankdata(resampled, "min", axis=0), ALPHA / 2, axis=1, method="lower")
    worst = np.quantile(stats.rankdata(resampled, "max", axis=0), 1 - ALPHA / 2, axis=1, method="higher")
    return Ranking(ranks.mean(axis=1), (won / won.sum(axis=0)).mean(axis=1), best, worst)


def _differences(model: Floats, baseline: Floats) -> Floats:
    return np.round(model.mean(axis=0) - baseline.mean(axis=0), _DECIMALS)


@lru_cache(maxsize=2)
def _resamples(patients: int) -> Floats:
    """Each patient's share of each resample, so that all their means are one matrix product. Seeded."""
    return np.random.default_rng(0).multinomial(patients, [1 / patients] * patients, RESAMPLES) / patients


def _patient_reach(differences: Floats) -> Floats:
    """How far the interval reaches below and above the mean.

    The percentile bootstrap is far too narrow for few or skewed differences. The bootstrap-t is erratic for
    them, so each end is held between Student's and the most extreme difference.
    """
    count, centred = len(differences), differences - differences.mean()
    shifts, squares = np.stack([centred, centred**2]) @ _resamples(count).T
    variances = squares - shifts**2
    varied = variances > 1e-9 * squares  # a resample of equal values has no t statistic
    if not varied.any():
        return np.zeros(2)
    pivots = shifts[varied] / np.sqrt(variances[varied])
    student = stats.t.ppf(1 - ALPHA / 2, count - 1) / np.sqrt(count - 1)
    critical = np.maximum(np.quantile([pivots, -pivots], 1 - ALPHA / 2, axis=1), student)
    return np.minimum(critical * centred.std(), [-centred.min(), centred.max()])


def _seed_reach(*models: Floats) -> float:
    """Half of Welch's interval for the seeds' means. A model with one seed adds nothing."""
    means = [model.mean(axis=1) for model in models if len(model) > 1]
    variances = np.array([seeds.var(ddof=1) / len(seeds) for seeds in means])
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(seeds) - 1 for seeds in means])
    return float(stats.t.ppf(1 - ALPHA / 2, freedom) * np.sqrt(variances.sum()))
