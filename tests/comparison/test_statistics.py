"""Against references, and by seeded simulation. A bound is the nominal rate less its sampling error."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.intervals import SCENARIOS, rate
from nnunet_ext.evaluation.statistics import (
    ENOUGH_PATIENTS,
    Outcome,
    holm,
    judge,
    paired_difference,
    patients_needed,
    rank_models,
)


def against_zero(differences):
    differences = np.atleast_2d(differences).astype(float)
    return paired_difference(differences, np.zeros((1, differences.shape[1])))


def sampling_error(trials):
    """Three standard errors of a simulated rate whose true value is 5% or 95%."""
    return 3 * np.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize(
    ("scenario", "patients", "most"),
    [
        ("Covered: normal differences", 12, 0.98),
        ("Covered: skewed differences", ENOUGH_PATIENTS, 0.98),
        ("Covered: half are exactly 0", ENOUGH_PATIENTS, 0.98),
        ("Covered: a tenth fail badly", ENOUGH_PATIENTS, 0.98),
        ("Covered: training varies, 3 seeds", 100, 1),
    ],
)
def test_the_intervals_cover_where_that_is_claimed(scenario, patients, most):
    assert 0.95 - sampling_error(2000) <= rate(SCENARIOS[scenario], patients, trials=2000) <= most


def test_one_seed_leaves_out_the_variance_of_training_as_the_page_says():
    assert rate(SCENARIOS["Covered: training varies, 1 seed"], 100, trials=500) <= 0.6


def test_equal_models_are_not_called_different():
    assert rate(SCENARIOS["Any of 3 equal models called different"], 30, trials=500) <= 0.07


def test_a_real_gain_is_found():
    rng = np.random.default_rng(3)
    outcomes = [judge([against_zero(rng.normal(0.05, 0.05, 30))] * 4, True)[0][1] for _ in range(50)]
    assert outcomes.count(Outcome.BETTER) >= 45


def test_one_large_win_does_not_undo_many_small_ones():
    difference = against_zero([*np.linspace(0.07, 0.11, 11), 0.9])
    assert difference.low >= 0.069 and difference.high <= 0.901


def test_the_same_scores_show_no_difference():
    scores = np.random.default_rng(4).random((1, 40))
    difference = paired_difference(scores + 1e-13, scores)
    assert (difference.low, difference.high) == (0, 0)
    assert judge([difference], True) == [(1, Outcome.SAME)]


@pytest.mark.parametrize("patients", [9, 80])
def test_p_is_wilcoxons(patients):
    differences = np.random.default_rng(5).normal(0.3, 1, patients)
    assert against_zero(differences).p == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6, 0.005]) == pytest.approx([0.09, 0.04, 0.09, 0.6, 0.025])


@pytest.mark.parametrize("tests", [1, 4, 12, 40])
def test_too_few_is_said_exactly_when_no_result_could_be_significant(tests):
    needed = patients_needed(tests)
    fewer, enough = (judge([against_zero(10 + np.arange(n))] * tests, True)[0] for n in (needed - 1, needed))
    assert fewer[0] >= 0.05 and fewer[1] is Outcome.TOO_FEW
    assert enough[1] is Outcome.BETTER


def test_a_larger_distance_is_worse():
    assert judge([against_zero(10 + np.arange(10))], False)[0][1] is Outcome.WORSE


def test_small_wins_with_a_few_disasters_are_inconclusive():
    assert (
        judge([against_zero([*np.linspace(0.005, 0.01, 37), -0.8, -0.7, -0.9])], True)[0][1]
        is Outcome.INCONCLUSIVE
    )


def test_ranking_and_its_stability():
    errors = np.random.default_rng(6).random((3, 40, 2))
    errors[1] = errors[0][::-1]
    errors[2] += 1
    ranking = rank_models(errors)
    assert ranking.mean_rank == pytest.approx([1.5, 1.5, 3])
    assert ranking.first == pytest.approx([0.5, 0.5, 0], abs=0.07)
    assert (list(ranking.best), list(ranking.worst)) == ([1, 1, 3], [2, 2, 3])
