"""A fold's checkpoints: writing one never costs the last good one, and a damaged one is never loaded."""

import errno
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dataset_conversion.atomic import replacing
from dataset_conversion.errors import InputError
from nnunet_ext.training.settings import PLANS_KEY

FINAL, LATEST, BEST, PREVIOUS = (f"checkpoint_{kind}.pth" for kind in ("final", "latest", "best", "previous"))


class DamagedError(InputError):
    """A checkpoint is gone, or its bytes are not those that were written."""


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write whole, finite weights or nothing. A new latest or final one keeps the latest as the previous."""
    if not torch.stack(
        [weights.isfinite().all() for weights in checkpoint["network_weights"].values()]
    ).all():
        raise diverged()
    keep = (path.with_name(LATEST), path.with_name(PREVIOUS)) if path.name in (LATEST, FINAL) else None
    with replacing(path, keep=keep) as file:
        torch.save(checkpoint, file)


def read_outline(path: Path) -> dict[str, Any]:
    """A checkpoint's `progress` and `plans`. Raises `InputError` unless the whole file is sound."""
    try:
        if not (damage := find_damage(path)):
            outline = torch.load(path, map_location="meta", weights_only=False)
            return {"progress": outline[PLANS_KEY]["progress"], "plans": outline["init_args"]["plans"]}
    except MemoryError:
        raise
    except Exception as error:  # of the file system or the installation, so no reason to give the file up
        raise InputError(
            f"{path} cannot be read ({type(error).__name__}: {error}). Try again, with the versions in the "
            "fold's run.json. To go on from an older checkpoint, move this one away and add --c."
        ) from None
    raise DamagedError(f"{path} is missing or damaged ({damage}).")


def read_progress(path: Path) -> dict[str, Any]:
    return read_outline(path)["progress"]


def find_damage(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the sums that it writes
            return "a checksum is wrong" if archive.testzip() else None
    except MemoryError:
        raise
    except Exception as error:  # damage to an archive's index can raise almost anything
        for cause in (error, error.__context__):  # zipfile calls a file that it cannot read no archive
            if isinstance(cause, OSError) and cause.errno not in (None, errno.ENOENT, errno.EINVAL):
                raise cause from None
        return str(error) or type(error).__name__


def newest_whole(fold: Path, say: Callable[[str], object], *, tidy: bool) -> Path | None:
    """The sound checkpoint with the most steps, or None if the fold has no checkpoint at all.

    Args:
        tidy: Rename the damaged ones, so that no later save keeps one as the previous and no program
            predicts with one, and remove what a kill left half written.
    """
    steps, damaged = {}, {}
    for path in filter(Path.exists, (fold / name for name in (FINAL, LATEST, BEST, PREVIOUS))):
        try:
            steps[path] = read_progress(path)["steps"]
        except DamagedError as error:
            damaged[path] = str(error)
    if damaged and not steps:
        raise InputError(
            " ".join(damaged.values()) + f" Restore one from a backup, or remove {fold} to start again."
        )
    if tidy:
        for path, fault in damaged.items():
            say(f"{fault} It is now {path.replace(path.with_suffix('.damaged')).name}.")
        for draft in fold.glob("*.partial"):
            draft.unlink()
    return max(steps, key=steps.__getitem__, default=None)


def diverged() -> InputError:
    return InputError(
        "Training has diverged: its values are no longer finite. Earlier checkpoints are untouched. "
        "Train again with plans from `nnunet-ext plan`, with a lower --learning-rate or --precision fp32. "
        "BaselineUNetTrainer ignores both: FastUNetTrainer is the same network, and keeps to them."
    )
