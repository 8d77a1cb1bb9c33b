"""Scans of no known source, whose names end with their sequence: t1.nii.gz, case7_T2_FLAIR.nii."""

import re

from dataset_conversion.cases import SEQUENCE_BY_SPELLING, Identity, ImageFile
from dataset_conversion.listing import Scan
from dataset_conversion.sources import identify
from dataset_conversion.sources.base import Claim
from dataset_conversion.tables import simplified

_BIDS_CONTRAST = re.compile(r"_ce-[a-z0-9]+_t1w$", re.IGNORECASE)
_BIDS_ACQUISITION = re.compile(r"_(acq|rec|run)-[a-z0-9]+", re.IGNORECASE)
_SEPARATORS = "_-. "


def plain_claims(scan: Scan) -> list[Claim]:
    """The case is what stands before the sequence, or else the folder."""
    stem = _BIDS_ACQUISITION.sub("", scan.stem) if scan.stem.startswith("sub-") else scan.stem
    stem = _BIDS_CONTRAST.sub("_t1ce", stem)
    # The longest ending first, so that T2_FLAIR is no FLAIR of the case T2.
    for start in (0, *(index + 1 for index, letter in enumerate(stem) if letter in _SEPARATORS)):
        if sequence := SEQUENCE_BY_SPELLING.get(simplified(stem[start:])):
            name = stem[:start].strip(_SEPARATORS) or scan.folder.name
            # The folder stands for the patient, so that namesakes in two folders are never mixed.
            identity = identify(name) or Identity(name, name, str(scan.folder), None)
            return [Claim(identity, sequence, ImageFile(scan.path))]
    return []


def without_numbers(name: str) -> str:
    """What the names of numbered patients have in common."""
    return re.sub(r"\d+", "#", name.casefold())
