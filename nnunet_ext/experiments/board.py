"""What the user sees while jobs run."""

from collections.abc import Sequence

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from nnunet_ext.experiments.jobs import Job
from nnunet_ext.programs import logs


class Board:
    """A live line for each running job, and a lasting one whenever a job starts or ends."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.failed: list[Job] = []
        self._total, self._ended = len(jobs), 0
        self._lines: dict[Job, TaskID] = {}
        self.progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=Console(markup=False, highlight=False, soft_wrap=True),
            transient=True,
            refresh_per_second=2,
        )

    def say(self, text: str) -> None:
        self.progress.console.print(text)

    def start(self, job: Job, where: str) -> None:
        self.say(f"{job.name}: started {where}. Log: {job.log}")
        self._lines[job] = self.progress.add_task(job.name)

    def update(self, job: Job, state: str | None = None) -> None:
        self.progress.update(self._lines[job], description=f"{job.name}: {state or logs.stage(job.log)}")

    def end(self, job: Job, reason: str | None = None) -> None:
        """A job has succeeded if its files are there, whatever its exit status."""
        if job in self._lines:
            self.progress.remove_task(self._lines.pop(job))
        self._ended += 1
        count = f"({self._ended} of {self._total})"
        if job.is_done():
            self.say(f"{job.name}: done {count}")
        else:
            self.failed.append(job)
            self.say(f"{job.name}: FAILED {count}\n{reason or logs.failure(job.log)}")
