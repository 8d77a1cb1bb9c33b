"""Requests to stop training."""

import signal
from types import FrameType

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1")]


class StopRequest:
    """Inside `with`, Ctrl-C, SIGTERM and Slurm's warning signal set `number` and end nothing."""

    def __init__(self) -> None:
        self.number = 0

    def __enter__(self) -> None:
        self._before = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.number == signal.SIGINT:  # a second Ctrl-C does not wait for the checkpoint
            raise KeyboardInterrupt
        self.number = number
