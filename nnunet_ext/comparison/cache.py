"""Results that stay valid for as long as what they were made from stays the same."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_ext import __version__
from nnunet_ext.files import write_bytes


def fingerprint(files: Iterable[Path], settings: object = None) -> str:
    """Changes when a file is written or replaced, even by a copy that keeps its size and date."""
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in map(os.stat, files)]
    return hashlib.sha256(repr((__version__, states, settings)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    """JSON values by name. A new value takes the place of a stale one, so the file does not keep growing."""

    folder: Path
    _entries: dict[str, list[Any]]

    def get(self, name: str, inputs: str) -> Any | None:
        """The value, if it was made from inputs with this fingerprint."""
        made_from, value = self._entries.get(name, (None, None))
        return value if made_from == inputs else None

    def put(self, name: str, inputs: str, value: Any) -> None:
        self._entries[name] = [inputs, value]


@contextmanager
def open_cache(folder: Path) -> Iterator[Cache]:
    """The cache in `folder`. It is saved after an error or Ctrl-C too, so finished work is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "cache.json"
    try:
        entries = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        entries = {}
    try:
        yield Cache(folder, entries)
    finally:
        write_bytes(path, json.dumps(entries).encode())
