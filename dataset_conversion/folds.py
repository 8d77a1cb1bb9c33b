"""Held-out patients and cross-validation folds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dataset_conversion.errors import InputError

FOLD_COUNT = 5
NNUNET_SEED = 12345

Split = dict[str, list[str]]


@dataclass(frozen=True)
class Member:
    """A labelled case, with what folds are grouped and balanced by."""

    case: str
    patient: str
    source: str
    has_et: bool


def nnunet_folds(cases: Sequence[str]) -> list[Split]:
    """The split that nnU-Net draws for these names when it is given none."""
    if len(cases) < FOLD_COUNT:
        raise InputError(
            f"nnU-Net's own split needs {FOLD_COUNT} labelled cases, not {len(cases)}. Add cases."
        )
    shuffled = np.random.RandomState(NNUNET_SEED).permutation(sorted(cases))
    return _splits([fold.tolist() for fold in np.array_split(shuffled, FOLD_COUNT)])


def patient_folds(members: Sequence[Member], seed: int) -> list[Split]:
    """Five folds that keep each patient whole; fewer if there are fewer patients, and none for one."""
    patients = _by_stratum(members, seed)
    folds: list[list[str]] = [[] for _ in range(min(FOLD_COUNT, len(patients)))]
    counts: list[Counter[object]] = [Counter() for _ in folds]

    def crowding(fold: int, scans: list[Member]) -> tuple[int, ...]:
        count = counts[fold]
        alike = sum(count[scan.source, scan.has_et] for scan in scans)
        by_source, by_et = (
            sum(count[scan.source] for scan in scans),
            sum(count[scan.has_et] for scan in scans),
        )
        return bool(folds[fold]), alike, by_source, len(folds[fold]), by_et

    # Patients with many scans go first, so that those with one can even out the sizes.
    for scans in sorted(patients, key=len, reverse=True):
        _, fold = min((crowding(fold, scans), fold) for fold in range(len(folds)))
        for scan in scans:
            folds[fold].append(scan.case)
            counts[fold].update([scan.source, scan.has_et, (scan.source, scan.has_et)])
    return _splits(folds) if len(folds) > 1 else []


def held_out_cases(members: Sequence[Member], fraction: float, seed: int) -> set[str]:
    """All cases of a share of the patients, drawn evenly by source and by presence of ET."""
    patients = _by_stratum(members, seed)
    count = max(1, round(fraction * len(patients)))
    if count >= len(patients):
        raise InputError(
            f"--test-fraction {fraction} of {len(patients)} patients leaves none to train on. Lower it."
        )
    step = len(patients) / count
    return {scan.case for i in range(count) for scan in patients[int((i + 0.5) * step)]}


def _by_stratum(members: Sequence[Member], seed: int) -> list[list[Member]]:
    """Each patient's scans, with alike patients next to each other in a random order."""
    scans_of: dict[str, list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.case):
        scans_of[member.patient].append(member)
    patients = list(scans_of.values())
    shuffled = [patients[i] for i in np.random.RandomState(seed).permutation(len(patients))]
    return sorted(shuffled, key=lambda scans: sorted({(scan.source, scan.has_et) for scan in scans}))


def _splits(folds: list[list[str]]) -> list[Split]:
    everyone = {case for fold in folds for case in fold}
    return [{"train": sorted(everyone.difference(fold)), "val": sorted(fold)} for fold in folds]
