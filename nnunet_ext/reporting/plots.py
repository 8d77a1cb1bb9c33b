"""The report's figures, as SVG. A model has the same colour in all of them."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nnunet_ext.evaluation.statistics import Outcome
from nnunet_ext.reporting.findings import METRICS, TRAINED, Findings

_WIDTH = 10.0
_INK = "#39424e"
# Okabe and Ito's colours, which survive colour blindness, then Tol's muted ones.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255")
_MARKERS = "osD^v"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bd",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "text.parse_math": False,  # a $ in a name is a $
    "svg.hashsalt": "nnunet-ext",  # the same findings give the same file
}


def svg(plot: Callable[[Findings], Figure], findings: Findings) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        plot(findings).savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return buffer.getvalue()


def differences(findings: Findings) -> Figure:
    """Each model's mean difference from the baseline, with its interval."""
    models, regions = findings.trained[1:], _regions(findings)
    figure = _figure(1.1 + 0.3 * len(models))
    axes = figure.subplots(1, len(regions), sharex=True, sharey=True, squeeze=False)[0]
    rows = findings.headline[findings.headline["kind"] == TRAINED].set_index(["model", "region"])
    for panel, region in zip(axes, regions, strict=True):
        panel.axvline(0, color=_INK, linewidth=0.8)
        for position, model in enumerate(models):
            row, look = rows.loc[model, region], _look(findings, model)
            decided = row["outcome"] in (Outcome.BETTER.value, Outcome.WORSE.value)
            panel.plot([row["low"], row["high"]], [position] * 2, color=look["color"], linewidth=2)
            panel.plot(
                row["difference"], position, markerfacecolor=look["color"] if decided else "white", **look
            )
        panel.set(title=region, yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.4, -0.6))
        panel.locator_params(axis="x", nbins=4)
    figure.supxlabel(f"{METRICS[findings.tested[0]].label}, model minus baseline", fontsize=9)
    return figure


def paired_patients(findings: Findings) -> Figure:
    """Each patient's score under a model against that under the baseline."""
    name, models, regions = findings.tested[0], findings.trained[1:], _regions(findings)
    scores = findings.patients.groupby(["model", "region", "patient"])[name].mean()
    figure = _figure(0.5 + 2.4 * len(models))
    for strip, model in zip(figure.subfigures(len(models), squeeze=False)[:, 0], models, strict=True):
        strip.suptitle(model, x=0.01, ha="left", fontsize=10, fontweight="bold")
        axes = strip.subplots(1, len(regions), sharey=True, squeeze=False)[0]
        for panel, region in zip(axes, regions, strict=True):
            theirs, ours = scores[findings.baseline, region], scores[model, region]
            panel.axline((0, 0), slope=1, color="#aab2bd", linewidth=0.8)
            many = len(ours) > 200
            panel.plot(
                theirs,
                ours,
                markersize=2 if many else 4,
                alpha=0.7,
                rasterized=many,
                **_look(findings, model),
            )
            panel.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xlabel=f"baseline, {region}", aspect="equal")
        axes[0].set_ylabel(METRICS[name].label)
    return figure


def learning_curves(findings: Findings) -> Figure:
    figure = _figure(3.6)
    axes = figure.subplots(1, 2)
    for (model, _, _), curve in findings.curves.groupby(["model", "run", "fold"], sort=False):
        look = _look(findings, model) | {"linestyle": "-", "markersize": 3 if len(curve) < 30 else 0}
        for panel, column in zip(axes, ("pseudo_dice", "loss"), strict=True):
            smooth = curve[column].rolling(max(1, len(curve) // 50), min_periods=1).mean()
            panel.plot(curve["minutes"], smooth, linewidth=1.2, alpha=0.85, **look)
    for panel, title in zip(axes, ("Pseudo-Dice on validation patches", "Training loss"), strict=True):
        panel.set(title=title, xlabel="minutes of training", xlim=(0, None))
    _legend(figure, findings)
    return figure


def accuracy_against_cost(findings: Findings) -> Figure:
    costs = {
        "parameters (millions)": findings.costs["parameters"] / 1e6,
        "GFLOPs per patch": findings.costs["gflops_per_patch"],
        "minutes of training": findings.costs["training_seconds"] / 60,
        "seconds per case": findings.costs["seconds_per_case"],
    }
    region = findings.regions[-1]
    means = findings.headline.set_index(["model", "region"])["mean"]
    figure = _figure(3.1)
    axes = figure.subplots(1, len(costs), sharey=True)
    for panel, (label, values) in zip(axes, costs.items(), strict=True):
        spent = dict(zip(findings.costs["model"], values, strict=True))
        for model in findings.trained:
            panel.plot(spent[model], means[model, region], markersize=7, **_look(findings, model))
        largest = np.nan_to_num([spent[model] for model in findings.trained]).max()
        panel.set(xlabel=label, xlim=(0, 1.12 * largest or 1))
        panel.margins(y=0.15)
        panel.locator_params(axis="x", nbins=4)
    axes[0].set_ylabel(f"{METRICS[findings.tested[0]].label}, {region}")
    _legend(figure, findings)
    return figure


def _regions(findings: Findings) -> list[str]:
    """All that fit side by side, or else only their average."""
    return findings.regions if len(findings.regions) <= 6 else findings.regions[-1:]


def _figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def _look(findings: Findings, model: str) -> dict:
    index = findings.trained.index(model)
    colour = _COLOURS[(index - 1) % len(_COLOURS)] if index else _INK
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)], "linestyle": ""}


def _legend(figure: Figure, findings: Findings) -> None:
    handles = [Line2D([], [], **_look(findings, model)) for model in findings.trained]
    columns = max(1, 130 // (8 + max(map(len, findings.trained))))
    figure.legend(handles, findings.trained, loc="outside lower center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(handles) // columns))
