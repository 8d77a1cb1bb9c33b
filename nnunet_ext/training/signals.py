"""Requests to stop training."""

import signal
import time
from types import FrameType

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1")]
_ECHO_SECONDS = 1  # a launcher passes on the Ctrl-C that the terminal has also sent


class StopRequest:
    """Inside `with`, Ctrl-C, SIGTERM and Slurm's warning signal set `number` and end nothing."""

    def __init__(self) -> None:
        self.number = 0
        self._interrupted_at: float | None = None

    def __enter__(self) -> None:
        self._before = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.number = number
        if number != signal.SIGINT:
            return
        if self._interrupted_at is None:
            self._interrupted_at = time.monotonic()
        elif time.monotonic() - self._interrupted_at > _ECHO_SECONDS:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the checkpoint
