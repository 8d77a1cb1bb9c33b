"""The scoring rules of the BraTS challenges, and one case scored by them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataset_conversion.errors import InputError
from nnunet_ext.evaluation.lesions import LesionRule, Lesions, score_lesions
from nnunet_ext.evaluation.metrics import DEFAULT_TOLERANCE, Agreement, checked_grid, diagonal
from nnunet_ext.evaluation.voxels import box_around, select

Regions = Mapping[str, Sequence[int]]

_MOST_DILATIONS = 5
_TRACK_IN_NAME = re.compile(r"BRATS-([A-Z]{3})-")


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


_POST_TREATMENT = LesionRule(
    3,
    20,
    groups_predictions=True,
    special={"ET": (3, 10), "core": (5, 20), "cavity": (5, 20)},
    joined_by={"ET": ("core", "cavity"), "cavity": ("ET", "core")},
)
_PROTOCOLS = (
    Protocol("brats2021"),
    Protocol("brats2023", "GLI", 374.0, LesionRule(3, 50)),
    Protocol("brats2023", "SSA", 374.0, LesionRule(3, 50)),
    Protocol("brats2023", "PED", 374.0, LesionRule(3, 50)),
    Protocol("brats2023", "MEN", 374.0, LesionRule(1, 50)),
    Protocol("brats2023", "MET", 374.0, LesionRule(1, 2)),
    Protocol("brats2024", "GLI", 337.0, _POST_TREATMENT),
    Protocol("brats2024", "SSA", 374.0, LesionRule(3, 50, True, joined_by={"ET": ("core",)})),
    Protocol("brats2024", "PED", 374.0, LesionRule(5, 10, True)),
    Protocol("brats2024", "MET", 374.0, LesionRule(1, 2, True, joined_by={"ET": ("core",)})),
)


def protocol_named(name: str, track: str | None = None, cases: Iterable[str] = ()) -> Protocol:
    """A protocol by name, in any letter case.

    A lesion-wise one's track defaults to that in the names of `cases`, as in BraTS-MET-00001-000, or GLI.
    """
    tracks = {protocol.track: protocol for protocol in _PROTOCOLS if protocol.name == name.lower()}
    if not tracks:
        names = ", ".join(dict.fromkeys(protocol.name for protocol in _PROTOCOLS))
        raise InputError(f"Unknown protocol {name!r}. Choose one of: {names}.")
    if None in tracks:
        if track:
            raise InputError(f"{name} has no tracks. Leave out --track, or add --protocol brats2023.")
        return tracks[None]
    if not track:
        named = sorted({match[1] for case in cases if (match := _TRACK_IN_NAME.match(case.upper()))})
        if len(named) > 1:
            raise InputError(
                f"The cases are of the tracks {', '.join(named)}. Choose the rules with --track."
            )
        track = named[0] if named else "GLI"
    if track.upper() not in tracks:
        raise InputError(
            f"{name} has no track {track!r} here. Give --track one of: {', '.join(map(str, tracks))}."
        )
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
    box = box_around(truth, prediction, margin=_MOST_DILATIONS)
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
            row |= score_lesions(true_lesions, predicted_lesions, spacing, rule.limits(region)[1], penalty)
        rows.append(row)
    return rows


def _lesions(
    labels: np.ndarray, region: str, regions: Regions, rule: LesionRule, *, predicted: bool
) -> Lesions:
    def find(tissue: str) -> Lesions:
        mask, (dilation, size) = _tissue(labels, tissue, regions), rule.limits(tissue)
        if not predicted:
            return Lesions.find(mask, dilation)
        return Lesions.find(mask, dilation, size) if rule.groups_predictions else Lesions.find(mask, 0)

    lesions = find(region)
    for neighbour in rule.joined_by.get(region, ()):
        lesions = lesions.joined_by(find(neighbour))
    return lesions


def _tissue(labels: np.ndarray, name: str, regions: Regions) -> np.ndarray:
    """A region, or the non-enhancing core or the cavity as far as the regions imply them."""
    if name == "core" and name not in regions:
        return select(labels, set(regions.get("TC", ())) - set(regions.get("ET", ())))
    if name == "cavity" and name not in regions and "WT" in regions:
        return (labels != 0) & ~select(labels, regions["WT"])
    return select(labels, regions.get(name, ()))
