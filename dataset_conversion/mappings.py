"""The published tables that tell which IDs of different datasets are one patient."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dataset_conversion.cases import Identity
from dataset_conversion.errors import InputError
from dataset_conversion.sources import identify
from dataset_conversion.tables import Row, read_table

TCIA_TABLE = (
    "BraTS2021_MappingToTCIA.xlsx, from "
    "https://www.cancerimagingarchive.net/analysis-result/rsna-asnr-miccai-brats-2021/"
)
UCSF_TABLE = "UCSF-PDGM-metadata_v5.csv, from https://www.cancerimagingarchive.net/collection/ucsf-pdgm/"
EDITIONS_TABLE = "BraTS21-17_Mapping.csv, which came with BraTS 2021"
RENAMING_TABLE = "BraTS2023_2017_GLI_Mapping.xlsx, from the BraTS 2023 GLI files on https://www.synapse.org"

_COLUMNS = {
    r"brats(20)?21(id)?": "2021",
    r"brats2023(id)?": "2023",
    r"brats2020(id)?": "2020",
    r"brats2019(id)?": "2019",
    r"brats2018(id)?": "2018",
    r"id": "ucsf",
    r"patientid.*": "tcia",
    r"localid": "local",
    r"datacollection.*|cohortname.*": "collection",
}
_COLLECTIONS = ("ucsf-pdgm", "upenn-gbm")


@dataclass
class Mappings:
    tables: list[list[list[Identity]]] = field(default_factory=list)
    """For each table, the IDs in each of its rows, which are one patient."""
    additional: dict[Identity, str] = field(default_factory=dict)
    """BraTS cases that come from a collection's hospital, with no ID in that collection."""
    renamed: set[str] = field(default_factory=set)
    """The BraTS 2021 cases whose 2023 name is known."""

    @property
    def rows(self) -> list[list[Identity]]:
        return [row for table in self.tables for row in table]


def read_mappings(paths: Sequence[Path]) -> Mappings:
    mappings = Mappings()
    known = (TCIA_TABLE, UCSF_TABLE, EDITIONS_TABLE, RENAMING_TABLE)
    expected = "to be one of these, as published:" + "".join(f"\n  {table}" for table in known)
    for path in paths:
        mappings.tables.append([])
        for row in read_table(path, _column_for, _is_header, expected):
            _add_row(mappings, row, path)
    return mappings


def _column_for(heading: str) -> str | None:
    return next((column for pattern, column in _COLUMNS.items() if re.fullmatch(pattern, heading)), None)


def _is_header(columns: set[str]) -> bool:
    return "2021" in columns and (
        {"tcia", "collection"} <= columns or not columns.isdisjoint({"ucsf", "2018", "2019", "2020", "2023"})
    )


def _add_row(mappings: Mappings, row: Row, path: Path) -> None:
    cells = dict(row.cells)
    collection = cells.pop("collection", "").lower()
    identities = {}
    for column, text in cells.items():
        is_local = column in ("tcia", "local")
        identity = identify(_spelled_out(text, column, collection))
        if identity:
            identities[column] = identity
        elif (column == "tcia" and collection in _COLLECTIONS) or (not is_local and len(cells) > 1):
            raise InputError(
                f"{path}, row {row.number}: {text!r} is no known ID. Use the table as published."
            )
    mappings.tables[-1].append(list(identities.values()))
    if "2021" in identities:
        hospital = collection.removesuffix("_additional")
        if hospital in _COLLECTIONS and "tcia" not in identities:
            mappings.additional[identities["2021"]] = hospital.upper()
        if "2023" in identities:
            mappings.renamed.add(identities["2021"].name)


def _spelled_out(text: str, column: str, collection: str) -> str:
    """A full ID for a bare number, which a spreadsheet may have stripped of zeros or given decimals."""
    number = re.fullmatch(r"(\d{1,9})([.,]0+)?", text)
    if number and column == "2021":
        return f"BraTS2021_{int(number[1]):05d}"
    if number and collection == "ucsf-pdgm":
        return f"UCSF-PDGM-{int(number[1]):04d}"
    return text
