"""UCSF-PDGM, in every release."""

import re
from dataclasses import replace
from typing import ClassVar

from dataset_conversion.cases import LABEL, Identity
from dataset_conversion.sources.base import Claim, Source

_PLAIN = {"t1": "T1", "t1c": "T1ce", "t1gad": "T1ce", "t2": "T2", "flair": "FLAIR"}

# Before version 3, and in the BraTS mapping table, six follow-up exams have numbers of their own.
_PATIENT_OF_FOLLOW_UP = {138: 429, 175: 396, 181: 409, 278: 431, 289: 391, 315: 433}


class UcsfPdgm(Source):
    formats = ("ucsf-pdgm",)
    id_pattern = r"ucsf-pdgm-(?P<number>\d{3,4})(?:_fu(?P<days>\d+)d)?"
    roles: ClassVar = {
        **_PLAIN,
        **{f"{token}_bias": sequence for token, sequence in _PLAIN.items()},
        "tumor_segmentation": LABEL,
    }

    def identity(self, match: re.Match[str]) -> Identity:
        number = int(match["number"])
        name = f"UCSF-PDGM-{number:04d}" + (f"_FU{match['days']}d" if match["days"] else "")
        patient = f"UCSF-PDGM-{_PATIENT_OF_FOLLOW_UP.get(number, number):04d}"
        return Identity(name, patient, "UCSF-PDGM", "brats2021")

    def identify_folder(self, name: str) -> Identity | None:
        return self.identify(name.lower().removesuffix("_nifti"))

    def refine(self, claim: Claim, token: str) -> Claim:
        corrected = token.endswith("_bias")
        if claim.role == LABEL or corrected == self.choices.bias_corrected:
            return claim
        if corrected:
            return replace(claim, declined="bias-corrected; --bias-corrected uses these")
        return replace(claim, declined="not bias-corrected, as --bias-corrected asks")
