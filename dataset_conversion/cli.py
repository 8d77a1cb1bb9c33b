"""The `convert` and `restore` commands. They import the image libraries only when they run."""

from pathlib import Path
from typing import Annotated

import typer

lazy from dataset_conversion.cases import SEQUENCES
lazy from dataset_conversion.convert import convert as convert_sources
lazy from dataset_conversion.restore import restore as restore_masks

_FILES, _LABELS, _FOLDS = "Which files", "Labels and geometry", "Patients and folds"
DatasetId = Annotated[
    int, typer.Option("--dataset", "-d", metavar="ID", help="nnU-Net dataset ID, 1 to 999.")
]


def convert(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE", help="Unpacked downloads, or CSV or XLSX tables of cases."),
    ],
    dataset: DatasetId,
    name: Annotated[
        str | None, typer.Option(help="The NAME in DatasetID_NAME. Default: the sources'.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and list everything; write nothing.")
    ] = False,
    skip_faulty: Annotated[
        bool, typer.Option("--skip-faulty", help="Leave faulty cases out and go on.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the raw dataset with this ID.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cases at a time. Default: one per core.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            help="Look only for one layout: brats2021 (for 2018 to 2021), brats2023, brats2024, msd, "
            "ucsf-pdgm, upenn-gbm, egd or table.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    sequences: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="A subset of T1,T1ce,T2,FLAIR; channels keep that order.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    bias_corrected: Annotated[
        bool,
        typer.Option("--bias-corrected", help="UCSF-PDGM: use the _bias images.", rich_help_panel=_FILES),
    ] = False,
    automatic_labels: Annotated[
        bool,
        typer.Option(
            "--automatic-labels",
            help="UPENN-GBM, EGD: also use labels that a model made.",
            rich_help_panel=_FILES,
        ),
    ] = False,
    brain_mask: Annotated[
        bool,
        typer.Option(
            "--brain-mask", help="EGD: set all outside its brain mask to 0.", rich_help_panel=_FILES
        ),
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SOURCE=]SCHEME",
            help="What the masks' numbers mean: brats2021, brats2023, brats2024, brats2024-ped, msd, egd, "
            "or spelled out like 1:enhancing,2:core,3:oedema.",
            rich_help_panel=_LABELS,
        ),
    ] = None,
    whole_tumour: Annotated[
        bool,
        typer.Option(
            "--whole-tumour", "--whole-tumor", help="Train on that one region.", rich_help_panel=_LABELS
        ),
    ] = False,
    copy_header: Annotated[
        bool,
        typer.Option(
            "--copy-header",
            help="Give a file with a wrong header that of its case's images. Check that the arrays line up.",
            rich_help_panel=_LABELS,
        ),
    ] = False,
    mapping: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="TABLE", help="A published table of shared patients; repeatable.", rich_help_panel=_FOLDS
        ),
    ] = None,
    folds: Annotated[
        str,
        typer.Option(help="patient, or nnunet for nnU-Net's own split of all cases.", rich_help_panel=_FOLDS),
    ] = "patient",
    seed: Annotated[
        int, typer.Option(help="For patient folds and --test-fraction.", rich_help_panel=_FOLDS)
    ] = 12345,
    test_fraction: Annotated[
        float, typer.Option(help="Hold out this share of the patients, such as 0.2.", rich_help_panel=_FOLDS)
    ] = 0.0,
    test_source: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE",
            help="Hold out a source, such as UCSF-PDGM, less the patients that training shares.",
            rich_help_panel=_FOLDS,
        ),
    ] = None,
) -> None:
    """Turn downloads into one nnU-Net raw dataset, with folds by patient."""
    convert_sources(
        sources,
        dataset,
        name=name,
        format=format,
        sequences=sequences or SEQUENCES,
        bias_corrected=bias_corrected,
        automatic_labels=automatic_labels,
        brain_mask=brain_mask,
        labels=labels or (),
        whole_tumour=whole_tumour,
        copy_header=copy_header,
        mappings=mapping or (),
        folds=folds,
        seed=seed,
        test_fraction=test_fraction,
        test_sources=test_source or (),
        skip_faulty=skip_faulty,
        overwrite=overwrite,
        dry_run=dry_run,
        workers=workers,
    )
    if not dry_run:
        print(f"Next: nnUNetv2_plan_and_preprocess -d {dataset} --verify_dataset_integrity")


def restore(
    predictions: Annotated[Path, typer.Argument(metavar="PRED_DIR", help="Masks that nnU-Net predicted.")],
    dataset: DatasetId,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Folder for <ID>.nii.gz.")],
    submission: Annotated[bool, typer.Option("--submission", help="Also pack a zip for BraTS.")] = False,
    labels: Annotated[
        str | None, typer.Option(metavar="SCHEME", help="Write this scheme in place of the source's.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files of the same name in OUT.")
    ] = False,
) -> None:
    """Give predictions back in their source's labels, grid, orientation and names."""
    restore_masks(predictions, dataset, output, labels=labels, submission=submission, overwrite=overwrite)
