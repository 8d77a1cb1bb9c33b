"""Scans of no known source, whose names end with their sequence: t1.nii.gz, case7_T2_FLAIR.nii."""

import re
from pathlib import Path

from dataset_conversion.cases import SEQUENCE_BY_SPELLING, Identity, ImageFile
from dataset_conversion.listing import Scan
from dataset_conversion.sources import identify
from dataset_conversion.sources.base import Claim
from dataset_conversion.tables import simplified

_BIDS_ACQUISITION = re.compile(r"_(?:acq|ce|rec|run)-[a-z0-9]+", re.IGNORECASE)
_WITH_CONTRAST = re.compile(r"_ce-|gad|gd|contrast|(-|t1w?|rage)ce(_|$)|-ce(t1|mpr)|post(_|$)", re.IGNORECASE)
_WITHOUT_CONTRAST = re.compile(
    r"_ce-(no|pre|native|false)|(pre|non?|without|wo)(gad|gd|contrast)", re.IGNORECASE
)
_FORMAT_FOLDERS = ("nifti", "nii", "anat")
_SEPARATORS = "_-. "


def plain_claims(scan: Scan) -> list[Claim]:
    """The case is what stands before the sequence, or else the folder."""
    stem = _without_bids_details(scan.stem)
    # The longest ending first, so that T2_FLAIR is no FLAIR of the case T2.
    for start in (0, *(index + 1 for index, letter in enumerate(stem) if letter in _SEPARATORS)):
        if sequence := SEQUENCE_BY_SPELLING.get(simplified(stem[start:])):
            name = stem[:start].strip(_SEPARATORS) or patient_folder(scan.folder).name
            # The folder stands for the patient, so that namesakes in two folders are never mixed.
            identity = identify(name) or Identity(name, name, str(scan.folder), None)
            return [Claim(identity, sequence, ImageFile(scan.path))]
    return []


def patient_folder(folder: Path) -> Path:
    """The scans in ann/nifti are Ann's."""
    return folder.parent if folder.name.casefold() in _FORMAT_FOLDERS and folder.parent.name else folder


def _without_bids_details(stem: str) -> str:
    """BIDS marks contrast with `ce`, but many datasets do with `acq`."""
    details = "".join(_BIDS_ACQUISITION.findall(stem))
    if not (stem.startswith("sub-") or "_ce-" in details.casefold()):
        return stem
    enhanced = _WITH_CONTRAST.search(details) and not _WITHOUT_CONTRAST.search(details)
    stem = _BIDS_ACQUISITION.sub("", stem)
    return re.sub(r"(?i)_t1w?$", "_t1ce", stem) if enhanced else stem


def without_numbers(name: str) -> str:
    """What the names of numbered patients have in common."""
    return re.sub(r"\d+", "#", name.casefold())
