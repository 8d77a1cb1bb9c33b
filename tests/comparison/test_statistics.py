"""Against references, and by seeded simulation. A bound is the nominal rate less its sampling error."""

import numpy as np
import pytest
from scipy import stats

from nnunet_ext.evaluation import statistics
from nnunet_ext.evaluation.statistics import (
    Outcome,
    holm,
    judge,
    paired_difference,
    patients_needed,
    rank_models,
)

DECIDED = {Outcome.BETTER, Outcome.WORSE}


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 500)


def against_zero(differences):
    differences = np.atleast_2d(differences).astype(float)
    return paired_difference(differences, np.zeros((1, differences.shape[1])))


def covers(difference, truth):
    return difference.low <= truth <= difference.high


@pytest.mark.parametrize(
    ("patients", "draw", "truth"),
    [
        (6, lambda rng, n: rng.normal(0.02, 0.05, n), 0.02),
        (12, lambda rng, n: rng.normal(0.02, 0.05, n) * (rng.random(n) < 0.5), 0.01),  # ET absent in half
        (30, lambda rng, n: rng.normal(0, 0.03, n) - 0.5 * (rng.random(n) < 0.1), -0.05),  # a tenth fail
        (100, lambda rng, n: rng.exponential(0.05, n), 0.05),
    ],
)
def test_intervals_cover_without_being_wide(patients, draw, truth):
    rng = np.random.default_rng(1)
    coverage = np.mean([covers(against_zero(draw(rng, patients)), truth) for _ in range(400)])
    assert 0.925 <= coverage <= 0.99


def test_intervals_cover_the_variance_of_training_only_with_seeds():
    rng = np.random.default_rng(2)

    def coverage(seeds):
        def model():
            return rng.normal(0, 0.02, (seeds, 1)) + rng.normal(0, 0.03, (seeds, 60))

        return np.mean([covers(paired_difference(model(), model()), 0) for _ in range(200)])

    assert coverage(3) >= 0.92
    assert coverage(1) < 0.5


def test_equal_models_are_rarely_called_different_and_a_real_gain_is_found():
    rng = np.random.default_rng(3)

    def called_different(gain):
        difficulty = rng.beta(8, 2, 30)
        baseline, *models = difficulty + 0.03 * rng.standard_t(4, (5, 1, 30))
        family = [paired_difference(model + gain, baseline) for model in models]
        return any(outcome in DECIDED for _, outcome in judge(family, True))

    assert np.mean([called_different(0) for _ in range(300)]) <= 0.065
    assert np.mean([called_different(0.05) for _ in range(30)]) >= 0.9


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
