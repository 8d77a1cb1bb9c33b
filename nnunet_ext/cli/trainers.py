"""`nnunet-ext trainers`."""

import typer

lazy from nnunet_ext.trainers import TRAINERS


def trainers() -> None:
    """List the trainers that this plugin adds to nnU-Net."""
    width = max(map(len, TRAINERS))
    for name, trainer in TRAINERS.items():
        typer.echo(f"{name:{width}}  {trainer.__doc__}")
