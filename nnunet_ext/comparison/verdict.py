"""The answer in words: one statement for each trained model."""

import pandas as pd

from dataset_conversion.summary import counted
from nnunet_ext.comparison.lineup import Lineup, Model
from nnunet_ext.evaluation.statistics import Outcome, patients_needed
from nnunet_ext.reporting.findings import AVERAGE, METRICS, TRAINED, Statement, p_text


def statements(summary: pd.DataFrame, lineup: Lineup, tested: tuple[str, str]) -> list[Statement]:
    name, distance = tested
    metric = METRICS[name]
    rows = summary[(summary["metric"] == name) & (summary["kind"] == TRAINED)]
    tests = int(rows["p"].notna().sum())
    found = []
    for model in lineup.models:
        regions = rows[rows["model"] == model.name]
        overall = regions.iloc[-1]
        label = f"{'Average' if len(regions) > 1 else 'Mean'} {metric.label} {metric.text(overall['mean'])}"
        if model is lineup.baseline:
            each = ", ".join(f"{row.region} {metric.text(row.mean)}" for row in regions[:-1].itertuples())
            role = "the baseline" if tests else "the only model, so there is nothing to compare it with"
            found.append(Statement(model.name, role, f"{label} ({each})." if each else f"{label}."))
            continue
        mean, low, high = (metric.text(overall[column], "+") for column in ("difference", "low", "high"))
        if overall["outcome"] == Outcome.TOO_FEW.value:
            outcome, finding = Outcome.TOO_FEW, "too few patients to tell"
            evidence = (
                f"{label}, {mean} from the baseline on {counted(overall['patients'], 'patient')}. "
                f"Correcting for {counted(tests, 'test')} takes at least {patients_needed(tests)} patients."
            )
        else:
            outcome, finding = _finding(regions)
            interval = f"95% interval {low} to {high}; Holm p {p_text(overall['p_holm'])}"
            evidence = f"{label}, {mean} from the baseline ({interval})."
            evidence += _loss_in(summary, model, distance)
        found.append(Statement(model.name, finding + _budget_clause(model, lineup), evidence, outcome))
    return found


def _finding(regions: pd.DataFrame) -> tuple[Outcome, str]:
    where = {outcome: list(regions.loc[regions["outcome"] == outcome.value, "region"]) for outcome in Outcome}
    where = {outcome: names for outcome, names in where.items() if names}
    if list(where) == [Outcome.SAME]:
        return Outcome.SAME, "no detectable difference from the baseline"
    words = {Outcome.BETTER: "better than the baseline", Outcome.WORSE: "worse than the baseline"}
    finding = "; ".join(f"{words.get(key, key.value)} {_places(names)}" for key, names in where.items())
    decided = [outcome for outcome in words if outcome in where]
    return decided[0] if len(decided) == 1 else Outcome.INCONCLUSIVE, finding


def _loss_in(summary: pd.DataFrame, model: Model, name: str) -> str:
    """The verdict rests on one metric, but must not keep quiet about a loss in the other."""
    rows = summary[(summary["metric"] == name) & (summary["model"] == model.name)]
    worse = list(rows.loc[rows["outcome"] == Outcome.WORSE.value, "region"])
    return f" By {METRICS[name].label} it is worse {_places(worse)}." if worse else ""


def _places(regions: list[str]) -> str:
    named = ", ".join(region for region in regions if region != AVERAGE)
    return " and ".join([f"in {named}"] * bool(named) + ["on average"] * (AVERAGE in regions))


def _budget_clause(model: Model, lineup: Lineup) -> str:
    ours, theirs = model.budget(lineup.folds), lineup.baseline.budget(lineup.folds)
    return "" if ours == theirs else f" (on unequal budgets: {ours} against {theirs})"
