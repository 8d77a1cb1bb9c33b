"""Writing checkpoints so that a crash never costs the last good one."""

import os
from pathlib import Path
from typing import Any

import torch

from dataset_conversion.errors import InputError


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Replace `path` in one move, and only with whole, finite weights."""
    if not torch.stack(
        [weights.isfinite().all() for weights in checkpoint["network_weights"].values()]
    ).all():
        raise diverged()
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def diverged() -> InputError:
    return InputError(
        "Training has diverged: its values are no longer finite. Earlier checkpoints are untouched. "
        "Train again with plans from `nnunet-ext plan`, with a lower --learning-rate or --precision fp32."
    )
