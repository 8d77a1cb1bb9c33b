"""A user's own table: a row for each case, with its patient and the paths of its files."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from dataset_conversion.cases import LABEL, SEQUENCE_BY_SPELLING, Choices, Identity, ImageFile
from dataset_conversion.sources.base import Claim
from dataset_conversion.tables import Row, read_table

FORMAT = "table"
_COLUMNS = {
    **SEQUENCE_BY_SPELLING,
    **dict.fromkeys(("case", "caseid"), "case"),
    **dict.fromkeys(("patient", "patientid", "subject", "subjectid"), "patient"),
    **dict.fromkeys(("label", "labels", "seg", "segmentation", "mask"), LABEL),
}
_SAFE_NAME = re.compile(r"\w([\w .+()-]*[\w)])?")
_MAX_NAME_BYTES = 120


def source_names(tables: Sequence[Path]) -> dict[Path, str]:
    """Each table's own name, after as much of its path as tells it from its namesakes."""
    names = {}
    for table in tables:
        shared = os.path.commonpath([other.parent for other in tables if other.stem == table.stem])
        names[table] = table.relative_to(shared).with_suffix("").as_posix()
    return names


def table_claims(table: Path, source: str, choices: Choices) -> tuple[list[Claim], dict[str, str]]:
    """What the rows say about files, and the faults of the rows that cannot be used."""
    listed = ", ".join(choices.sequences)
    needed = {"case", "patient", *choices.sequences}
    described = f"the columns case, patient, {listed} and label; --sequences chooses fewer."
    if choices.to_segment:
        needed, described = {"case"}, f"the column case, and one for each sequence: {listed}."
    rows = read_table(
        table,
        lambda heading: _COLUMNS.get(re.sub(r"(file)?(path|name)$|file$", "", heading)),
        lambda found: needed.issubset(found) and any(name in found for name in choices.sequences),
        described,
    )
    entries = cache(_entries)
    claims: list[Claim] = []
    faults: dict[str, str] = {}
    for row in rows:
        name, patient = (unicodedata.normalize("NFC", row.cells.get(key, "")) for key in ("case", "patient"))
        identity = Identity(name or f"{table.name} row {row.number}", patient or name, source, None)
        roles = [role for role in choices.roles if role in row.cells]
        paths = {role: _locate(table.parent, row.cells[role], entries) for role in roles}
        if problem := _problem(row, name, paths, needed):
            faults[identity.name] = f"{table}, row {row.number}: {problem}"
        else:
            claims += [Claim(identity, role, ImageFile(path), origin="table") for role, path in paths.items()]
    return claims, faults


def _problem(row: Row, name: str, paths: dict[str, Path], needed: set[str]) -> str | None:
    if empty := [column for column in ("case", "patient") if column in needed - row.cells.keys()]:
        return f"fill in the {' and the '.join(empty)}."
    if not _SAFE_NAME.fullmatch(name) or len(name.encode()) > _MAX_NAME_BYTES:
        return (
            f"the case {name[:60]!r} cannot be a file name. Start with a letter or digit, and use at most "
            f"{_MAX_NAME_BYTES} letters, digits, spaces and . _ + - ( )."
        )
    if name.endswith("_seg"):
        return f"nnU-Net takes a name that ends in _seg for a mask. Rename the case {name}."
    if not paths:
        return "fill in the paths of its files."
    if len(set(paths.values())) < len(paths):
        return "one file stands in two columns. Give each column its own file."
    return None


def _locate(folder: Path, written: str, entries: Callable[[Path], dict[str, list[Path]]]) -> Path:
    """The file that a path means, read as Windows would: with either slash and in any letter case."""
    path = Path(PureWindowsPath(written).as_posix())
    found = folder
    for part in path.parts:
        alike = entries(found).get(_folded(part), [])
        found = alike[0] if len(alike) == 1 else found / part
    return found


def _entries(folder: Path) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    for path in folder.glob("*"):
        entries.setdefault(_folded(path.name), []).append(path)
    return entries


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
