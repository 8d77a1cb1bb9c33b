"""Running jobs on a Slurm cluster through submitit, with a requeue when the time limit nears."""

import getpass
import hashlib
import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import submitit

from dataset_conversion.errors import InputError
from nnunet_ext.experiments.board import Board
from nnunet_ext.experiments.jobs import Job
from nnunet_ext.experiments.process import STOP_SECONDS, Attempt, stop
from nnunet_ext.programs import logs

POLL_SECONDS = 20.0
_WARNING_SECONDS = STOP_SECONDS + 30
_LEAST_MINUTES = 5  # Slurm may send the warning a minute early
_MOST_REQUEUES = 100
_PATIENCE_SECONDS = 600  # for a controller that does not answer
_RESERVED = {
    "array",
    "cpus_per_gpu",
    "error",
    "job_name",
    "no_requeue",
    "nodes",
    "ntasks",
    "ntasks_per_node",
    "output",
    "signal",
}
_GPU_OPTIONS = ("gpus_per_node", "gpus", "gpus_per_task", "gres")


class Cluster:
    """`options` are sbatch's long options without the dashes, such as `{"partition": "gpu"}`."""

    def __init__(self, options: Mapping[str, object]) -> None:
        given = {key.lower().replace("-", "_"): str(value) for key, value in options.items()}
        for key, value in given.items():
            if key in _RESERVED:
                raise InputError(f"--slurm {key} is set by nnunet-ext itself. Leave it out.")
            if not re.fullmatch(r"[a-z][a-z_]+", key) or not value or not value.isprintable():
                raise InputError(
                    f"--slurm takes sbatch's long options, as in partition=gpu, not {key}={value!r}."
                )
        self.minutes = _minutes(given.pop("time", "24:00:00"))
        self.options = {"cpus_per_task": "12"} | given
        if not any(key.startswith("mem") for key in given):
            self.options["mem"] = "48G"
        if not any(key in given for key in _GPU_OPTIONS):
            self.options["gpus_per_node"] = "1"
        declined = [key for key in _GPU_OPTIONS if given.get(key) == "0"]
        self.options = {key: value for key, value in self.options.items() if key not in declined}
        self.device = "cpu" if declined else "cuda"

    def run(self, jobs: Sequence[Job], board: Board) -> None:
        """Submit the jobs that are not in the queue yet, and wait until all have left it."""
        if submitit.SlurmExecutor.affinity() <= 0:
            raise InputError(
                "Slurm's srun is not on the PATH. Run this on a login node, or leave out --slurm."
            )
        queue = _queue(patience=0)
        waiting = {}
        try:
            for job in jobs:
                waiting[job] = queue[_name(job)][0] if _name(job) in queue else self._submit(job)
                board.start(job, f"as Slurm job {waiting[job]}")
            while waiting:
                queue = _queue(_PATIENCE_SECONDS)
                for job in list(waiting):
                    if _name(job) not in queue:
                        board.end(job, _failure(job, waiting.pop(job)))
                    else:
                        state = queue[_name(job)][1]
                        board.update(job, None if state == "RUNNING" else state.lower())
                time.sleep(POLL_SECONDS if waiting else 0)
        finally:
            if waiting:
                numbers = " ".join(waiting.values())
                board.say(
                    f"The jobs go on, and the same command joins them again. To end them: scancel {numbers}"
                )

    def _submit(self, job: Job) -> str:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        logs.note_start(job.log, "sbatch")  # so that no earlier attempt's error is blamed
        executor = submitit.SlurmExecutor(_folder(job), max_num_timeout=_MOST_REQUEUES)
        executor.update_parameters(
            job_name=_name(job),
            time=self.minutes,
            ntasks_per_node=1,
            signal_delay_s=_WARNING_SECONDS,
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={self.options['cpus_per_task']}"],  # Slurm 22.05 does not pass it on
            additional_parameters={"requeue": True, **self.options},
        )
        try:
            return executor.submit(_Task(job, self.device)).job_id
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused {job.name}: {str(error).strip()}\nChange the --slurm options."
            ) from None


class _Task:
    """What runs on the node. Each start reads from the files where the job stands."""

    def __init__(self, job: Job, device: str) -> None:
        self._job, self._device = job, device
        self._attempts: list[Attempt] = []

    def __call__(self) -> None:
        if self._job.is_done():
            return
        # nnU-Net sizes its pool of workers by the node's cores, not by the job's.
        workers = os.environ.get("nnUNet_n_proc_DA") or os.environ.get("SLURM_CPUS_PER_TASK", "1")
        # Some clusters send the warning to every process. The trainer inherits ignoring it, or would die.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        try:
            self._attempts.append(attempt := Attempt(self._job, self._device, {"nnUNet_n_proc_DA": workers}))
        finally:
            signal.signal(signal.SIGUSR2, handler)
        while attempt.is_running():
            time.sleep(1)
        attempt.close()
        if not self._job.is_done():
            raise SystemExit(1)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Called by submitit on Slurm's warning, before it requeues the job."""
        stop(self._attempts)
        return submitit.helpers.DelayedSubmission(_Task(self._job, self._device))


def _name(job: Job) -> str:
    """The same in every run, and for no other job, so that the queue shows what is already submitted."""
    return f"{job.log.stem}-{hashlib.sha256(bytes(job.log.resolve())).hexdigest()[:8]}"


def _folder(job: Job) -> Path:
    return job.log.parent / "slurm"


def _failure(job: Job, number: str) -> str:
    own_log = submitit.core.utils.JobPaths(_folder(job), number, 0).stdout
    return (
        f"{logs.failure(job.log)}\nFrom Slurm:\n{logs.failure(own_log) or 'nothing: the job never started'}"
    )


def _queue(patience: float) -> dict[str, tuple[str, str]]:
    """The number and state of each of the user's jobs, by name. Unlike sacct, squeue needs no accounting."""
    deadline = time.monotonic() + patience
    command = ["squeue", "--all", "--noheader", f"--user={getpass.getuser()}", "--format=%i %T %j"]
    while (answer := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        if time.monotonic() >= deadline:
            raise InputError(f"squeue failed: {answer.stderr.strip()}\nTry again when Slurm answers.")
        time.sleep(POLL_SECONDS)
    rows = (line.split(" ", 2) for line in answer.stdout.splitlines())
    return {name: (number, state) for number, state, name in rows}


def _minutes(text: str) -> int:
    """A time limit in any of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,2}){0,2})", text)
    minutes = 0
    if match:
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
        minutes = int(match[1] or 0) * 1440 + math.ceil(seconds / 60)
    if minutes < _LEAST_MINUTES:
        raise InputError(
            f"--slurm time={text}: give at least {_LEAST_MINUTES} minutes, as in 240 or 1-12:00:00."
        )
    return minutes
