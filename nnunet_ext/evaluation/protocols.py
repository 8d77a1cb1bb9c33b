"""The scoring rules of the BraTS challenges, and one case scored by them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataset_conversion.errors import InputError
from nnunet_ext.evaluation.lesions import NEIGHBOUR_DILATION, LesionRule, Lesions, score_lesions
from nnunet_ext.evaluation.metrics import DEFAULT_TOLERANCE, Agreement, checked_grid, diagonal
from nnunet_ext.evaluation.voxels import box_around, select

Regions = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Protocol:
    """One challenge's rules. Those that score lesions also weight HD95 by surface area."""

    name: str
    track: str | None = None
    penalty: float | None = None  # the distance if one mask is empty; None is the image's diagonal
    lesions: LesionRule | None = None
    tolerance: float = DEFAULT_TOLERANCE  # of surface Dice, in millimetres

    @property
    def convention(self) -> str:
        """The rules in a few sentences, to print beside any mean."""
        name = f"{self.name}, track {self.track}" if self.track else self.name
        kind = "weighted by area, in the worse direction" if self.lesions else "over both directions pooled"
        penalty = "the image's diagonal" if self.penalty is None else f"{self.penalty:g} mm"
        return (
            f"Protocol {name}. HD95 is in mm, {kind}. Surface Dice allows {self.tolerance:g} mm. "
            "A region that is empty in both masks scores Dice 1 and HD95 0; "
            f"empty in one, Dice 0 and {penalty}."
        )


_PROTOCOLS = (
    Protocol("brats2021"),
    Protocol("brats2023", "GLI", 374.0, LesionRule(3, 50, 50)),
    Protocol("brats2023", "SSA", 374.0, LesionRule(3, 50, 50)),
    Protocol("brats2023", "PED", 374.0, LesionRule(3, 50, 50)),
    Protocol("brats2023", "MEN", 374.0, LesionRule(1, 50, 50)),
    Protocol("brats2023", "MET", 374.0, LesionRule(1, 2, 2)),
    Protocol("brats2024", "GLI", 337.0, LesionRule(3, 20, 10, post_treatment=True)),
)


def protocol_named(name: str, track: str | None = None) -> Protocol:
    """A protocol by name, in any letter case. The track of a lesion-wise one defaults to GLI."""
    tracks = {protocol.track: protocol for protocol in _PROTOCOLS if protocol.name == name.lower()}
    if not tracks:
        names = ", ".join(dict.fromkeys(protocol.name for protocol in _PROTOCOLS))
        raise InputError(f"Unknown protocol {name!r}. Choose one of: {names}.")
    if track is None:
        return next(iter(tracks.values()))
    if None in tracks:
        raise InputError(f"{name} has no tracks. Leave out --track, or add --protocol brats2023.")
    if track.upper() not in tracks:
        raise InputError(f"{name} has no track {track!r} here. Choose one of: {', '.join(map(str, tracks))}.")
    return tracks[track.upper()]


def score_case(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], regions: Regions, protocol: Protocol
) -> list[dict[str, Any]]:
    """One row of scores for each region of two label maps.

    `spacing` is in millimetres, in the order of the arrays' axes. `regions` gives the label values of each
    region, as `LabelScheme.regions` does. A row has `region`, `dice`, `jaccard`, `hd95`, `hd`,
    `surface_dice`, `sensitivity`, `precision`, `truth_ml`, `prediction_ml` and `empty` (none, truth,
    prediction or both). Lesion-wise protocols add `lesion_dice`, `lesion_hd95` and three counts of lesions.
    """
    spacing = checked_grid(truth, prediction, spacing)
    penalty = protocol.penalty or diagonal(truth.shape, spacing)
    voxel_ml = float(np.prod(spacing)) / 1000
    rule = protocol.lesions
    box = box_around(truth, prediction, margin=NEIGHBOUR_DILATION)
    truth, prediction = truth[box], prediction[box]

    rows = []
    for region, values in regions.items():
        pair = Agreement(select(truth, values), select(prediction, values), spacing)
        row = {
            "region": region,
            "dice": pair.dice,
            "jaccard": pair.jaccard,
            "hd95": pair.hausdorff(95, by_area=bool(rule), penalty=penalty),
            "hd": pair.hausdorff(100, by_area=bool(rule), penalty=penalty),
            "surface_dice": pair.surface_dice(protocol.tolerance),
            "sensitivity": pair.sensitivity,
            "precision": pair.precision,
            "truth_ml": pair.true_voxels * voxel_ml,
            "prediction_ml": pair.predicted_voxels * voxel_ml,
            "empty": pair.empty,
        }
        if rule:
            true_lesions = _lesions(truth, region, regions, rule, predicted=False)
            predicted_lesions = _lesions(prediction, region, regions, rule, predicted=True)
            ignored_size = rule.ignored_enhancing_size if region == "ET" else rule.ignored_size
            row |= score_lesions(true_lesions, predicted_lesions, spacing, ignored_size, penalty)
        rows.append(row)
    return rows


def _lesions(
    labels: np.ndarray, region: str, regions: Regions, rule: LesionRule, *, predicted: bool
) -> Lesions:
    mask = select(labels, regions[region])
    if not rule.post_treatment:
        return Lesions.find(mask, 0 if predicted else rule.dilation)
    if region != "ET":
        return Lesions.find(mask, rule.dilation, predicted * rule.ignored_size)
    lesions = Lesions.find(mask, rule.dilation, predicted * rule.ignored_enhancing_size)
    core = select(labels, regions.get("TC", ())) & ~mask
    cavity = (labels != 0) & ~select(labels, regions["WT"]) if "WT" in regions else np.zeros_like(mask)
    for tissue in (core, cavity):
        lesions = lesions.joined_by(Lesions.find(tissue, NEIGHBOUR_DILATION, predicted * rule.ignored_size))
    return lesions
