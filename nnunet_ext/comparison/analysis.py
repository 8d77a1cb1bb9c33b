"""From scores per case to the statistics of the report."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nnunet_ext.evaluation.statistics import MIN_PATIENTS, Difference, judge, paired_difference, rank_models
from nnunet_ext.reporting.findings import AVERAGE, METRICS, TRAINED

_PAIRED_COLUMNS = ["difference", "low", "high", "p", "p_holm", "outcome"]


def per_patient(scores: pd.DataFrame) -> pd.DataFrame:
    """A row per model, run, region and patient. A patient's scans are not independent, so are averaged."""
    metrics = [metric for metric in METRICS if metric in scores]
    if scores["region"].nunique() > 1:
        keys = ["model", "kind", "run", "patient", "case"]
        average = scores.groupby(keys, sort=False)[metrics].mean().reset_index()
        scores = pd.concat([scores, average.assign(region=AVERAGE)])
    keys = ["model", "kind", "run", "region", "patient"]
    return scores.groupby(keys, sort=False)[metrics].mean().reset_index()


def summarise(patients: pd.DataFrame, baseline: str, tested: Sequence[str]) -> pd.DataFrame:
    """A row per metric, model and region; for `tested` metrics with the difference from the baseline.

    Holm's families are per metric, with trained models apart from the rows derived from them: saving
    probabilities, which adds ensembles, must not change the verdict on a network.
    """
    groups = dict(iter(patients.groupby(["model", "kind", "region"], sort=False)))
    rows = []
    for metric in (metric for metric in METRICS if metric in patients):
        families: dict[bool, list[tuple[dict, Difference]]] = {}
        for (model, kind, region), group in groups.items():
            row = {
                "metric": metric,
                "model": model,
                "kind": kind,
                "region": region,
                **_describe(group, metric),
            }
            rows.append(row)
            if metric in tested and model != baseline:
                difference = _difference(group, groups[baseline, TRAINED, region], metric)
                families.setdefault(kind == TRAINED, []).append((row, difference))
        for family in families.values():
            judged = judge([difference for _, difference in family], METRICS[metric].higher_is_better)
            for (row, difference), (p, outcome) in zip(family, judged, strict=True):
                row.update(_interval(difference), p=difference.p, p_holm=p, outcome=outcome.value)
    return pd.DataFrame(rows, columns=[*rows[0], *_PAIRED_COLUMNS])


def subgroups(scores: pd.DataFrame, baseline: str, metric: str) -> pd.DataFrame:
    """A row per subgroup, trained model and region: each source, and the cases that did not leak."""
    scores = scores[scores["kind"] == TRAINED]
    parts = dict(iter(scores.groupby("source"))) if scores["source"].nunique() > 1 else {}
    if scores["leaked"].nunique() > 1:
        parts["Without leaked cases"] = scores[~scores["leaked"]]
    rows = []
    for name, part in parts.items():
        groups = dict(iter(per_patient(part).groupby(["model", "region"], sort=False)))
        for (model, region), group in groups.items():
            row = {"subgroup": name, "model": model, "region": region, **_describe(group, metric)}
            if model != baseline:
                row |= _interval(_difference(group, groups[baseline, region], metric))
            rows.append(row)
    columns = ["subgroup", "model", "region", "patients", "mean", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


def ranking(patients: pd.DataFrame, tested: Sequence[str]) -> pd.DataFrame:
    """A row per trained model, best first. Too few patients leave the stability NaN."""
    trained = patients[(patients["kind"] == TRAINED) & (patients["region"] != AVERAGE)]
    errors = {}
    for model, group in trained.groupby("model", sort=False):
        means = group.groupby(["patient", "region"])[list(tested)].mean()
        signed = means * [-1 if METRICS[metric].higher_is_better else 1 for metric in tested]
        errors[model] = signed.to_numpy().reshape(trained["patient"].nunique(), -1)
    frame = pd.DataFrame({"model": list(errors), **vars(rank_models(np.stack(list(errors.values()))))})
    if trained["patient"].nunique() < MIN_PATIENTS:
        frame[["first", "best", "worst"]] = np.nan
    frame["place"] = frame["mean_rank"].round(9).rank(method="min").astype(int)
    return frame.sort_values("place", kind="stable")


def _describe(group: pd.DataFrame, metric: str) -> dict[str, float]:
    values = group.groupby("patient")[metric].mean()
    described = {"mean": values.mean(), "sd": values.std(), "median": values.median()}
    return {"patients": len(values), "seeds": group["run"].nunique(), **described}


def _difference(model: pd.DataFrame, baseline: pd.DataFrame, metric: str) -> Difference:
    ours, theirs = (side.pivot(index="run", columns="patient", values=metric) for side in (model, baseline))
    return paired_difference(ours[theirs.columns].to_numpy(), theirs.to_numpy())


def _interval(difference: Difference) -> dict[str, float]:
    return {"difference": difference.mean, "low": difference.low, "high": difference.high}
