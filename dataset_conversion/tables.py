"""Tables in, as people and spreadsheets save them; tables out, with text that stays text in a spreadsheet."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import charset_normalizer
import pandas as pd
lazy import openpyxl

from dataset_conversion.atomic import replacing
from dataset_conversion.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_TABLE_BYTES = 64 * 2**20
"""The largest table, measured after unpacking for a workbook."""

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save, in order of preference
_MAX_CELLS = 10_000_000
_HEADER_SEARCH_ROWS = 50
_GUARDED = re.compile(r"\s*[=+\-@]|['\t\r]")


@dataclass(frozen=True)
class Row:
    number: int
    cells: dict[str, str]
    """By column. A cell that is empty or says N/A is left out."""


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run as a formula gets a leading '."""
    guarded = frame.rename(columns=_guard)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            guarded.isetitem(position, frame.iloc[:, position].astype(object).map(_guard))
    with replacing(path) as file:
        file.write(guarded.to_csv(index=False).encode(errors="backslashreplace"))


def unguard(text: str) -> str:
    """A cell as it was before `write_csv`."""
    return text[1:] if text.startswith("'") and _GUARDED.match(text[1:]) else text


def _guard(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _GUARDED.match(value) else value


def simplified(name: str) -> str:
    """A name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_table(
    path: Path,
    column_for: Callable[[str], str | None],
    is_header: Callable[[set[str]], bool],
    expected: str,
) -> list[Row]:
    """The rows under the header of a CSV file, or of each sheet of a workbook that has such a header.

    Args:
        column_for: the column that a `simplified` heading stands for, or None for one to ignore.
        is_header: whether these columns make a row the header. Titles above it are passed over.
        expected: what the header should hold, for the error if no row does.
    """
    rows: list[Row] = []
    is_workbook = path.suffix.lower() == ".xlsx"
    try:
        _check_size(path, path.stat().st_size)
        for sheet in _sheets(path) if is_workbook else _delimited(path):
            rows += _rows_under_header(path, sheet, column_for, is_header)
            if rows and not is_workbook:
                break
    except InputError:
        raise
    except (csv.Error, zipfile.BadZipFile, zlib.error, ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged or no table ({error}). Save it again as CSV or XLSX.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror or error}). Give a CSV or XLSX file."
        ) from None
    if not rows:
        raise InputError(f"{path} has no rows under a known header. It needs {expected}")
    return rows


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over {MAX_TABLE_BYTES >> 20} MB, the limit for a table. Is it the right file?"
        )


def _delimited(path: Path) -> Iterator[Iterable[Sequence[object]]]:
    """The file split at each separator in turn: the right one is the one that yields a header."""
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=10)
    text = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default="")
    for separator in ",;\t|":
        yield csv.reader(io.StringIO(str(text), newline=""), delimiter=separator, skipinitialspace=True)


def _sheets(path: Path) -> Iterator[Iterable[Sequence[object]]]:
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            yield sheet.iter_rows(values_only=True)


def _rows_under_header(
    path: Path,
    sheet: Iterable[Sequence[object]],
    column_for: Callable[[str], str | None],
    is_header: Callable[[set[str]], bool],
) -> Iterator[Row]:
    header: dict[int, str] = {}
    titles = cells_seen = 0
    for number, cells in enumerate(sheet, start=1):
        cells_seen += len(cells) + 1
        if cells_seen > _MAX_CELLS:
            raise InputError(f"{path} has over {_MAX_CELLS:,} cells, the limit for a table. Trim it.")
        if not any(cell not in (None, "") for cell in cells):
            continue
        if header:
            texts = {column: _text(cells[i]) for i, column in header.items() if i < len(cells)}
            filled = {column: text for column, text in texts.items() if text}
            repeats_header = all(column_for(simplified(text)) == column for column, text in filled.items())
            if not repeats_header:
                yield Row(number, filled)
            continue
        found = {i: column for i, cell in enumerate(cells) if (column := column_for(simplified(_text(cell))))}
        if is_header(set(found.values())):
            header = found
            twice = [str(cells[i]) for i, column in found.items() if list(found.values()).count(column) > 1]
            if twice:
                raise InputError(f"{path}: the columns {', '.join(twice)} mean the same. Keep one of each.")
        elif (titles := titles + 1) > _HEADER_SEARCH_ROWS:
            return


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = "" if cell is None else unguard(str(cell).replace("\0", "").strip())
    return "" if text.casefold() in {"n/a", "#n/a", "na", "nan", "null", "none", "-"} else text
