"""One attempt at a job: a child process with a log, and a lock so that no two work on the same job."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from dataset_conversion.locks import lock
from dataset_conversion.parallel import available_cores
from nnunet_ext.experiments.jobs import Job
from nnunet_ext.programs.logs import note_end, note_start

STOP_SECONDS = 90  # for a trainer to finish its step and save
_EXPORT_WORKERS = 8  # nnU-Net's
_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


class Attempt:
    def __init__(self, job: Job, device: str, environment: Mapping[str, str]) -> None:
        self.job = job
        job.log.parent.mkdir(parents=True, exist_ok=True)
        refusal = f"Another `nnunet-ext run` is working on it. See {job.log}."
        self._lock = lock(Path(f"{job.log}.lock"), refusal)
        self._closed = False
        for path in job.cut_short():
            path.unlink()
        command = job.command(device)
        note_start(job.log, shlex.join(command))
        # Each worker takes seconds to import torch, so more of them than cores only delay validation.
        workers = {"nnUNet_def_n_proc": str(min(_EXPORT_WORKERS, available_cores()))}
        with job.log.open("ab") as log:
            # In a session of its own, Ctrl-C does not reach a trainer before it can save.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**workers, **os.environ, "PYTHONUNBUFFERED": "1", **environment, **job.environment},
                start_new_session=True,
                preexec_fn=_stop_with_parent(),
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        """End the process and any workers that it left behind, and free the job."""
        if self._closed:
            return
        self._process.kill()
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        note_end(self.job.log, self._process.wait())
        self._lock.close()
        self._closed = True


def _stop_with_parent() -> Callable[[], object] | None:
    """Has Linux send a job SIGTERM if `run` is killed outright, so that the next `run` finds it free."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def stop(attempts: Iterable[Attempt]) -> None:
    """Let the trainers save a checkpoint, then end them. An interrupt cuts the wait short."""
    attempts = list(attempts)
    deadline = time.monotonic() + STOP_SECONDS
    try:
        for attempt in attempts:
            attempt.ask_to_stop()
        while any(attempt.is_running() for attempt in attempts) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        for attempt in attempts:
            attempt.close()
