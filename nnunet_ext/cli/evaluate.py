"""`nnunet-ext evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.table import Table

from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES
lazy from dataset_conversion.tables import write_csv
lazy from nnunet_ext.evaluation.folders import evaluate_folders, listed, pair_files
lazy from nnunet_ext.evaluation.protocols import protocol_named


def evaluate(
    truth_dir: Annotated[Path, typer.Argument(help="A folder with the true mask of each case.")],
    prediction_dir: Annotated[Path, typer.Argument(help="A folder with predictions of the same names.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    labels: Annotated[str | None, typer.Option(help=f"The label scheme: {', '.join(SCHEMES)}.")] = None,
    protocol: Annotated[
        str, typer.Option(help="brats2021, or lesion-wise: brats2023, brats2024.")
    ] = "brats2021",
    track: Annotated[
        str | None,
        typer.Option(help="GLI, SSA, PED, MET, or MEN (2023). Default: by the case names, or GLI."),
    ] = None,
    tolerance: Annotated[float, typer.Option(help="Millimetres that surface Dice allows.")] = 1.0,
) -> None:
    """Score predicted masks per case and region, as BraTS does."""
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"-o {output} is not the name of a CSV file. Give one such as scores.csv.")
    pairs, _ = pair_files(truth_dir, prediction_dir)
    rules = replace(protocol_named(protocol, track, cases=pairs), tolerance=tolerance)
    output.parent.mkdir(parents=True, exist_ok=True)
    result = evaluate_folders(truth_dir, prediction_dir, rules, labels)
    write_csv(result.scores, output)

    summary = result.summary()
    table = Table("", *summary.index)
    for name, values in summary.items():
        counted = str(name).startswith("empty")
        title = str(name).replace("_", " ") if counted else f"mean {name}"
        table.add_row(title, *(str(value) if counted else f"{value:.4f}" for value in values))
    typer.echo(
        f"Cases: {result.scores['case'].nunique()}. Labels {result.scheme.name}: {result.scheme.legend}."
    )
    Console().print(table)
    typer.echo(rules.convention)
    if result.unscored:
        typer.echo(f"Not scored, for lack of a true mask: {listed(result.unscored)}.")
    typer.echo(f"Wrote {output}")
