"""A whole experiment: whatever is missing of preprocessing, training and validation, then the comparison."""

import contextlib
import difflib
import io
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

lazy from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from dataset_conversion.errors import InputError
from nnunet_ext.experiments.board import Board
from nnunet_ext.experiments.jobs import Job
from nnunet_ext.experiments.local import ThisMachine
from nnunet_ext.experiments.slurm import Cluster
from nnunet_ext.experiments.workload import DEFAULT_PLANS, Workload
lazy from nnunet_ext.comparison.compare import Comparison, compare
lazy from nnunet_ext.trainers import TRAINERS
lazy from nnunet_ext.trainers.budgeted import BudgetedTrainer


def run_experiment(
    dataset: int | str,
    trainers: Sequence[str],
    folds: Sequence[int] | None = None,
    plans: str = DEFAULT_PLANS,
    *,
    slurm: Mapping[str, object] | None = None,
    dry_run: bool = False,
    out_dir: Path | None = None,
    baseline: str | None = None,
) -> Comparison | None:
    """Bring each trainer through each fold (all, by default), and return what `compare` does.

    `slurm` holds sbatch options, and sends the jobs to a cluster even if it is empty. `dry_run` only prints
    the commands. If a job fails, the others finish and are compared, and then `InputError` is raised.
    """
    workload = Workload(dataset, plans)
    preparations = workload.preparations()
    cluster = None if slurm is None else Cluster(slurm)
    _check_trainers(trainers, workload)
    trainings = workload.trainings(trainers, folds)
    machine = cluster or ThisMachine()
    if dry_run:
        for job in (*preparations, *trainings):
            print(f"# {job.name} is done" if job.is_done() else shlex.join(job.command(machine.device)))
        options = [
            *(["-o", str(out_dir)] if out_dir else []),
            *(["--baseline", baseline] if baseline else []),
        ]
        print(shlex.join(["nnunet-ext", "compare", workload.id, *options]))
        return None

    _prepare(machine, preparations)
    workload.fix_folds()
    trainings = workload.trainings(trainers, folds)  # now that their cases are known
    missing = [job for job in trainings if not job.is_done()]
    for training in missing:
        training.note_cases()
    failed = _run(machine, missing)

    if not failed:
        return compare(dataset, out_dir=out_dir, baseline=baseline)
    try:
        report = compare(dataset, out_dir=out_dir, baseline=baseline).report
        outcome = f"The finished folds are compared in {report}"
    except InputError as error:
        outcome = f"Nothing is compared: {error}"
    raise InputError(
        f"{len(failed)} of {len(trainings)} jobs failed: {', '.join(job.name for job in failed)}. "
        f"Their errors are above, and the same command resumes them.\n{outcome}"
    )


def prepare(dataset: int | str) -> None:
    """Plan and preprocess with nnU-Net's default planner, as far as that is still missing."""
    _prepare(ThisMachine(), Workload(dataset, DEFAULT_PLANS).preparations())


def _prepare(machine: ThisMachine | Cluster, preparations: Sequence[Job]) -> None:
    for preparation in preparations:
        if _run(machine, [preparation]):
            raise InputError(f"nnU-Net could not {preparation.name} the dataset. Its error is above.")


def _run(machine: ThisMachine | Cluster, jobs: Sequence[Job]) -> list[Job]:
    """Run `jobs` to their end, and return those that failed."""
    board = Board(jobs)
    if jobs:
        with board.progress:
            machine.run(jobs, board)
    return board.failed


def _check_trainers(names: Sequence[str], workload: Workload) -> None:
    if not names:
        raise InputError("Name at least one trainer with --trainers. `nnunet-ext trainers` lists them.")
    for name in names:
        if name in TRAINERS:
            continue
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                trainer = recursive_find_trainer_class_by_name(name)
        except RuntimeError, AssertionError, TypeError:  # no such name, or not that of a trainer
            close = difflib.get_close_matches(name, [*TRAINERS, "nnUNetTrainer"], n=1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InputError(f"Unknown trainer {name!r}. {hint}`nnunet-ext trainers` lists them.") from None
        if workload.settings.has_budget and not issubclass(trainer, BudgetedTrainer):
            raise InputError(
                f"{name} would ignore the budget in {workload.plans}, and train for its own full length. "
                "Use BaselineUNetTrainer: it is stock nnU-Net that keeps to the budget."
            )
