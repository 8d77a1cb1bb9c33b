"""Training and prediction beside unmodified nnU-Net and MONAI.

    python -m benchmarks.speed 501 --device cpu --only step --only forward

Every contender runs in a process of its own, so that none inherits another's allocator or peak memory.
"""

import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import workloads
from benchmarks.harness import alternating, report
from benchmarks.workloads import Contender, Work


@dataclass(frozen=True)
class Contest:
    """The first trainer is the reference. A sample is the mean over `calls` calls (on the CPU, on CUDA)."""

    work: Callable[[Contender], Work]
    trainers: tuple[str, ...]
    calls: tuple[int, int] = (1, 20)
    warm_up: tuple[int, int] = (1, 5)
    in_child: bool = False  # the memory is then the child's on the host, even with a GPU
    sizes: dict = field(default_factory=dict)
    clock: Callable[[], float] = time.perf_counter


STOCK, TACA, ECAT, PLAIN = "nnUNetTrainer", "TacaRNetTrainer", "ECATBraTSTrainer", "PlainECATBraTSTrainer"
CONTESTS = {
    "step": Contest(workloads.training_step, (STOCK, TACA, "FastUNetTrainer", ECAT)),
    "forward": Contest(workloads.forward_pass, (STOCK, TACA, ECAT)),
    "ecat-forward": Contest(workloads.forward_pass, (PLAIN, ECAT)),
    "ecat-step": Contest(workloads.training_step, (PLAIN, ECAT), sizes={"patch_size": (96, 96, 96)}),
    "batches": Contest(workloads.batches, (STOCK, TACA), calls=(30, 30), clock=time.process_time),
    "epoch": Contest(workloads.epoch, (STOCK, TACA), calls=(1, 1), warm_up=(1, 1)),
    "predict": Contest(
        partial(workloads.prediction, mirroring=False), (STOCK, TACA), (1, 1), (0, 0), in_child=True
    ),
    "predict-mirrored": Contest(
        partial(workloads.prediction, mirroring=True), (STOCK, TACA), (1, 1), (0, 0), in_child=True
    ),
}


def measure(contest: Contest, contender: Contender, samples: int) -> tuple[list[float], float]:
    """Seconds per call for each sample, and the peak memory in GB."""
    multiprocessing.set_start_method(None, force=True)  # nnU-Net's workers start as they do in its programs
    cuda = contender.device == "cuda"

    def seconds_per_call(calls: int) -> float:
        start = contest.clock()
        for _ in range(calls):
            work()
        if cuda:
            torch.cuda.synchronize()
        return (contest.clock() - start) / max(calls, 1)

    with tempfile.TemporaryDirectory() as results, redirect_stdout(None):
        os.environ["nnUNet_results"] = results
        work = contest.work(contender)
        seconds_per_call(contest.warm_up[cuda])
        if cuda:  # what cuDNN tried out while warming up is not needed to run
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        seconds = [seconds_per_call(contest.calls[cuda]) for _ in range(samples)]
    if cuda and not contest.in_child:
        return seconds, torch.cuda.max_memory_reserved() / 1e9
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if contest.in_child else resource.RUSAGE_SELF)
    return seconds, usage.ru_maxrss * 1024 / 1e9


def run_contest(
    name: str, dataset: str, device: str, rounds: int, samples: int, settings: dict
) -> list[dict]:
    contest = CONTESTS[name]
    seconds: dict[str, list[float]] = {trainer: [] for trainer in contest.trainers}
    memory = dict.fromkeys(contest.trainers, 0.0)
    for trainer in alternating(contest.trainers, rounds):
        contender = Contender(trainer, dataset, device, settings=settings, **contest.sizes)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times, peak = process.submit(measure, contest, contender, samples).result()
        print(f"{name}, {trainer}: {', '.join(f'{t:.4g}' for t in times)} s, {peak:.2f} GB", file=sys.stderr)
        seconds[trainer] += times
        memory[trainer] = max(memory[trainer], peak)
    medians = {trainer: statistics.median(times) for trainer, times in seconds.items()}
    reference = medians[contest.trainers[0]]
    return [
        {
            "work": name,
            "trainer": trainer,
            "seconds": median,
            "speed-up": reference / median,
            "GB": memory[trainer],
        }
        for trainer, median in medians.items()
    ]


def main(
    dataset: Annotated[str, typer.Argument(help="A preprocessed BraTS dataset, planned at 128 cubed.")],
    device: str = "cuda" if torch.cuda.is_available() else "cpu",
    only: Annotated[list[str] | None, typer.Option(help=", ".join(CONTESTS))] = None,
    rounds: Annotated[int, typer.Option(help="Processes per contender, in alternating order.")] = 2,
    samples: Annotated[int, typer.Option(help="Timings per process.")] = 3,
    epoch_steps: int = 250,
    json: Path | None = None,
) -> None:
    rows = []
    for name in only or CONTESTS:
        rows += run_contest(name, dataset, device, rounds, samples, {"iterations": epoch_steps})
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"{os.cpu_count()} CPU cores"
    report(f"{hardware}, torch {torch.__version__}", rows, json)


if __name__ == "__main__":
    typer.run(main)
