"""How often the intervals of `compare` hold the true difference, and how often equal models are told apart.

Run as `python -m benchmarks.intervals`. All data is simulated, and seeded.
"""

from collections.abc import Callable

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table

from nnunet_ext.evaluation.statistics import Outcome, interval, judge, paired_difference

TRIALS = 2000
PATIENTS = (6, 12, 30, 100)

Trial = Callable[[np.random.Generator, int], bool]


def covered(draw: Callable[[np.random.Generator, int], np.ndarray], truth: float) -> Trial:
    """Whether the interval of drawn differences, of shape (seeds, patients) or (patients,), holds `truth`."""

    def trial(rng: np.random.Generator, patients: int) -> bool:
        low, high = interval(np.atleast_2d(draw(rng, patients)), np.zeros((1, patients)))
        return low <= truth <= high

    return trial


def training_varies(seeds: int) -> Trial:
    return covered(lambda rng, n: rng.normal(0, 0.01, (seeds, 1)) + rng.normal(0, 0.03, (seeds, n)), 0)


def equal_models_told_apart(rng: np.random.Generator, patients: int) -> bool:
    baseline, *models = rng.beta(8, 2, patients) + 0.03 * rng.standard_t(4, (4, 1, patients))
    family = [paired_difference(model, baseline) for model in models]
    return any(outcome in (Outcome.BETTER, Outcome.WORSE) for _, outcome in judge(family, True))


SCENARIOS = {
    "Covered: normal differences": covered(lambda rng, n: rng.normal(0.02, 0.05, n), 0.02),
    "Covered: skewed differences": covered(lambda rng, n: rng.exponential(0.05, n), 0.05),
    "Covered: half are exactly 0": covered(
        lambda rng, n: rng.normal(0.02, 0.05, n) * (rng.random(n) < 0.5), 0.01
    ),
    "Covered: a tenth fail badly": covered(
        lambda rng, n: rng.normal(0, 0.03, n) - 0.5 * (rng.random(n) < 0.1), -0.05
    ),
    "Covered: training varies, 1 seed": training_varies(1),
    "Covered: training varies, 3 seeds": training_varies(3),
    "Any of 3 equal models called different": equal_models_told_apart,
}


def rate(trial: Trial, patients: int, trials: int) -> float:
    rng = np.random.default_rng(patients)
    return float(np.mean([trial(rng, patients) for _ in range(trials)]))


def main() -> None:
    table = Table(f"{TRIALS} trials each", *(f"{count} patients" for count in PATIENTS))
    for name, trial in track(SCENARIOS.items(), "Simulating", transient=True):
        table.add_row(name, *(f"{rate(trial, count, TRIALS):.1%}" for count in PATIENTS))
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
