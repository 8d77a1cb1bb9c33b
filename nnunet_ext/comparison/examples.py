"""The best, the median and the worst case, drawn for every trained model."""

from collections.abc import Sequence

import pandas as pd

from nnunet_ext.comparison.dataset import Dataset
from nnunet_ext.comparison.predictions import Predictions
from nnunet_ext.reporting.findings import METRICS, TRAINED
from nnunet_ext.reporting.overlays import Gallery, Panel, draw_overlays, region_colours


def galleries(
    trained: Sequence[Predictions], scores: pd.DataFrame, metric: str, dataset: Dataset
) -> list[Gallery]:
    """Each model is shown by its first seed."""
    means = scores[scores["kind"] == TRAINED].groupby(["fold", "case", "model", "run"])[metric].mean()
    order = (
        means.groupby(["fold", "case", "model"]).mean().groupby(["fold", "case"]).mean().sort_values().index
    )
    titles = {order[len(order) // 2]: "Median", order[0]: "Worst", order[-1]: "Best"}
    channels = {
        name.lower(): int(number) for number, name in dataset.description.get("channel_names", {}).items()
    }

    drawn = []
    for (fold, name), title in sorted(titles.items(), key=lambda item: item[1]):
        in_fold = [predictions for predictions in trained if predictions.fold == fold]
        first_runs = {predictions.model: predictions.run for predictions in reversed(in_fold)}
        shown = [predictions for predictions in in_fold if predictions.run in first_runs.values()]
        case = next(case for case in shown[0].cases if case.name == name)
        masks = [predictions.folders[0] / (name + dataset.ending) for predictions in shown]
        truth, *pictures = draw_overlays(
            case.images[channels.get("flair", 0)], [case.truth, *masks], dataset.regions
        )
        panels = [Panel("Truth", case.source, truth)]
        for predictions, picture in zip(shown, pictures, strict=True):
            value = METRICS[metric].text(means[fold, name, predictions.model, predictions.run])
            panels.append(Panel(predictions.model, f"mean {METRICS[metric].label} {value}", picture))
        drawn.append(Gallery(title, name, panels, region_colours(dataset.regions)))
    return drawn
