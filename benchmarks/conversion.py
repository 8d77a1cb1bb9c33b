"""`convert` beside a plain SimpleITK read-and-write loop on the same cores, and how it scales.

python -m benchmarks.conversion [--source DOWNLOAD] [--cases 12]
"""

import argparse
import csv
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.harness import median_seconds, report
from dataset_conversion.cases import SEQUENCES, Case
from dataset_conversion.convert import convert
from dataset_conversion.discovery import find_cases
from dataset_conversion.parallel import available_cores


def synthetic_download(folder: Path, shape: tuple[int, int, int]) -> Path:
    """One case laid out as BraTS 2021: noise in an ellipsoid of a brain's share, around a nested tumour."""
    name = "BraTS2021_00000"
    (folder / name).mkdir(parents=True)
    axes = np.ogrid[tuple(slice(-1, 1, side * 1j) for side in shape)]
    radius = np.sqrt(sum(axis**2 for axis in axes))
    random = np.random.default_rng(0)
    volumes = {
        token: np.where(radius < 0.69, random.normal(800, 150, shape), 0).astype(np.int16)
        for token in ("t1", "t1ce", "t2", "flair")
    }
    volumes["seg"] = np.select([radius < 0.1, radius < 0.18, radius < 0.28], [1, 4, 2]).astype(np.uint8)
    for token, voxels in volumes.items():
        sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / name / f"{name}_{token}.nii.gz")
    return folder


def write_table(case: Case, count: int, table: Path) -> None:
    """A table that lists one case's files under `count` names. Each row is read, checked and written anew."""
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "patient", *SEQUENCES, "label"])
        writer.writerows([f"case{i}", f"patient{i}", *case.paths] for i in range(count))


def read_and_write(source: Path, target: Path) -> None:
    sitk.WriteImage(sitk.ReadImage(source), target)


def side_by_side(title: str, case: Case, count: int, scratch: Path) -> dict[str, object]:
    table = scratch / "cases.csv"
    write_table(case, count, table)
    files = case.paths * count
    rounds = itertools.count(1)

    def plain_loop() -> None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        # Forked, so that the reference is not charged for importing SimpleITK.
        with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("fork")) as pool:
            list(pool.map(read_and_write, files, (folder / f"{i}.nii.gz" for i in range(len(files)))))

    def ours() -> None:
        convert(table, next(rounds), labels=str(case.identity.scheme), overwrite=True, log=lambda line: None)

    seconds = median_seconds({"loop": plain_loop, "convert": ours}, warmups=0)
    return {
        "input": title,
        "cases": count,
        "SimpleITK loop, s": seconds["loop"],
        "convert, s": seconds["convert"],
        "speed-up": seconds["loop"] / seconds["convert"],
    }


def whole_command(case: Case, count: int, scratch: Path) -> dict[str, object]:
    """Time and peak memory of a fresh process, start-up included."""
    table = scratch / "cases.csv"
    write_table(case, count, table)
    arguments = ["convert", str(table), "-d", "999", "--overwrite", "--labels", str(case.identity.scheme)]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "dataset_conversion", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit("The conversion failed.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"cases": count, "seconds": seconds, "peak memory, MB": round(megabytes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, help="time one labelled case of each source in this download")
    parser.add_argument("--cases", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["nnUNet_raw"] = str(scratch / "raw")
        for store in ("nnUNet_preprocessed", "nnUNet_results"):
            os.environ.pop(store, None)
        if options.source:
            inputs = {case.source: case for case in find_cases([options.source]).cases if case.label}
        else:
            shapes = {"synthetic, 240x240x155": (155, 240, 240), "synthetic, 96x96x64": (64, 96, 96)}
            with ProcessPoolExecutor(1) as pool:  # elsewhere, to keep this process small
                folders = pool.map(synthetic_download, [scratch / title for title in shapes], shapes.values())
                inputs = {folder.name: find_cases([folder]).cases[0] for folder in folders}
        # First, while this process is small: a child's peak memory starts from its parent's.
        title, case = next(iter(inputs.items()))
        scaling = [whole_command(case, count, scratch) for count in (options.cases, 10 * options.cases)]
        report(f"The whole command on {title}", scaling)
        rows = [side_by_side(title, case, options.cases, scratch) for title, case in inputs.items()]
        report(f"Conversion on {available_cores()} cores", rows)


if __name__ == "__main__":
    main()
