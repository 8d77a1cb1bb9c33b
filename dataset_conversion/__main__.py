"""`python -m dataset_conversion convert ...` and `... restore ...`, which need neither torch nor nnU-Net."""

import sys

import typer

from dataset_conversion.cli import convert, restore
from dataset_conversion.errors import without_traceback

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(convert)
app.command()(restore)

if __name__ == "__main__":
    arguments = sys.argv[1:]
    if arguments and arguments[0] not in ("convert", "restore", "--help"):
        arguments.insert(0, "convert")
    with without_traceback():
        app(arguments, prog_name="python -m dataset_conversion")
