"""Ending one of nnU-Net's programs with the cause and the remedy, when the fault is not in the code."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch._dynamo.exc import TorchDynamoException

from dataset_conversion.errors import NO_ROOM, InputError

_NO_MEMORY = ("out of memory", "can't allocate memory", "Cannot allocate memory", "ALLOC_FAILED", "bad_alloc")
_FULL_BELOW_BYTES = 2**20  # image writers report a full disk in their own words, or leave a short file

_LESS_FOR_TRAINING = (
    "Close other programs and add --c, or train with new plans from `nnunet-ext plan`: a smaller "
    "--patch-size, --batch-size 1, or --checkpointing for the Swin networks."
)
_LESS_FOR_VALIDATION = (
    "The trained weights are safe. Ask for more memory, or for fewer export workers with "
    "`export nnUNet_def_n_proc=1`, and repeat the command with --val."
)


@contextmanager
def explained(folder: Path | None = None, *, validating: bool = False) -> Iterator[None]:
    """nnU-Net's programs catch nothing, so the process has to end here. `folder` is the one written to."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"Error: {error}") from None
    except Exception as error:
        if message := _explanation(error, folder, validating):
            raise SystemExit(f"Error: {message}") from None
        raise


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in _NO_MEMORY
    )


def _explanation(error: Exception, folder: Path | None, validating: bool) -> str | None:
    less = _LESS_FOR_VALIDATION if validating else _LESS_FOR_TRAINING
    for cause in _causes(error):
        if lacks_memory(cause):
            return f"Out of memory ({_first_line(cause)}). {less}"
        if isinstance(cause, OSError) and cause.errno in NO_ROOM:
            return _no_room(folder or cause.filename, cause.strerror, validating)
    if folder and folder.exists() and shutil.disk_usage(folder).free < _FULL_BELOW_BYTES:
        return _no_room(folder, _first_line(error), validating)
    if isinstance(error, PermissionError):
        return f"{error}. Ask for access, or point nnU-Net's variables at folders of your own."
    if isinstance(error, FileNotFoundError):
        return f"{error}. If that is preprocessed data, make it with nnUNetv2_plan_and_preprocess."
    if validating and "workers are no longer alive" in str(error):
        return f"An export worker has died, which usually means that memory ran out. {less}"
    if isinstance(error, TorchDynamoException):
        return f"torch.compile failed ({_first_line(error)}). Train without it: export nnUNet_compile=f"
    return None


def _no_room(place: object, detail: str | None, validating: bool) -> str:
    return (
        f"The disk or quota of {place} is full ({detail}). The checkpoints there are whole. "
        f"Free some space, and repeat the command with {'--val' if validating else '--c'}."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """torch's writer, for one, hides the disk's error behind its own."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
