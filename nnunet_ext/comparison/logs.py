"""What nnU-Net's training logs tell. Unlike a checkpoint, they can be read without unpickling anything."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

_STAMPED = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{6})?): (.*?) *$", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])(?:-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|-?inf)")  # not the 32 of np.float32(


@dataclass(frozen=True)
class Epoch:
    seconds: float
    loss: float
    pseudo_dice: float


@dataclass(frozen=True)
class Log:
    epochs: dict[int, Epoch]
    seconds_per_case: float | None
    trained_since_validation: bool


def read_log(fold_folder: Path) -> Log:
    """Join a fold's logs. Epochs and validations that a later start repeated count once."""
    epochs: dict[int, Epoch] = {}
    number, loss, dice = 0, np.nan, np.nan
    predictions: list[datetime] = []
    seconds_per_case, trained_since_validation = None, False
    for time, line in _lines(fold_folder):
        if match := re.fullmatch(r"Epoch (\d+)", line):
            number, trained_since_validation = int(match[1]), True
            if number in epochs:
                epochs = {earlier: epoch for earlier, epoch in epochs.items() if earlier < number}
        elif line.startswith("train_loss "):
            loss = _mean_of_numbers(line)
        elif line.startswith("Pseudo dice "):
            dice = _mean_of_numbers(line)
        elif line.startswith("Epoch time: "):
            epochs[number] = Epoch(_mean_of_numbers(line), loss, dice)
        elif line.startswith("Desired fold for training"):  # also precedes each validation
            predictions = []
        elif line.startswith("predicting "):
            predictions.append(time)
        elif line == "Validation complete" and predictions:
            # What follows the last start also holds the export and nnU-Net's own scoring.
            starts = predictions if len(predictions) > 1 else [*predictions, time]
            seconds_per_case = median((end - start).total_seconds() for start, end in pairwise(starts))
            predictions, trained_since_validation = [], False
    return Log(epochs, seconds_per_case, trained_since_validation)


def _lines(fold_folder: Path) -> Iterator[tuple[datetime, str]]:
    texts = (path.read_text("utf-8", "replace") for path in fold_folder.glob("training_log_*.txt"))
    # Sorted by their first time stamp: the dates in the file names are not zero-padded.
    for lines in sorted(_STAMPED.findall(text) for text in texts):
        yield from ((datetime.fromisoformat(stamp), line) for stamp, line in lines)


def _mean_of_numbers(line: str) -> float:
    numbers = [number for number in map(float, _NUMBER.findall(line)) if np.isfinite(number)]
    return float(np.mean(numbers)) if numbers else np.nan
