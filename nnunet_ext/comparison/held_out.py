"""Predict the held-out cases with each run's fold ensemble, through nnU-Net's own program."""

import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress

from dataset_conversion.errors import InputError
from dataset_conversion.parallel import available_cores
from nnunet_ext.comparison.cache import Cache, fingerprint
from nnunet_ext.comparison.dataset import Case, Dataset
from nnunet_ext.comparison.lineup import Lineup
from nnunet_ext.comparison.predictions import Predictions, validation_predictions
from nnunet_ext.comparison.runs import Run
from nnunet_ext.devices import gpu_count
from nnunet_ext.programs import logs, program

_CASES_PER_START = 40  # an interruption loses at most these


def held_out_predictions(
    lineup: Lineup, dataset: Dataset, in_ensembles: Collection[str], device: str | None, cache: Cache
) -> list[Predictions]:
    """Predict what is missing or out of date. Models named in `in_ensembles` also save probabilities."""
    cases = tuple(dataset.held_out.values())
    seen = frozenset().union(*(fold.seen_patients for fold in validation_predictions(lineup, dataset)))
    predictions = []
    for model in lineup.models:
        for run in model.runs:
            folder = cache.folder / "test_predictions" / run.name
            endings = [dataset.ending, ".npz"] if model.name in in_ensembles else [dataset.ending]
            _update(run, lineup.folds, cases, folder, endings, device, cache)
            predictions.append(Predictions(model.name, run.name, "test", (folder,), run.reader, cases, seen))
    return predictions


def _update(
    run: Run,
    folds: Sequence[int],
    cases: Sequence[Case],
    folder: Path,
    endings: Sequence[str],
    device: str | None,
    cache: Cache,
) -> None:
    checkpoints = [run.folds[number].folder / "checkpoint_final.pth" for number in folds]
    if missing := [path for path in checkpoints if not path.is_file()]:
        raise InputError(f"--test needs {missing[0]}. Restore it, or name the other models with --model.")

    def entry(case: Case) -> tuple[str, str]:
        return f"predicted/{run.name}/{case.name}", fingerprint([*checkpoints, *case.images], run.recipe)

    def is_current(case: Case) -> bool:
        saved = cache.get(*entry(case)) or []
        return all(ending in saved and (folder / (case.name + ending)).is_file() for ending in endings)

    pending = [case for case in cases if not is_current(case)]
    if not pending:
        return
    folder.mkdir(parents=True, exist_ok=True)
    workers = str(min(3, available_cores() // 4))  # with 0, nnU-Net does everything in one process
    options = ["-d", run.folder.parent.name, "-tr", run.trainer, "-p", run.plans_name]
    device = device or ("cuda" if gpu_count() else "cpu")
    options += ["-c", run.configuration, "-f", *map(str, folds), "-device", device]
    options += ["-npp", workers, "-nps", workers]
    options += ["--save_probabilities"] if ".npz" in endings else []
    with Progress(console=Console(stderr=True)) as progress:
        bar = progress.add_task(f"Predicting with {run.trainer}", total=len(pending))
        for start in range(0, len(pending), _CASES_PER_START):
            batch = pending[start : start + _CASES_PER_START]
            _predict(batch, options, folder, endings)
            for case in batch:
                cache.put(*entry(case), endings)
            progress.advance(bar, len(batch))


def _predict(cases: Sequence[Case], options: Sequence[str], folder: Path, endings: Sequence[str]) -> None:
    """Only these cases, as imagesTs also holds unlabelled ones. Files reach `folder` only when whole."""
    log = folder / "predict.log"
    with TemporaryDirectory(dir=folder) as scratch, log.open("wb") as output:
        for image in (image for case in cases for image in case.images):
            Path(scratch, image.name).symlink_to(image.resolve())
        made = Path(scratch, "predicted")
        command = [program("nnUNetv2_predict"), "-i", scratch, "-o", str(made), "--disable_progress_bar"]
        if subprocess.run([*command, *options], stdout=output, stderr=subprocess.STDOUT).returncode:
            raise InputError(
                f"nnU-Net could not predict with {folder.name}:\n{logs.failure(log)}\n"
                "Mend that and run again, or name the other models with --model."
            )
        for name in (case.name + ending for case in cases for ending in endings):
            (made / name).replace(folder / name)
