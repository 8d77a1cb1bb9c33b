"""`nnunet-ext demo`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from nnunet_ext.experiments.demo import run_demo


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for everything.")] = Path(
        "demo"
    ),
    source: Annotated[Path | None, typer.Option(help="A download to use in place of phantoms.")] = None,
) -> None:
    """Convert, plan, train, predict and compare in a few minutes, on synthetic phantoms."""
    result = run_demo(folder, source, typer.echo)
    typer.echo("\n".join(["", *result.verdict, f"Report: {result.report}"]))
