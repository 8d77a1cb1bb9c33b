"""Task 1 of the Medical Segmentation Decathlon, which keeps a case's four sequences in one 4D file."""

import re
from functools import cached_property
from pathlib import Path

from dataset_conversion.cases import LABEL, SEQUENCE_BY_SPELLING, SEQUENCES, Identity, ImageFile
from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from dataset_conversion.listing import Scan
from dataset_conversion.sources.base import Claim, Source
from dataset_conversion.tables import simplified

_PUBLISHED_ORDER = ("FLAIR", "T1", "T1ce", "T2")


class Msd(Source):
    formats = ("msd",)
    id_pattern = r"brats_(?P<number>\d{3})"

    def identity(self, match: re.Match[str]) -> Identity:
        name = f"BRATS_{match['number']}"
        return Identity(name, name, "MSD", "msd")

    def claims(self, scan: Scan) -> list[Claim]:
        identity, folder = self.identify(scan.stem), scan.folder.name.lower()
        if identity and folder in ("labelstr", "labelsts"):
            return [Claim(identity, LABEL, ImageFile(scan.path))]
        if identity and folder in ("imagestr", "imagests"):
            description = self._descriptions.get(scan.folder.parent)
            order = _frame_order(description) if description else _PUBLISHED_ORDER
            return [
                Claim(identity, name, ImageFile(scan.path, i, len(order))) for i, name in enumerate(order)
            ]
        return []

    @cached_property
    def _descriptions(self) -> dict[Path, Path]:
        return {path.parent: path for path in self.listing.named(r"dataset\.json")}


def _frame_order(description: Path) -> tuple[str, ...]:
    content = read_json(description, "Download it again.")
    named = content.get("modality") if isinstance(content, dict) else None
    if not isinstance(named, dict):
        return _PUBLISHED_ORDER
    order = tuple(SEQUENCE_BY_SPELLING.get(simplified(str(named.get(str(i)))), "") for i in range(len(named)))
    if sorted(order) != sorted(SEQUENCES):
        raise InputError(
            f"{description} lists the sequences {named}. Task01 has {', '.join(_PUBLISHED_ORDER)}."
        )
    return order
