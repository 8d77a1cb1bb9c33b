"""A fold's `run.json`: what it was trained on, with what, and for how long."""

from pathlib import Path
from typing import Any

from dataset_conversion.json_files import read_json
from nnunet_ext.files import write_json

_NAME = "run.json"


def read_record(fold: Path) -> dict[str, Any]:
    path = fold / _NAME
    return read_json(path, "Restore it, or remove it.") if path.exists() else {}


def add_to_record(fold: Path, facts: dict[str, Any]) -> None:
    write_json(fold / _NAME, read_record(fold) | facts)


def with_earlier(earlier: str | None, now: str) -> str:
    """A run that goes on elsewhere has used both devices, and its minutes are not those of either."""
    return " and ".join(sorted({*(earlier or now).split(" and "), now}))
