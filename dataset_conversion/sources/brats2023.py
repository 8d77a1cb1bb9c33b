"""BraTS 2023 and 2024, in the tracks GLI, MEN, MET, PED and SSA."""

import re
from dataclasses import replace
from typing import ClassVar

from dataset_conversion.cases import LABEL, Identity
from dataset_conversion.sources.base import Claim, Source

_FIRST_TIMEPOINT_OF_2024 = 100
_PED_SCHEMES = {"brats2023": "brats2023", "brats2024": "brats2024-ped"}
_MEN_FIX = re.compile(r"MEN-TRAIN-FIX(?:-V(\d+))?", re.IGNORECASE)


class Brats2023(Source):
    formats = ("brats2023", "brats2024")
    id_pattern = r"brats-(?P<track>gli|men|met|ped|ssa)-(?P<number>\d{5})-(?P<timepoint>\d{3})"
    roles: ClassVar = {"t1n": "T1", "t1c": "T1ce", "t2w": "T2", "t2f": "FLAIR", "seg": LABEL}

    def identity(self, match: re.Match[str]) -> Identity:
        track = match["track"].upper()
        patient = f"BraTS-{track}-{match['number']}"
        name = f"{patient}-{match['timepoint']}"
        if track == "PED":  # both years use the same IDs, and different labels
            return Identity(name, patient, "BraTS-PED", _PED_SCHEMES.get(self.choices.format or ""))
        year = 2024 if track == "GLI" and int(match["timepoint"]) >= _FIRST_TIMEPOINT_OF_2024 else 2023
        return Identity(name, patient, f"BraTS{year}-{track}", f"brats{year}")

    def refine(self, claim: Claim, token: str) -> Claim:
        versions = [int(version or 0) for version in _MEN_FIX.findall(str(claim.file.path))]
        return replace(claim, rank=1 + versions[-1]) if versions else claim
