"""Training and prediction beside unmodified nnU-Net and MONAI.

python -m benchmarks.speed 501 --device cpu --only step --only forward
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer

from benchmarks import workloads
from benchmarks.entrant import Contest, Entrant
from benchmarks.harness import alternating, report
from benchmarks.workloads import Contender

STOCK, TACA, ECAT, PLAIN = "nnUNetTrainer", "TacaRNetTrainer", "ECATBraTSTrainer", "PlainECATBraTSTrainer"
PLUS = "TacaRNetPlusTrainer"
_WHOLE_PROCESS = {"calls": (1, 1), "warm_up": (0, 0), "in_child": True}
CONTESTS = {
    "step": Contest(workloads.training_step, (STOCK, TACA, PLUS, "FastUNetTrainer", ECAT)),
    "forward": Contest(workloads.forward_pass, (STOCK, TACA, PLUS, ECAT)),
    "ecat-forward": Contest(workloads.forward_pass, (PLAIN, ECAT)),
    "ecat-step": Contest(workloads.training_step, (PLAIN, ECAT), changes={"patch_size": (96, 96, 96)}),
    "batches": Contest(workloads.batches, (STOCK, TACA), calls=(30, 30), clock=time.process_time),
    "epoch": Contest(workloads.epoch, (STOCK, TACA), calls=(5, 250)),
    "predict": Contest(partial(workloads.prediction, mirroring=False), (STOCK, TACA), **_WHOLE_PROCESS),
    "predict-five-folds": Contest(
        partial(workloads.prediction, mirroring=True, folds=5), (STOCK, TACA), **_WHOLE_PROCESS
    ),
    "predict-mirrored": Contest(
        partial(workloads.prediction, mirroring=True), (STOCK, TACA), **_WHOLE_PROCESS
    ),
}


def take_turns(
    contests: dict[str, Contest], like: Contender, rounds: int
) -> Iterator[tuple[str, str, Entrant]]:
    """Each contest's trainers, warmed up and in alternating order, while no other process works.

    A processor's memory holds one contender at a time. On a GPU, a contest's all compile at once and stay.
    """
    stay = like.device == "cuda"
    for name, contest in contests.items():
        contenders = {who: replace(like, trainer=who, **contest.changes) for who in contest.trainers}
        entrants = {who: Entrant(contest, contender) for who, contender in contenders.items() if stay}
        wait(entrant.ready for entrant in entrants.values())
        order = alternating(contest.trainers, rounds)
        for turn, who in enumerate(order):
            entrant = entrants[who] if stay else Entrant(contest, contenders[who])
            if not (stay and who in order[:turn]):
                entrant.warm_up()
            yield name, who, entrant
            if not (stay and who in order[turn + 1 :]):
                entrant.close()


def summarise(name: str, measured: dict[str, list[tuple[float, float]]]) -> list[dict]:
    medians = {trainer: statistics.median(s for s, _ in samples) for trainer, samples in measured.items()}
    reference = next(iter(medians.values()))
    return [
        {
            "work": name,
            "trainer": trainer,
            "seconds": median,
            "speed-up": reference / median,
            "GB": max(memory for _, memory in measured[trainer]),
        }
        for trainer, median in medians.items()
    ]


def main(
    dataset: Annotated[str, typer.Argument(help="A preprocessed BraTS dataset, planned at 128 cubed.")],
    device: Literal["cpu", "cuda"] = "cuda" if torch.cuda.is_available() else "cpu",
    only: Annotated[list[str] | None, typer.Option(help=", ".join(CONTESTS))] = None,
    trainer: Annotated[list[str] | None, typer.Option(help="Time these in place of a contest's own.")] = None,
    patch_size: tuple[int, int, int] = (128, 128, 128),
    batch_size: int = 2,
    channels: Annotated[int | None, typer.Option(help="Step and forward: use so many channels.")] = None,
    classes: Annotated[int | None, typer.Option(help="Train so many plain labels, 4 or more.")] = None,
    checkpointing: bool = False,
    rounds: Annotated[int, typer.Option(help="Turns per contender, in alternating order.")] = 2,
    samples: Annotated[int, typer.Option(help="Timings per turn.")] = 3,
    profile: Annotated[bool, typer.Option(help="Print each contender's costliest operations.")] = False,
    json: Path | None = None,
) -> None:
    contests = {
        name: replace(CONTESTS[name], trainers=tuple(trainer or CONTESTS[name].trainers))
        for name in only or CONTESTS
    }
    measured = {name: {who: [] for who in contest.trainers} for name, contest in contests.items()}
    settings = {"checkpointing": checkpointing}
    like = Contender(STOCK, dataset, device, patch_size, batch_size, channels, classes, settings)
    for name, who, entrant in take_turns(contests, like, rounds):
        for _ in range(samples):
            seconds, memory = entrant.sample()
            measured[name][who].append((seconds, memory))
            print(f"{name}, {who}: {seconds:.4g} s, {memory:.2f} GB", file=sys.stderr)
        if profile and len(measured[name][who]) == rounds * samples:
            print(entrant.profile())
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"{os.cpu_count()} CPU cores"
    rows = [row for name, results in measured.items() for row in summarise(name, results)]
    report(f"{hardware}, torch {torch.__version__}", rows, json)


if __name__ == "__main__":
    typer.run(main)
