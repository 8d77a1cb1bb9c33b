"""The report's tables. The page, the Markdown and the LaTeX show the same ones."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from nnunet_ext.evaluation.statistics import Outcome
from nnunet_ext.reporting.findings import ENSEMBLE, ET_RULE, METRICS, TRAINED, Findings, Metric, p_text
from nnunet_ext.reporting.markup import Row, Table

_KINDS = {TRAINED: "", ET_RULE: "With the tiny-ET rule", ENSEMBLE: "Ensembles"}
_MARKS = {Outcome.BETTER.value: "▲ ", Outcome.WORSE.value: "▼ "}
_STYLES = {Outcome.BETTER.value: "better", Outcome.WORSE.value: "worse"}


def overview(findings: Findings) -> Table:
    metric, costs = METRICS[findings.tested[0]], findings.costs.set_index("model")
    groups: dict[str, list[Row]] = {heading: [] for heading in _KINDS.values()}
    for (model, kind), rows in findings.headline.groupby(["model", "kind"], sort=False):
        scores = [_MARKS.get(row.outcome, "") + _spread(row, metric) for row in rows.itertuples()]
        cost = costs.loc[model]
        spent = [
            _figure(cost["parameters"] / 1e6),
            _figure(cost["gflops_per_patch"]),
            _duration(cost["training_seconds"]),
            _figure(cost["seconds_per_case"]),
        ]
        groups[_KINDS[kind]].append(_row(findings, model, [*scores, *spent]))
    return Table(
        f"Accuracy and cost: {metric.label}",
        "Mean ± standard deviation over patients. ▲ better and ▼ worse than the baseline, after Holm's "
        "correction. Costs are those of one fold's network, and an ensemble's are its members' sum; GFLOPs "
        "are for one patch.",
        ["Model", *findings.regions, "Params (M)", "GFLOPs", "Training", "s/case"],
        {heading: rows for heading, rows in groups.items() if rows},
    )


def paired(findings: Findings, name: str, derived: bool) -> Table:
    """One metric against the baseline, for the trained models or for the rows derived from them."""
    metric, summary = METRICS[name], findings.summary
    wanted = ((summary["kind"] != TRAINED) == derived) | (summary["model"] == findings.baseline)

    def cells(row: Any) -> list[str]:
        described = [metric.text(value) for value in (row.mean, row.sd, row.median)]
        if row.model == findings.baseline:
            return [*described, "", "", ""]
        return [*described, _difference(row, metric), p_text(row.p_holm), row.outcome]

    return Table(
        f"{'Rule and ensembles' if derived else 'Paired with the baseline'}: {metric.label}",
        f"{'Higher' if metric.higher_is_better else 'Lower'} is better. The difference is model minus "
        "baseline, with its 95% bootstrap interval; p is Wilcoxon's, with Holm's correction over this table.",
        ["Model", "Mean", "SD", "Median", "Difference [95% CI]", "p (Holm)", "Outcome"],
        _by_region(findings, summary[wanted & (summary["metric"] == name)], cells),
    )


def ranking(findings: Findings) -> Table:
    rows = []
    for row in findings.ranking.itertuples():
        stability = ["n/a"] * 2 if pd.isna(row.first) else [f"{row.first:.0%}", _span(row.best, row.worst)]
        rows.append(_row(findings, row.model, [str(row.place), f"{row.mean_rank:.2f}", *stability]))
    measures = " and ".join(METRICS[name].label for name in findings.tested)
    return Table(
        "Ranking",
        f"Models are ranked for each patient and region by {measures}, and the ranks are averaged. The last "
        "two columns repeat that on resampled patients. A place is not a test of a difference.",
        ["Model", "Place", "Mean rank", "Ranked first", "95% of places"],
        {"": rows},
    )


def subgroups(findings: Findings) -> Table:
    metric, groups = METRICS[findings.tested[0]], {}
    for name, part in findings.subgroups.groupby("subgroup", sort=False):
        rows = []
        for model, regions in part.groupby("model", sort=False):
            last = regions.iloc[-1]
            difference = "" if model == findings.baseline else _difference(last, metric)
            cells = [str(last.patients), *map(metric.text, regions["mean"]), difference]
            rows.append(_row(findings, model, cells))
        groups[name] = rows
    return Table(
        f"By source and subgroup: {metric.label}",
        f"Means over patients, and the paired difference in {findings.regions[-1]}. These only describe: the "
        "intervals are not corrected for their number.",
        ["Model", "Patients", *findings.regions, "Difference [95% CI]"],
        groups,
    )


def training(findings: Findings) -> Table:
    costs = findings.costs[findings.costs["model"].isin(findings.trained)]
    rows = [
        _row(
            findings,
            row.model,
            [row.budget, _count(row.steps), row.patch, row.batch, row.device, _count(row.runs)],
        )
        for row in costs.itertuples()
    ]
    return Table(
        "How each model was trained",
        "Steps are the mean per fold. Times from different devices cannot be compared.",
        ["Model", "Budget", "Steps", "Patch", "Batch", "Device", "Seeds"],
        {"": rows},
    )


def other_measures(findings: Findings) -> Table:
    summary = findings.summary[findings.summary["kind"] == TRAINED]
    names = [name for name in summary["metric"].unique() if name not in findings.tested]
    means = summary.set_index(["model", "region", "metric"])["mean"]
    return Table(
        "Other measures",
        "Means over all patients, with the protocol's rule for an empty region.",
        ["Model", *(METRICS[name].label for name in names)],
        _by_region(
            findings,
            summary.drop_duplicates(["model", "region"]).assign(outcome=None),
            lambda row: [METRICS[name].text(means[row.model, row.region, name]) for name in names],
        ),
    )


def empty_masks(findings: Findings) -> Table:
    kinds, groups = ["both", "truth", "prediction"], {}
    for region, part in findings.scores.groupby("region", sort=False):
        groups[region] = [
            _row(findings, model, [str(len(rows)), *(str((rows["empty"] == kind).sum()) for kind in kinds)])
            for model, rows in part[part["kind"] != ENSEMBLE].groupby("model", sort=False)
        ]
    return Table(
        "Empty masks",
        "Predictions whose score comes from the protocol's rule for an empty region. Each seed counts.",
        ["Model", "Predictions", "Both empty", "Only the truth empty", "Only the prediction empty"],
        groups,
    )


def _by_region(
    findings: Findings, rows: pd.DataFrame, cells: Callable[[Any], list[str]]
) -> dict[str, list[Row]]:
    return {
        region: [
            _row(findings, row.model, cells(row), _STYLES.get(row.outcome, "")) for row in part.itertuples()
        ]
        for region, part in rows.groupby("region", sort=False)
    }


def _row(findings: Findings, model: str, cells: list[str], style: str = "") -> Row:
    if model == findings.baseline and len(findings.trained) > 1:
        return Row([f"{model} (baseline)", *cells], "baseline")
    return Row([model, *cells], style)


def _spread(row: Any, metric: Metric) -> str:
    return metric.text(row.mean) if pd.isna(row.sd) else f"{metric.text(row.mean)} ± {metric.text(row.sd)}"


def _difference(row: Any, metric: Metric) -> str:
    mean, low, high = (metric.text(value, "+") for value in (row.difference, row.low, row.high))
    return mean if pd.isna(row.low) else f"{mean} [{low}, {high}]"


def _span(first: float, last: float) -> str:
    return f"{first:g}" if first == last else f"{first:g} to {last:g}"


def _count(value: float) -> str:
    return "n/a" if pd.isna(value) else f"{value:,.0f}"


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else _count(value)


def _duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 5400 else ("min", 60) if seconds >= 90 else ("s", 1)
    return "n/a" if pd.isna(seconds) else f"{_figure(seconds / size)} {unit}"
