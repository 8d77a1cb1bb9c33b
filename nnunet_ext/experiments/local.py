"""Running jobs on this machine: one on each free GPU, or one at a time on the CPU."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dataset_conversion.errors import InputError
from nnunet_ext.devices import gpu_count
from nnunet_ext.experiments.board import Board
from nnunet_ext.experiments.jobs import Job, Training
from nnunet_ext.experiments.process import Attempt, stop

_FREE_SHARE = 0.75  # of a GPU's memory; a display takes less than the rest
_POLL_SECONDS = 0.2
# Asking takes memory on the GPU until the process ends, so a short-lived one asks.
_PROBE = "import sys, torch; print(list(torch.cuda.mem_get_info(int(sys.argv[1]))))"


class ThisMachine:
    def __init__(self) -> None:
        self._gpus = visible_gpus()
        self.device = "cuda" if self._gpus else "cpu"

    def run(self, jobs: Sequence[Job], board: Board) -> None:
        waiting = deque(jobs)
        gpus = self._free_gpus() if any(isinstance(job, Training) for job in jobs) else []
        idle: deque[str | None] = deque(gpus) if gpus else deque([None])
        running: dict[Attempt, str | None] = {}
        with _ending_as_interrupt():
            try:
                while waiting or running:
                    while waiting and idle:
                        if attempt := self._start(waiting.popleft(), idle[0], board):
                            running[attempt] = idle.popleft()
                    time.sleep(_POLL_SECONDS)
                    for attempt in list(running):
                        if attempt.is_running():
                            board.update(attempt.job)
                            continue
                        attempt.close()
                        idle.append(running.pop(attempt))
                        board.end(attempt.job)
            except KeyboardInterrupt:
                board.say("Stopping once the trainers have saved. The same command resumes.")
                raise
            finally:
                stop(running)

    def _start(self, job: Job, gpu: str | None, board: Board) -> Attempt | None:
        if job.is_done():  # by another run, in the meantime
            board.end(job)
            return None
        try:
            attempt = Attempt(job, self.device, {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        except InputError as error:
            board.end(job, str(error))
            return None
        board.start(job, "on the CPU" if gpu is None else f"on GPU {gpu}")
        return attempt

    def _free_gpus(self) -> list[str]:
        """Those that no other program fills or, if there is none, the emptiest."""
        if len(self._gpus) < 2:
            return self._gpus
        shares = {gpu: free_share(index) for index, gpu in enumerate(self._gpus)}
        return [gpu for gpu in shares if shares[gpu] >= _FREE_SHARE] or [max(shares, key=shares.__getitem__)]


def visible_gpus() -> list[str]:
    """Each usable GPU, as CUDA_VISIBLE_DEVICES names it."""
    count, named = gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else list(map(str, range(count)))


def free_share(index: int) -> float:
    """How much of a visible GPU's memory is free; none, if it refuses another process."""
    probe = subprocess.run([sys.executable, "-c", _PROBE, str(index)], capture_output=True, check=False)
    free, total = (0, 1) if probe.returncode else json.loads(probe.stdout.splitlines()[-1])
    return free / total


@contextmanager
def _ending_as_interrupt() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl-C, so that no trainer is left running unwatched."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in signal.Signals if is_main and number.name in ("SIGTERM", "SIGHUP")]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup stays
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
