"""All that a report says, before it is laid out."""

from dataclasses import dataclass

import pandas as pd

from nnunet_ext.evaluation.statistics import Outcome
from nnunet_ext.reporting.overlays import Gallery

AVERAGE = "Average"  # the mean over regions, reported like one more region
TRAINED, ENSEMBLE, ET_RULE = "trained", "ensemble", "ET rule"  # the kinds of row


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool
    decimals: int

    def text(self, value: float, sign: str = "") -> str:
        return "n/a" if pd.isna(value) else f"{value:{sign}.{self.decimals}f}"


METRICS = {
    "lesion_dice": Metric("lesion-wise Dice", True, 3),
    "lesion_hd95": Metric("lesion-wise HD95 (mm)", False, 1),
    "dice": Metric("Dice", True, 3),
    "hd95": Metric("HD95 (mm)", False, 1),
    "jaccard": Metric("Jaccard", True, 3),
    "surface_dice": Metric("surface Dice", True, 3),
    "hd": Metric("Hausdorff (mm)", False, 1),
    "sensitivity": Metric("sensitivity", True, 3),
    "precision": Metric("precision", True, 3),
}


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclass(frozen=True)
class Statement:
    """One line of the verdict."""

    subject: str
    finding: str
    evidence: str
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.finding}. {self.evidence}"


@dataclass(frozen=True)
class Findings:
    """The frames are described where they are made, in `nnunet_ext.comparison`."""

    dataset: str
    scope: str
    synthetic: bool
    baseline: str
    tested: tuple[str, str]  # the overlap that the verdict rests on, and its distance
    statements: list[Statement]
    cautions: list[str]
    methods: list[str]
    scores: pd.DataFrame
    patients: pd.DataFrame
    summary: pd.DataFrame
    subgroups: pd.DataFrame
    ranking: pd.DataFrame
    costs: pd.DataFrame
    curves: pd.DataFrame
    galleries: list[Gallery]

    @property
    def headline(self) -> pd.DataFrame:
        """The summary of the verdict's metric."""
        return self.summary[self.summary["metric"] == self.tested[0]]

    @property
    def regions(self) -> list[str]:
        """Ends with the one that stands for them all: the average, or the only region."""
        return list(self.summary["region"].unique())

    @property
    def trained(self) -> list[str]:
        return list(self.summary.loc[self.summary["kind"] == TRAINED, "model"].unique())

    @property
    def verdict(self) -> list[str]:
        synthetic = [SYNTHETIC] if self.synthetic else []
        return [*synthetic, self.scope, *map(str, self.statements), *self.cautions]


SYNTHETIC = "Synthetic data: these scores show that the pipeline works, and say nothing about real patients."
