"""The whole job in one folder and a few minutes: convert, plan, train, predict and compare."""

import io
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.patches import Patch

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from dataset_conversion.locations import Store, dataset_folder, dataset_folders
from dataset_conversion.manifest import CASES, read_cases
from dataset_conversion.tables import write_csv
from nnunet_ext.comparison.compare import Comparison
from nnunet_ext.evaluation.folders import Evaluation, evaluate_folders
from nnunet_ext.evaluation.protocols import protocol_named
from nnunet_ext.experiments.local import ThisMachine
from nnunet_ext.experiments.phantom import write_phantoms
from nnunet_ext.experiments.plans import derive_plans
from nnunet_ext.experiments.runner import prepare, run_experiment
from nnunet_ext.files import write_json
from nnunet_ext.programs import program
from nnunet_ext.reporting.findings import SYNTHETIC
from nnunet_ext.reporting.overlays import draw_overlays, region_colours

_ID, _PLANS, _MODEL, _FOLDS = 1, "demo", "TacaRNetTrainer", [0, 1]
_ON_PHANTOMS = {"minutes": 0.5, "iterations": 40, "patch_size": (32, 32, 32)}
_ON_SCANS = {"minutes": 2, "iterations": 100, "patch_size": (64, 64, 64)}


def run_demo(folder: Path, source: Path | None = None, say: Callable[[str], object] = print) -> Comparison:
    """Work in `folder`, on `source` or else on phantoms. Called again, it goes on where it stopped.

    It points nnU-Net's three variables at `folder` for the rest of this process.
    """
    folder = folder.absolute()
    _claim(folder, source)
    for store in get_args(Store):
        (folder / store).mkdir(exist_ok=True)
        os.environ[store] = str(folder / store)
    os.environ.setdefault("nnUNet_def_n_proc", "1")  # more workers take longer to start than they save
    os.environ.setdefault("nnUNet_compile", "f")  # and so does compiling

    say("1/4 Converting " + (str(source) if source else f"30 generated phantoms. {SYNTHETIC}"))
    if not dataset_folders("nnUNet_raw", _ID):
        download = source or write_phantoms(folder / "phantoms", 30)
        convert(download, _ID, name="Demo", test_fraction=0.1, log=say if source else lambda line: None)
    raw = dataset_folder("nnUNet_raw", _ID)
    if source is None:
        _mark_as_synthetic(raw)

    say("2/4 Planning and preprocessing")
    prepare(_ID)
    budget = _ON_SCANS if source else _ON_PHANTOMS
    derive_plans(_ID, _PLANS, budget | {"batch_size": 2, "mirroring": False, "seed": 0})

    say(f"3/4 Training nnU-Net's U-Net and TACA-RNet on two folds, {budget['minutes']} minutes each")
    comparison = run_experiment(_ID, ["BaselineUNetTrainer", _MODEL], _FOLDS, _PLANS, out_dir=folder)
    assert comparison is not None

    say("4/4 Predicting the held-out cases with TACA-RNet")
    _predict(raw / "imagesTs", folder / "masks")
    evaluation = evaluate_folders(raw / "labelsTs", folder / "masks", protocol_named("brats2021"))
    say("Dice: " + ", ".join(f"{name} {dice:.3f}" for name, dice in evaluation.summary()["dice"].items()))
    _draw(raw, folder / "masks", evaluation, synthetic=source is None).savefig(
        folder / "overlay.png", dpi=110
    )
    say(f"Picture: {folder / 'overlay.png'}")
    return comparison


def _claim(folder: Path, source: Path | None) -> None:
    """Never mix the demo with other files, or with a demo of other data."""
    if source and not source.exists():
        raise InputError(f"There is no {source}. Give --source the folder of a download.")
    marker, data = folder / "demo.txt", str(source.resolve()) if source else "phantoms"
    if any(folder.glob("*")) and not (marker.exists() and marker.read_text() == data):
        raise InputError(f"{folder} holds other files, or a demo of other data. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.write_text(data)


def _mark_as_synthetic(raw: Path) -> None:
    """The phantoms are laid out like BraTS, so the converter took them for it."""
    description = read_json(raw / "dataset.json") | {"synthetic": True}
    write_json(raw / "dataset.json", description)
    write_csv(read_cases(raw).assign(source="phantoms", label_origin="synthetic"), raw / CASES)


def _predict(images: Path, masks: Path) -> None:
    options = f"-d {_ID} -c 3d_fullres -tr {_MODEL} -p {_PLANS} -npp 1 -nps 1 -device {ThisMachine().device}"
    files = ["--disable_progress_bar", "-f", *map(str, _FOLDS), "-i", str(images), "-o", str(masks)]
    result = subprocess.run(
        [program("nnUNetv2_predict"), *options.split(), *files], stdout=subprocess.DEVNULL
    )
    if result.returncode:
        raise InputError("nnUNetv2_predict failed. Its error is above.")


def _draw(raw: Path, masks: Path, evaluation: Evaluation, *, synthetic: bool) -> Figure:
    dice = evaluation.scores.groupby("case")["dice"].mean().head(3)
    regions = evaluation.scheme.regions
    figure = Figure(figsize=(2.8 * len(dice) + 0.4, 6.4), layout="constrained")
    columns = figure.subplots(2, len(dice), squeeze=False).T
    for column, (case, score) in zip(columns, dice.items(), strict=True):
        pair = [raw / "labelsTs" / f"{case}.nii.gz", masks / f"{case}.nii.gz"]
        pictures = draw_overlays(raw / "imagesTs" / f"{case}_0003.nii.gz", pair, regions)
        titles = (f"{case}: truth", f"TACA-RNet: mean Dice {score:.2f}")
        for axes, picture, title in zip(column, pictures, titles, strict=True):
            axes.imshow(imread(io.BytesIO(picture)))
            axes.set_title(title, fontsize=10, parse_math=False)
            axes.axis("off")
    legend = [Patch(color=colour, label=region) for region, colour in region_colours(regions).items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle("Held-out synthetic phantoms" if synthetic else "Held-out cases")
    return figure
