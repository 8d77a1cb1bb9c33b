"""The list of commands. Each imports its heavy libraries when it runs, so that `--help` is quick."""

import typer

from dataset_conversion.cli import convert, restore
from dataset_conversion.errors import without_traceback
from nnunet_ext.cli.compare import compare
from nnunet_ext.cli.demo import demo
from nnunet_ext.cli.doctor import doctor
from nnunet_ext.cli.evaluate import evaluate
from nnunet_ext.cli.plan import plan
from nnunet_ext.cli.run import ListCommand, run
from nnunet_ext.cli.segment import segment
from nnunet_ext.cli.trainers import trainers

app = typer.Typer(
    help="Brain-tumour networks, datasets and fair comparisons for nnU-Net v2.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(convert)
app.command()(restore)
app.command()(plan)
app.command()(trainers)
app.command()(doctor)
app.command(cls=ListCommand)(run)
app.command()(evaluate)
app.command()(compare)
app.command()(segment)


def main() -> None:
    with without_traceback():
        app()
