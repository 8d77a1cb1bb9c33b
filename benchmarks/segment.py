"""`nnunet-ext segment` beside `nnUNetv2_predict`, as whole processes, on a converted dataset.

python -m benchmarks.segment speed MODEL_DIR --cases 10 --reference-cases 2
python -m benchmarks.segment dice MODEL_DIR --fold 0 --reference-cases 2
python -m benchmarks.segment missing MODEL_DIR --fold 0
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import typer
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from benchmarks.harness import report
from dataset_conversion.images import read_volume
from dataset_conversion.json_files import read_json
from dataset_conversion.labels import scheme_of_dataset
from dataset_conversion.locations import dataset_folder
from nnunet_ext.evaluation.metrics import dice as dice_of
from nnunet_ext.inference.ensemble import Ensemble
from nnunet_ext.inference.segmenter import Segmenter
from nnunet_ext.programs import program

app = typer.Typer(add_completion=False)
Device = Literal["cpu", "cuda"]
ReferenceCases = Annotated[int, typer.Option(help="How many of the cases nnUNetv2_predict gets.")]


class Bench:
    """Runs both programs on the training images of a model's dataset, in a scratch folder."""

    def __init__(self, model: Path, fold: int, device: Device, scratch: str) -> None:
        self.model, self.fold, self.device, self.scratch = model, fold, device, Path(scratch)
        self.dataset = read_json(model / "dataset.json")
        name = read_json(model / "plans.json")["dataset_name"]
        self.raw, self.planned = (dataset_folder(f"nnUNet_{kind}", name) for kind in ("raw", "preprocessed"))

    def validation_cases(self) -> list[str]:
        return read_json(self.planned / "splits_final.json")[self.fold]["val"]

    def images(self, case: str) -> dict[str, Path]:
        channels = self.dataset["channel_names"].items()
        return {name: self.raw / f"imagesTr/{case}_{int(number):04d}.nii.gz" for number, name in channels}

    def segment(self, cases: Sequence[str], preset: str) -> tuple[float, float]:
        table = self.scratch / "cases.csv"
        pd.DataFrame([{"case": case, "patient": case, **self.images(case)} for case in cases]).to_csv(table)
        options = ["-f", self.fold, "--preset", preset, "--device", self.device, "-o", self.scratch / preset]
        return _run([program("nnunet-ext"), "segment", table, "-m", self.model, *options])

    def predict(self, model: Path, cases: Sequence[str], *options: str) -> tuple[float, float]:
        """nnUNetv2_predict's twin that takes a folder in place of a dataset's ID."""
        links = self.scratch / "images"
        links.mkdir()
        for image in (image for case in cases for image in self.images(case).values()):
            (links / image.name).symlink_to(image)
        places = ["-i", links, "-o", self.scratch / "stock", "-m", model, "-f", self.fold]
        return _run([program("nnUNetv2_predict_from_modelfolder"), *places, "-device", self.device, *options])

    def stock_unet(self) -> Path:
        """nnU-Net's own plan for the dataset. Its weights are untrained, which takes as long as any."""
        folder, plans = self.scratch / "unet", PlansManager(str(self.planned / "nnUNetPlans.json"))
        outputs = plans.get_label_manager(self.dataset).num_segmentation_heads
        network = nnUNetTrainer.build_network_architecture(
            plans, plans.get_configuration("3d_fullres"), len(self.dataset["channel_names"]), outputs
        )
        (folder / f"fold_{self.fold}").mkdir(parents=True)
        for name, content in (("plans", plans.plans), ("dataset", self.dataset)):
            (folder / f"{name}.json").write_text(json.dumps(content))
        checkpoint = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "3d_fullres"}}
        checkpoint["network_weights"] = network.state_dict()
        torch.save(checkpoint, folder / f"fold_{self.fold}/checkpoint_final.pth")
        return folder

    def dice(self, first: Path, second: Path, cases: Sequence[str]) -> np.ndarray:
        """Dice between two folders' masks, as (case, region)."""
        regions = scheme_of_dataset(self.dataset).regions.values()
        pairs = ([read_volume(one / f"{case}.nii.gz").voxels for one in (first, second)] for case in cases)
        return np.array(
            [[dice_of(*(np.isin(mask, region) for mask in pair)) for region in regions] for pair in pairs]
        )

    def row(self, title: str, scores: np.ndarray) -> dict[str, object]:
        """A line of the report for a result of `dice`."""
        regions = dict(zip(scheme_of_dataset(self.dataset).regions, scores.mean(0), strict=True))
        worst = scores.mean(1).min()
        return {"Dice": title, "cases": len(scores), **regions, "mean": scores.mean(), "worst case": worst}


def _run(command: Sequence[object]) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in GB, without a GPU's."""
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


@app.command()
def speed(
    model: Path, fold: int = 0, cases: int = 10, reference_cases: ReferenceCases = 10, device: Device = "cpu"
) -> None:
    """The default preset with MODEL, against the stock U-Net without mirroring.

    With fewer reference cases, each further one is charged the mean time between nnU-Net's masks, so that
    both programs spread their start-up over the same number of cases. With none, only ours is timed.
    """
    if reference_cases == 1 < cases:
        raise typer.BadParameter("It takes two reference cases to tell start-up from the time for a case.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(model, fold, device, scratch)
        names = sorted(path.name.removesuffix(".nii.gz") for path in bench.raw.glob("labelsTr/*"))[:cases]
        seconds, memory = bench.segment(names, "fast")
        ours = seconds / len(names)
        rows = [{"program": "segment", "cases run": len(names), "s": seconds, "s a case": ours, "GB": memory}]
        if reference := names[:reference_cases]:
            seconds, memory = bench.predict(bench.stock_unet(), reference, "--disable_tta")
            times = [path.stat().st_mtime for path in Path(scratch).glob("stock/*.nii.gz")]
            further = (len(names) - len(reference)) * np.ptp(times) / max(1, len(times) - 1)
            theirs = (seconds + further) / len(names)
            rows[0]["times as fast"] = theirs / ours
            row = {"cases run": len(reference), "s": seconds, "s a case": theirs, "GB": memory}
            rows.append({"program": "nnUNetv2_predict", **row})
    report(f"{model.name}, over {len(names)} cases on {device}", rows)


@app.command()
def dice(model: Path, fold: int = 0, reference_cases: ReferenceCases = 2, device: Device = "cpu") -> None:
    """Both presets against the truth on the fold's validation cases, and `accurate` against nnU-Net."""
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(model, fold, device, scratch)
        names, rows, truth = bench.validation_cases(), [], {}
        for preset in ("fast", "accurate"):
            bench.segment(names, preset)
            truth[preset] = bench.dice(bench.raw / "labelsTr", bench.scratch / preset, names)
            rows.append(bench.row(f"{preset}, with the truth", truth[preset]))
        rows.append(bench.row("fast minus accurate", truth["fast"] - truth["accurate"]))
        if reference := names[:reference_cases]:
            bench.predict(model, reference)
            agreement = bench.dice(bench.scratch / "stock", bench.scratch / "accurate", reference)
            rows.append(bench.row("accurate, with nnU-Net", agreement))
    report(f"{model.name}, fold {fold}", rows)


@app.command()
def missing(
    model: Path, fold: int = 0, cases: int | None = None, preset: str = "fast", device: Device = "cpu"
) -> None:
    """Dice with the truth on the fold's validation cases, whole and with each sequence removed in turn.

    A model that was trained without --modality-dropout is scored too, although `segment` would refuse.
    """
    segmenter = Segmenter(model, folds=[fold], preset=preset, device=device)
    with tempfile.TemporaryDirectory() as scratch, patch.object(Ensemble, "check_complete"):
        bench = Bench(model, fold, device, scratch)
        names, rows = bench.validation_cases()[:cases], []
        for absent in (None, *bench.dataset["channel_names"].values()):
            title = f"without {absent}" if absent else "every sequence"
            for name in names:
                files = {
                    sequence: path for sequence, path in bench.images(name).items() if sequence != absent
                }
                if faults := segmenter.segment(files, bench.scratch / title, name=name).faults:
                    raise SystemExit(f"{name}: {faults[name]}")
            rows.append(bench.row(title, bench.dice(bench.raw / "labelsTr", bench.scratch / title, names)))
    report(f"{model.name}, fold {fold}", rows)


if __name__ == "__main__":
    app()
