"""UPENN-GBM's skull-stripped structural images, with expert labels before automatic ones."""

import re
from dataclasses import replace
from typing import ClassVar

from dataset_conversion.cases import LABEL, Identity
from dataset_conversion.sources.base import AUTOMATIC_DECLINED, Claim, Source

_AUTOMATIC = "automated_approx_segm"


class UpennGbm(Source):
    formats = ("upenn-gbm",)
    id_pattern = r"upenn-gbm-(?P<number>\d{5})_(?P<scan>\d\d)"
    roles: ClassVar = {
        "t1": "T1",
        "t1gd": "T1ce",
        "t2": "T2",
        "flair": "FLAIR",
        "segm": LABEL,
        _AUTOMATIC: LABEL,
    }

    def identity(self, match: re.Match[str]) -> Identity:
        patient = f"UPENN-GBM-{match['number']}"
        return Identity(f"{patient}_{match['scan']}", patient, "UPENN-GBM", "brats2021")

    def refine(self, claim: Claim, token: str) -> Claim:
        if token != _AUTOMATIC:
            return claim
        declined = None if self.choices.automatic_labels else AUTOMATIC_DECLINED
        return replace(claim, origin="automatic", rank=-1, declined=declined)
