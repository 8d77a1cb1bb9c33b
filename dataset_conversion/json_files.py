"""Reading a JSON file that a user may have moved or damaged."""

import json
from pathlib import Path
from typing import Any

from dataset_conversion.errors import InputError


def read_json(path: Path, remedy: str = "Restore it, or make it again.") -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {remedy}") from None
