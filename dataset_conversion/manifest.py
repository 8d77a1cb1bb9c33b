"""What a dataset records about its cases, beside nnU-Net's own files."""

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
    path = dataset_dir / CASES
    if not path.is_file():
        raise InputError(f"{dataset_dir} has no {CASES}. Make the dataset with `nnunet-ext convert`.")
    try:
        cases = pd.read_csv(path, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Convert the dataset again.") from None
    if missing := [column for column in ("case", "patient", "source", "split") if column not in cases]:
        raise InputError(f"{path} lacks the column {', '.join(missing)}. Convert the dataset again.")
    return cases.map(unguard)
