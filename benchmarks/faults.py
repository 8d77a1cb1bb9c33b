"""Kill the real programs, or fill their disk. Each must then end with the files of an undisturbed run.

python -m benchmarks.faults train convert run segment
unshare --map-root-user --mount python -m benchmarks.faults disk
"""

import gzip
import hashlib
import math
import random
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.harness import report
from benchmarks.victims import Site, Victim, empty, require
from nnunet_ext.training.checkpoints import BEST, FINAL, read_progress

_UNET, _TACA = "BaselineUNetTrainer", "TacaRNetTrainer"
_CONVERT = "nnunet-ext convert download -d 2"
_RUN = f"nnunet-ext run 1 --trainers {_UNET} --folds 0 -p short"
_DONE = re.compile(r"^(Wrote|Skipped \d+ cases?: finished|Report:) ", re.MULTILINE)  # said after the work
_RESULTS = (".gz", ".png", ".csv")

Counts = Counter[str]


def train(site: Site, kills: int, chance: random.Random) -> Counts:
    """Half of the kills hit each kind of loader. Every third aims at a save."""
    counts: Counts = Counter()
    for trainer, share in ((_UNET, kills // 2), (_TACA, kills - kills // 2)):
        command, fold = _training(trainer, "long"), site.fold(trainer, "long")
        site.run(command)
        expected, steps = _trained(fold), _saved_steps(fold)
        shutil.rmtree(fold.parent)
        saved = 0
        for index, step in enumerate(sorted(chance.randrange(steps * 4 // 5) for _ in range(share))):
            victim = site.start(f"{command} --c")
            _await_step(victim, step)
            if index % 3:
                time.sleep(chance.uniform(0, 0.2))
            else:
                victim.wait_until(lambda fold=fold: any(fold.glob("checkpoint*.partial")), poll=0.0005)
            require(victim.process.poll() is None, f"It ended before its kill:\n{victim.output}")
            victim.kill(children=bool(index % 2))
            require(not saved or f"after {saved} steps" in victim.output, f"It did not resume at {saved}.")
            before, saved = saved, _saved_steps(fold)
            require(saved >= before, f"The checkpoint of step {before} is gone.")
            counts.update({"faults": 1, "in a save": any(fold.glob("checkpoint*.partial"))})
            typer.echo(f"{trainer}: kill {index + 1} of {share} left step {saved}", err=True)
        site.run(f"{command} --c")
        require(_trained(fold) == expected, f"{trainer} ended with other weights or masks.")
        counts["runs finished"] += 1
    return counts


def convert(site: Site, kills: int, chance: random.Random) -> Counts:
    def result() -> object:
        return [_contents(folder) for folder in site.raw.glob("Dataset002*")]

    def reset() -> None:
        for folder in site.raw.glob("Dataset002*"):
            shutil.rmtree(folder)

    return _kill_and_repeat(site, f"{_CONVERT} --overwrite", result, reset, kills, chance, reach=1.5)


def run(site: Site, kills: int, chance: random.Random) -> Counts:
    """From preprocessing to the report."""

    def result() -> object:
        return _trained(site.fold(_UNET, "short")), len(list(site.results.rglob("report.html")))

    def reset() -> None:
        empty(site.results)
        for folder in site.preprocessed.glob("*/*/"):
            if folder.is_dir():
                shutil.rmtree(folder)

    return _kill_and_repeat(site, _RUN, result, reset, kills, chance, reach=0.5)


def segment(site: Site, kills: int, chance: random.Random) -> Counts:
    site.run(f"{_training(_TACA, 'short')} --c")
    return segment_with(site.fold(_TACA, "short").parent, site, kills, chance)


def segment_with(model: Path, site: Site, kills: int, chance: random.Random) -> Counts:
    masks = site.root / "masks"

    def result() -> object:
        return {path: content for path, content in _contents(masks).items() if path.suffix in _RESULTS}

    command = f"nnunet-ext segment download -m {model.relative_to(site.root)} -o {masks.name}"
    return _kill_and_repeat(site, command, result, lambda: empty(masks), kills, chance, reach=0.3)


def disk(site: Site, kills: int, chance: random.Random) -> Counts:
    """A real file system fills up: in training, before `--c`, before `--val`, `run` and `convert`."""
    command, fold = _training(_UNET, "short"), site.fold(_UNET, "short")
    site.run(_CONVERT)
    (dataset,) = site.raw.glob("Dataset002*")
    converted = _contents(dataset)
    with _small_disk(site.results):
        site.run(command)
        expected = _trained(fold)
        empty(site.results)
        victim = site.start(command)
        victim.wait_until((fold / BEST).exists)
        with _filled(site.results, leaving=2**17):  # for the log
            _require_full(victim)
        saved = _saved_steps(fold)
        with _filled(site.results):
            _require_full(site.start(f"{command} --c"))
        require(f"after {saved} steps" in site.run(f"{command} --c"), f"It did not resume at {saved}.")
        shutil.rmtree(fold / "validation")
        with _filled(site.results):
            _require_full(site.start(f"{command} --val"))
            _require_full(site.start(_RUN))
        site.run(_RUN)
        require(_trained(fold) == expected, "Training ended with other weights or masks.")
    with _small_disk(site.raw):
        with _filled(site.raw, leaving=2**17):
            _require_full(site.start(_CONVERT))
        require(not dataset.exists(), "Half a dataset was published.")
        site.run(_CONVERT)
        require(_contents(dataset) == converted, "The dataset differs.")
    return Counter({"faults": 5, "runs finished": 2})


def _kill_and_repeat(
    site: Site,
    command: str,
    result: Callable[[], object],
    reset: Callable[[], None],
    kills: int,
    chance: random.Random,
    reach: float,
) -> Counts:
    """Kill between the first line of output and the last, within `reach` of the undisturbed time for that."""

    def work_until(seconds: float) -> tuple[Victim, float]:
        victim = site.start(command)
        victim.wait_until(lambda: victim.output, poll=0.001)
        start = time.monotonic()
        victim.wait_until(lambda: time.monotonic() - start > seconds or _DONE.search(victim.output), 0.002)
        return victim, time.monotonic() - start

    reset()
    victim, seconds = work_until(math.inf)
    victim.finish()
    expected = result()
    reset()
    counts: Counts = Counter(faults=0)
    while True:
        victim, _ = work_until(chance.uniform(0, reach * seconds) if counts["faults"] < kills else math.inf)
        if victim.process.poll() is None and not _DONE.search(victim.output):
            victim.kill(children=bool(counts["faults"] % 2))
            counts["faults"] += 1
            last = victim.output.strip().splitlines()[-1]
            typer.echo(f"Kill {counts['faults']} of {kills}, after: {last[:60]}", err=True)
            continue
        victim.finish()
        require(result() == expected, f"{command} ended with other files.")
        counts["runs finished"] += 1
        if counts["faults"] == kills:
            return counts
        reset()


def _training(trainer: str, plans: str) -> str:
    return f"nnUNetv2_train 1 3d_fullres 0 -tr {trainer} -p {plans} -device cpu"


def _await_step(victim: Victim, step: int) -> None:
    victim.wait_until(
        lambda: max(map(int, re.findall(r"Epoch (\d+)", victim.output)), default=-1) >= step, 0.05
    )


def _saved_steps(fold: Path) -> int:
    """Raises if any checkpoint is damaged."""
    return max((read_progress(path)["steps"] for path in fold.glob("*.pth")), default=0)


def _trained(fold: Path) -> object:
    weights = torch.load(fold / FINAL, weights_only=False)["network_weights"].values()
    digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in weights)).digest()
    return digest, [path.read_bytes() for path in sorted(fold.glob("validation/*.nii.gz"))]


def _contents(folder: Path) -> dict[Path, bytes]:
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return {path: gzip.decompress(data) if path.suffix == ".gz" else data for path, data in files.items()}


@contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def _filled(folder: Path, leaving: int = 0) -> Iterator[None]:
    with (folder / "ballast").open("wb", buffering=0) as ballast:
        with suppress(OSError):
            while True:
                ballast.write(bytes(2**20))
        ballast.truncate(ballast.tell() - leaving)
    yield
    (folder / "ballast").unlink()


def _require_full(victim: Victim) -> None:
    output = victim.finish(status=1)
    last = output.strip().splitlines()[-1]
    require(re.search("is full|No space left", last) and "Traceback" not in output, f"No cause:\n{output}")
    typer.echo(last, err=True)


TRIALS = {trial.__name__: trial for trial in (train, convert, run, segment, disk)}


def main(
    trials: Annotated[list[str], typer.Argument(help=", ".join(TRIALS))],
    kills: Annotated[int, typer.Option(min=2, help="For each program.")] = 50,
    seed: int = 0,
) -> None:
    if unknown := set(trials) - TRIALS.keys():
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(TRIALS)}.")
    with tempfile.TemporaryDirectory() as root:
        site = Site(Path(root))
        if trials != ["convert"]:
            site.prepare()
        for name in trials:
            counts = TRIALS[name](site, kills, random.Random(seed))
            report("No run was lost, on synthetic phantoms", [{"trial": name, **counts}])


if __name__ == "__main__":
    typer.run(main)
