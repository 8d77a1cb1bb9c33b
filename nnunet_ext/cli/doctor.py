"""`nnunet-ext doctor`."""

import typer

from dataset_conversion.errors import InputError
lazy from nnunet_ext.experiments.checkup import findings


def doctor() -> None:
    """Check that this set-up can train and predict."""
    failed = []
    for finding in findings():
        typer.echo(f"{finding.verdict:8}{finding.subject:21}{finding.text}")
        if finding.verdict == "FAILED":
            failed.append(finding.subject)
    if failed:
        raise InputError(f"Mend what failed above: {', '.join(failed)}.")
    typer.echo("This set-up can train and predict.")
