"""A job's log, which every attempt appends to: how far the last one is, and why it failed."""

import re
import signal
from pathlib import Path

_START = "=== Running: "
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+.*", re.MULTILINE)
_STAGE = re.compile(r"\b(Epoch \d+|predicting \S+)\s*$", re.MULTILINE)
_SHOWN_LINES = 12


def note_start(log: Path, command: str) -> None:
    _append(log, f"\n{_START}{command}")


def note_end(log: Path, status: int) -> None:
    meaning = {
        -9: "killed, which usually means that memory ran out",
        -signal.SIGTERM: "told to stop",
        128 + signal.SIGTERM: "told to stop",
    }.get(status)
    _append(log, f"=== Exit status {status}" + (f": {meaning}" if meaning else ""))


def stage(log: Path) -> str:
    """The epoch or the validation case that nnU-Net last announced."""
    stages = _STAGE.findall(_last_attempt(log, 2**16))
    return stages[-1] if stages else "running"


def failure(log: Path) -> str:
    """The end of the log, after its first traceback: what follows a dead worker hides the cause."""
    text = _last_attempt(log, 2**22)
    shown = _tail(text)
    first = _TRACEBACK.search(text)
    if first and first[0].splitlines()[-1] not in shown:
        shown = f"{_tail(first[0])}\n[...]\n{shown}"
    return f"{shown}\nThe whole log: {log}" if shown else ""


def _tail(text: str) -> str:
    return "\n".join(line[:500] for line in text.strip().splitlines()[-_SHOWN_LINES:])


def _last_attempt(log: Path, most_bytes: int) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - most_bytes, 0))
        return file.read().decode(errors="replace").rpartition(_START)[2]


def _append(log: Path, line: str) -> None:
    with log.open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(line, file=file)
