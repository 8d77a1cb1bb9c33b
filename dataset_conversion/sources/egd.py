"""The Erasmus Glioma Database, from its downloader or exported from XNAT. Only folders carry the ID."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from dataset_conversion.cases import LABEL, Case, Identity, ImageFile
from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from dataset_conversion.listing import Scan
from dataset_conversion.sources.base import AUTOMATIC_DECLINED, Claim, Source
from dataset_conversion.tables import read_table

_TABLE_COLUMNS = {"subject": "case", "subjectid": "case", "id": "case", "observer": "observer"}


class Egd(Source):
    formats = ("egd",)
    id_pattern = r"(?:mr_)?egd-(?P<number>\d{4})"
    roles: ClassVar = {"t1": "T1", "t1gd": "T1ce", "t2": "T2", "flair": "FLAIR", "mask": LABEL}

    def identity(self, match: re.Match[str]) -> Identity:
        name = f"EGD-{match['number']}"
        return Identity(name, name, "EGD", "egd")

    def claims(self, scan: Scan) -> list[Claim]:
        role = self.roles.get(scan.stem.lower())
        identity = self._owner(scan.folder) if role else None
        if not role or not identity:
            return []
        claim = Claim(identity, role, ImageFile(scan.path))
        if role != LABEL:
            return [claim]
        origin = self._origins.get(identity.name, "unknown")
        declined = origin == "automatic" and not self.choices.automatic_labels
        return [replace(claim, origin=origin, declined=AUTOMATIC_DECLINED if declined else None)]

    def complete(self, case: Case) -> Case:
        if case.label_origin == "unknown" and not self.choices.automatic_labels:
            raise InputError(
                "Nothing says whether its mask is manual or automatic. Put its metadata.json or "
                "Segmentation_source.xlsx in the download, or take all masks with --automatic-labels."
            )
        if not self.choices.brain_mask:
            return case
        if not self._brain_mask:
            raise InputError(
                "There is no Brain_mask.nii.gz for --brain-mask. Give that file as one more SOURCE."
            )
        return replace(case, brain_mask=self._brain_mask)

    def _owner(self, folder: Path) -> Identity | None:
        return next(filter(None, map(self.identify, reversed(folder.parts))), None)

    @cached_property
    def _brain_mask(self) -> Path | None:
        finished = (scan for scan in self.listing.scans if not scan.unfinished)
        return next((scan.path for scan in finished if scan.stem.lower() == "brain_mask"), None)

    @cached_property
    def _origins(self) -> dict[str, str]:
        observers = []
        for path in self.listing.named(r"segmentation_source\.(xlsx|csv)"):
            rows = read_table(
                path, _TABLE_COLUMNS.get, {"case", "observer"}.issubset, "Subject and Observer."
            )
            observers += [
                (self.identify(row.cells.get("case", "")), row.cells.get("observer")) for row in rows
            ]
        for path in self.listing.named(r"metadata\.json"):
            if owner := self._owner(path.parent):
                observers.append((owner, _observer_in(path)))
        # Where two records disagree, "automatic" comes last and wins.
        kinds = {"expert": r"obs ?\d+|manual", "automatic": r"auto.*"}
        return {
            identity.name: origin
            for origin, pattern in kinds.items()
            for identity, observer in observers
            if identity and re.fullmatch(pattern, str(observer), re.IGNORECASE)
        }


def _observer_in(metadata: Path) -> str | None:
    try:
        return read_json(metadata)["Segmentation_source"]["Observer"]
    except InputError, KeyError, TypeError:
        return None  # `complete` reports it, along with the other faulty cases
