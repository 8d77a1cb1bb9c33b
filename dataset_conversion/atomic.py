"""Writing a file so that a kill, a power cut or a full disk leaves either the old one or the new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path, *, keep: tuple[Path, Path] | None = None) -> Iterator[IO[bytes]]:
    """An open file that takes the place of `path` once it is whole and on the disk.

    Args:
        keep: A file that is renamed just before, if it exists, and its new name.
    """
    draft = _draft_of(path)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep and keep[0].exists():
            keep[0].replace(keep[1])
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _draft_of(path: Path) -> Path:
    """Folds write their shared files at once, from machines and containers whose process IDs repeat."""
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
