"""`nnunet-ext segment`."""

import gc
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES

_Scan = Annotated[Path | None, Option(help="One patient's scan, in place of INPUT.", metavar="FILE")]


def segment(
    model: Annotated[
        list[Path],
        Option("--model", "-m", metavar="FOLDER", help="A model folder. Repeat it for an ensemble."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for masks, volumes and overlays.")],
    source: Annotated[
        Path | None, typer.Argument(metavar="INPUT", help="A patient's folder, a download, or a table.")
    ] = None,
    t1: _Scan = None,
    t1ce: _Scan = None,
    t2: _Scan = None,
    flair: _Scan = None,
    name: Annotated[str | None, Option(help="The case's name, with --t1 and the others.")] = None,
    fold: Annotated[
        list[str] | None,
        Option("--fold", "-f", metavar="FOLD", help="Repeat it for several. Default: every numbered fold."),
    ] = None,
    checkpoint: Annotated[str, Option(help="The file to load in each fold.")] = "checkpoint_final.pth",
    preset: Annotated[str, Option(help="fast, or accurate: as nnUNetv2_predict.")] = "fast",
    device: Annotated[str | None, Option(help="cuda (if there is one), cuda:N or cpu.")] = None,
    labels: Annotated[str | None, Option(help=f"Number the masks as one of: {', '.join(SCHEMES)}.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also write each region's.")] = False,
    disagreement: Annotated[bool, Option("--disagreement", help="Also map where the folds differ.")] = False,
    skull_check: Annotated[bool, Option(help="Refuse a skull that the model has never seen.")] = True,
    bias_corrected: Annotated[bool, Option("--bias-corrected", help="UCSF-PDGM: as in convert.")] = False,
    brain_mask: Annotated[bool, Option("--brain-mask", help="EGD: as in convert.")] = False,
) -> None:
    """Segment new patients with a trained model: masks, volumes and overlays."""
    given = {"T1": t1, "T1ce": t1ce, "T2": t2, "FLAIR": flair}
    files = {sequence: path for sequence, path in given.items() if path}
    if bool(source) == bool(files):
        raise InputError("Give either INPUT, or one patient's files with --t1, --t1ce, --t2 and --flair.")
    if source and not source.exists():
        raise InputError(f"{source} does not exist. Give a patient's folder, a download, or a table.")

    # These libraries make countless objects that stay, which the collector would search again and again.
    gc.disable()
    try:
        from dataset_conversion.summary import counted, fault_list
        from nnunet_ext.inference.segmenter import Segmenter
    finally:
        gc.freeze()
        gc.enable()

    segmenter = Segmenter(
        model,
        folds=fold or (),
        checkpoint=checkpoint,
        preset=preset,
        device=device,
        labels=labels,
        probabilities=probabilities,
        disagreement=disagreement,
        skull_check=skull_check,
    )
    outcome = segmenter.segment(
        source or files, output, name=name, bias_corrected=bias_corrected, brain_mask=brain_mask
    )
    if outcome.skipped:
        typer.echo(f"Skipped {counted(len(outcome.skipped), 'case')}: finished already.")
    if outcome.written:
        typer.echo(f"Wrote {counted(len(outcome.written), 'mask')} to {output}. Labels: {segmenter.legend}.")
    if outcome.faults:
        raise InputError(
            f"Could not segment {counted(len(outcome.faults), 'case')}:{fault_list(outcome.faults)}"
        )
