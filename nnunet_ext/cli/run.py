"""`nnunet-ext run`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dataset_conversion.errors import InputError
lazy from nnunet_ext.experiments.runner import run_experiment

_LISTS = ("--trainers", "--folds", "--slurm")


class ListCommand(TyperCommand):
    """Lets `--trainers A B` stand for `--trainers A --trainers B`, and `--slurm` stand alone."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out, option = [], None
        for word in args:
            if not word.startswith("-"):
                spelled_out.append(f"{option}={word}" if option else word)
                continue
            name = word.partition("=")[0]
            option = name if name in _LISTS else None
            spelled_out.append(f"{word}=" if word in _LISTS else word)
        return super().parse_args(ctx, spelled_out)


def run(
    dataset: Annotated[str, typer.Argument(metavar="ID", help="The dataset's number or full name.")],
    trainers: Annotated[list[str], typer.Option(metavar="NAME...", help="This project's or nnU-Net's own.")],
    folds: Annotated[list[str] | None, typer.Option(metavar="N...", help="Default: every fold.")] = None,
    plans: Annotated[str, typer.Option("--plans", "-p", help="The name of the plans file.")] = "nnUNetPlans",
    slurm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE...", help="Submit to Slurm, with sbatch options: partition=gpu time=240."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and run nothing.")] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="As for `compare`.")] = None,
    baseline: Annotated[str | None, typer.Option(help="As for `compare`.")] = None,
) -> None:
    """Preprocess, train and validate whatever is still missing, then compare."""
    numbers = _items(folds or [])
    if folds and not (numbers and all(number.isdecimal() for number in numbers)):
        raise InputError(f"--folds takes numbers, as in --folds 0 1, not {' '.join(numbers)!r}.")
    options = None if slurm is None else dict(pair.partition("=")[::2] for pair in slurm if pair)
    result = run_experiment(
        dataset,
        _items(trainers),
        [int(number) for number in numbers],
        plans,
        slurm=options,
        dry_run=dry_run,
        out_dir=output,
        baseline=baseline,
    )
    if result:
        typer.echo("\n".join([*result.verdict, f"Report: {result.report}"]))


def _items(words: list[str]) -> list[str]:
    return [item for word in words for item in word.replace(",", " ").split()]
