"""`nnunet-ext trainers`."""

import typer


def trainers() -> None:
    """List the trainers that this plugin adds to nnU-Net."""
    from nnunet_ext.trainers import TRAINERS

    width = max(map(len, TRAINERS))
    for name, trainer in TRAINERS.items():
        typer.echo(f"{name:{width}}  {trainer.__doc__}")
