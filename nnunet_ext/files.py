"""Writing bytes or JSON whole, or not at all."""

import json
from pathlib import Path
from typing import Any

from dataset_conversion.atomic import replacing


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=4).encode())
