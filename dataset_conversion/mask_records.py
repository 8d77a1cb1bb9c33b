"""The records that `segment` keeps in its output folder, by which a search knows masks from scans."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

RECORDS = ".records"


def read_mask_record(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}


def recorded_files(hidden: Iterable[Path]) -> set[Path]:
    """What `segment` wrote, by the records among these hidden folders."""
    return {
        folder.parent / name
        for folder in hidden
        if folder.name == RECORDS
        for record in folder.glob("*.json")
        for name in read_mask_record(record).get("files", ())
    }
