"""Scoring a folder of predictions against a folder of true masks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dataset_conversion.errors import InputError
from dataset_conversion.images import NIFTI_SUFFIX
from dataset_conversion.labels import LabelScheme
from dataset_conversion.parallel import attempt_all, available_cores
from nnunet_ext.evaluation.masks import read_pair
from nnunet_ext.evaluation.protocols import Protocol, score_case
from nnunet_ext.evaluation.schemes import choose_scheme

_MASK_ENDING = re.compile(r"(?<=.)[-_](seg|segm|tumor_segmentation|mask|pred)$", re.IGNORECASE)
_MEANS = ("dice", "hd95", "surface_dice", "lesion_dice", "lesion_hd95")
_MOST_THREADS = 8  # each can hold half a gigabyte
_MOST_FAULTS = 20


@dataclass(frozen=True)
class Evaluation:
    scores: pd.DataFrame
    """One row per case and region."""
    scheme: LabelScheme
    unscored: list[str]
    """The predictions that have no true mask."""

    def summary(self) -> pd.DataFrame:
        """By region: the means over all cases, and in how many the region is empty."""
        regions = self.scores.groupby("region", sort=False)
        summary = regions[[column for column in _MEANS if column in self.scores]].mean()
        for side in ("both", "truth", "prediction"):
            summary[f"empty_in_{side}"] = (self.scores["empty"] == side).groupby(self.scores["region"]).sum()
        return summary


def evaluate_folders(
    truth_dir: Path | str, prediction_dir: Path | str, protocol: Protocol, labels: str | None = None
) -> Evaluation:
    """Score every true mask. `labels` names the label scheme of both folders."""
    truth_dir, prediction_dir = Path(truth_dir), Path(prediction_dir)
    pairs, unscored = pair_files(truth_dir, prediction_dir)
    scheme = choose_scheme(
        truth_dir, prediction_dir, {case: paths[0] for case, paths in pairs.items()}, labels
    )

    def score(case: str) -> list[dict[str, Any]]:
        pair = read_pair(case, *pairs[case], scheme.tissues)
        rows = score_case(pair.truth, pair.prediction, pair.spacing, scheme.regions, protocol)
        return [{"case": case, **row, "protocol": protocol.name, "track": protocol.track} for row in rows]

    rows = [row for case in score_all(score, list(pairs)) for row in case]
    return Evaluation(pd.DataFrame(rows), scheme, unscored)


def score_all[Item, Result](score: Callable[[Item], Result], cases: Sequence[Item]) -> list[Result]:
    """Score the cases side by side. If any cannot be scored, one error tells of them all."""
    results = attempt_all(score, cases, "Scoring", min(available_cores(), _MOST_THREADS))
    if faults := [str(result) for result in results if isinstance(result, InputError)]:
        shown = list(dict.fromkeys(faults))[:_MOST_FAULTS]
        raise InputError("\n".join([f"{len(faults)} of the cases cannot be scored.", *shown]))
    return [result for result in results if not isinstance(result, InputError)]


def pair_files(truth_dir: Path, prediction_dir: Path) -> tuple[dict[str, tuple[Path, Path]], list[str]]:
    """The truth and the prediction of each case, and the names of the predictions that are left over."""
    truths, predictions = _masks_in(truth_dir), _masks_in(prediction_dir)
    if missing := [_case_of(path) for key, path in truths.items() if key not in predictions]:
        raise InputError(
            f"{prediction_dir} has no prediction for {len(missing)} of the {len(truths)} cases in "
            f"{truth_dir}: {listed(missing)}. Predict them, or give a folder with fewer true masks."
        )
    pairs = {_case_of(path): (path, predictions[key]) for key, path in truths.items()}
    return pairs, [_case_of(path) for key, path in predictions.items() if key not in truths]


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _masks_in(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds a .nii.gz or .nii mask per case.")
    masks: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or not NIFTI_SUFFIX.search(path.name):
            continue
        first = masks.setdefault(_case_of(path).casefold(), path)
        if first != path:
            raise InputError(f"Case {_case_of(path)} has two masks, {first} and {path}. Move one away.")
    if not masks:
        raise InputError(f"{folder} holds no .nii.gz or .nii file. Give the folder that the masks lie in.")
    return masks


def _case_of(path: Path) -> str:
    return _MASK_ENDING.sub("", NIFTI_SUFFIX.sub("", path.name))
