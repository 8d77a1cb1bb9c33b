"""What a dataset records about its cases, beside nnU-Net's own files."""

import json
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from dataset_conversion.errors import InputError
from dataset_conversion.tables import unguard

CASES = "cases.csv"
LEFT_OUT = "left_out.csv"
HEADERS = "source_headers.json"


def read_cases(dataset_dir: Path) -> pd.DataFrame:
    """The rows of cases.csv, with every cell a plain string.

    The columns are `case`, `patient`, `source`, `split` (train, test or unlabelled), the source's path for
    each sequence and for `label`, `label_origin` and `label_scheme` (the source's).
    """
    path = _existing(dataset_dir / CASES)
    try:
        cases = pd.read_csv(path, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Convert the dataset again.") from None
    if missing := [column for column in ("case", "patient", "source", "split") if column not in cases]:
        raise InputError(f"{path} lacks the column {', '.join(missing)}. Convert the dataset again.")
    return cases.map(unguard)


def read_json(path: Path, remedy: str = "Convert the dataset again.") -> Mapping:
    """The contents of one of a dataset's JSON files."""
    try:
        return json.loads(_existing(path).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}. Make the dataset with `nnunet-ext convert`.")
    return path
