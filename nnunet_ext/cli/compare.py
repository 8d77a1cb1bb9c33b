"""`nnunet-ext compare`."""

from pathlib import Path
from typing import Annotated

import typer

lazy from nnunet_ext.comparison.compare import compare as compare_models


def compare(
    dataset: Annotated[str, typer.Argument(help="The dataset's ID or full name.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The report's folder; by default beside the results."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="A trainer or a results folder's name; by default stock nnU-Net.")
    ] = None,
    test: Annotated[
        bool, typer.Option("--test", help="Score the held-out cases with the fold ensemble.")
    ] = False,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this model and the baseline. Repeat it for several."),
    ] = None,
    protocol: Annotated[str, typer.Option(help="How to score, as in evaluate.")] = "brats2021",
    track: Annotated[str | None, typer.Option(help="The protocol's track, as in evaluate.")] = None,
    device: Annotated[
        str | None, typer.Option(help="For --test: cuda (if there is one), cpu or mps.")
    ] = None,
) -> None:
    """Compare every trained model with baseline nnU-Net on the same folds, and write a report."""
    result = compare_models(
        dataset, output, baseline, test, models=model or (), protocol=protocol, track=track, device=device
    )
    typer.echo("\n".join(result.verdict))
    typer.echo(f"Report: {result.report}")
