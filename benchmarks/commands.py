"""How long each command and its Python function take, on few and on many cases.

    python -m benchmarks.commands --cases 10 --cases 400

The cases are synthetic and tiny, which leaves the costs of starting and of keeping track of cases. Work on
full-size scans has its own benchmarks.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.harness import median_seconds, report
from benchmarks.victims import Site
from dataset_conversion.convert import convert
from dataset_conversion.restore import restore
from nnunet_ext.comparison.compare import compare
from nnunet_ext.evaluation.folders import evaluate_folders
from nnunet_ext.evaluation.protocols import protocol_named
from nnunet_ext.experiments.runner import run_experiment
from nnunet_ext.inference.segmenter import Segmenter
from nnunet_ext.programs import program

COMMANDS = ("--help", "convert --help", "segment --help", "trainers")
MODULES = (
    "dataset_conversion.convert",
    "nnunet_ext.evaluation.folders",
    "nnunet_ext.comparison.compare",
    "nnunet_ext.inference.segmenter",
    "nnunet_ext.trainers",
    "nnunetv2.training.nnUNetTrainer.nnUNetTrainer",
)
TRAINERS = ("TacaRNetTrainer", "TacaRNetPlusTrainer")


def start_up() -> list[dict]:
    lines = {"python, with the start-up hook": [sys.executable, "-c", ""]}
    lines |= {f"nnunet-ext {command}": [program("nnunet-ext"), *command.split()] for command in COMMANDS}
    lines |= {f"import {module}": [sys.executable, "-c", f"import {module}"] for module in MODULES}
    seconds = median_seconds(
        {name: partial(subprocess.run, line, check=True, capture_output=True) for name, line in lines.items()}
    )
    return [{"command": name, "seconds": value} for name, value in seconds.items()]


def whole_job(root: Path, cases: int) -> list[dict]:
    """Each step once as a process, and once as a call in this one, which has imported it already."""
    site, rows = Site(root, cases), []
    os.environ.update({store.name: str(store) for store in (site.raw, site.preprocessed, site.results)})

    def measure(
        command: str, call: Callable[[], object] | None = None, name: str = "", without: Path | None = None
    ) -> None:
        line = [program("nnunet-ext"), *command.split()]
        row = {"work": name or line[1], "cases": cases}
        process = partial(subprocess.run, line, check=True, capture_output=True, cwd=root)
        for column, work in ({"command": process} | ({"function": call} if call else {})).items():
            if without:
                shutil.rmtree(without)
            with contextlib.redirect_stdout(io.StringIO()):
                row |= median_seconds({column: work}, rounds=1, warmups=0)
        rows.append(row)
        print(row, file=sys.stderr)

    measure("convert download -d 1", lambda: convert(root / "download", 2))
    site.run("nnUNetv2_plan_and_preprocess -d 1 -c 3d_fullres -np 2 -npfp 2")
    measure("plan 1 --name tiny --epochs 1 --iterations 1 --widths 4 4 4 4 4 --no-mirroring")
    run = f"run 1 -p tiny --folds 0 --trainers {' '.join(TRAINERS)}"
    measure(
        f"{run} --dry-run", lambda: run_experiment(1, TRAINERS, [0], "tiny", dry_run=True), "run --dry-run"
    )
    measure(run, name="run: two trainers, one fold of one step")

    fold = site.fold(TRAINERS[1], "tiny")
    cache, truth = fold.parents[1] / "comparison_cache", next(site.raw.glob("Dataset001*")) / "labelsTr"
    measure("compare 1", lambda: compare(1), "compare, that fold", without=cache)
    measure("compare 1", lambda: compare(1), "compare again")
    measure(
        f"segment download -m {fold.parent} -o masks",
        lambda: Segmenter(fold.parent).segment(root / "download", root / "masks2"),
    )
    measure(
        f"evaluate {truth} masks -o scores.csv",
        lambda: evaluate_folders(truth, root / "masks", protocol_named("brats2021")),
    )
    measure(f"restore {truth} -d 1 -o restored", lambda: restore(truth, 1, root / "restored2"))
    measure("doctor")
    return rows


def main(
    cases: Annotated[list[int] | None, typer.Option(help="Without it: --help and the imports.")] = None,
    json: Path | None = None,
) -> None:
    rows = [] if cases else start_up()
    for count in cases or ():
        with TemporaryDirectory() as root:
            rows += whole_job(Path(root), count)
    report("Seconds", rows, json)


if __name__ == "__main__":
    typer.run(main)
