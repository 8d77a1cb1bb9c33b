"""Whether this set-up can train and predict. The quick checks come first, and need no torch."""

import contextlib
import importlib
import io
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

lazy import torch
lazy from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from dataset_conversion.errors import InputError
from dataset_conversion.locations import Store, store_root
from nnunet_ext import discovery
from nnunet_ext.programs import program
from nnunet_ext.versions import require_supported_nnunet, versions
lazy from nnunet_ext.experiments.local import ThisMachine
lazy from nnunet_ext.experiments.trial import train_and_predict
lazy from nnunet_ext.networks.precision import compute_dtype
lazy from nnunet_ext.trainers import TRAINERS

_LEAST_GB, _LITTLE_GB = 0.5, 20  # one U-Net's checkpoints need more than the first
_SHARED_MEMORY, _LITTLE_SHARED_GB = Path("/dev/shm"), 2  # for the batches that nnU-Net's workers hold


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "warning", "FAILED", "skipped"]
    subject: str
    text: str


class _Doubt(Exception):
    """Training will work, but perhaps not as the user means it to."""


def findings() -> Iterator[Finding]:
    for store in get_args(Store):
        yield _check(store, partial(_store, store))
    if _SHARED_MEMORY.is_dir():
        yield _check("shared memory", _shared_memory)
    failed = None
    for subject, check in (
        ("versions", _versions),
        ("programs", _programs),
        ("trainers", _trainers),
        ("device", _device),
        ("training", _training),
        ("MONAI", _monai),
    ):
        finding = Finding("skipped", subject, f"Needs {failed}.") if failed else _check(subject, check)
        failed = subject if finding.verdict == "FAILED" else failed
        yield finding


def _check(subject: str, check: Callable[[], str]) -> Finding:
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            return Finding("ok", subject, check())
    except _Doubt as doubt:
        return Finding("warning", subject, str(doubt))
    except (InputError, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int):  # the trainer was told to stop
            raise
        return Finding("FAILED", subject, str(error).removeprefix("Error: "))
    except Exception as error:  # a broken installation can raise anything
        return Finding("FAILED", subject, f"{type(error).__name__}: {error}")


def _store(store: Store) -> str:
    folder = store_root(store)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        fault = f"Cannot write in {nearest} ({error.strerror})."
        if store == "nnUNet_raw" and folder.is_dir():
            raise _Doubt(f"{fault} Training works, but converting does not.") from None
        raise InputError(f"{fault} Point {store} at a folder of your own.") from None
    free = _free_gb(nearest)
    state = f"{folder}{'' if folder.exists() else ' (not made yet)'}, {free:.1f} GB free."
    if free < _LEAST_GB:
        raise InputError(f"{state} Free some space, or point {store} at another disk.")
    if not folder.is_absolute():
        raise _Doubt(f"{state} It depends on the current folder: give a whole path, and no quoted ~.")
    if free < _LITTLE_GB:
        raise _Doubt(f"{state} That is little for a full dataset and its models.")
    return state


def _shared_memory() -> str:
    free = _free_gb(_SHARED_MEMORY)
    state = f"{free:.1f} GB free in {_SHARED_MEMORY}."
    if free < _LITTLE_SHARED_GB:
        raise _Doubt(f"{state} The baseline's workers may need more. In Docker, add --shm-size=8g.")
    return state


def _free_gb(folder: Path) -> float:
    return shutil.disk_usage(folder).free / 1e9


def _versions() -> str:
    require_supported_nnunet()
    return ", ".join(map(" ".join, {"Python": platform.python_version(), **versions()}.items()))


def _programs() -> str:
    ours, first = Path(program("nnUNetv2_train")), shutil.which("nnUNetv2_train")
    if not (first and ours.samefile(first)):
        raise _Doubt(
            f"The PATH leads to {first or 'no nnUNetv2_train'}, not to {ours}, which knows these trainers. "
            "Activate this environment."
        )
    return str(ours)


def _trainers() -> str:
    for name, trainer in TRAINERS.items():
        try:
            found = recursive_find_trainer_class_by_name(name)
        except RuntimeError:
            raise InputError(
                f"nnU-Net does not find {name}. Set: export {discovery.VARIABLE}={discovery.FOLDER}"
            ) from None
        if found is not trainer:
            raise InputError(f"nnU-Net takes {name} from the module {found.__module__}. Rename it there.")
    return f"nnU-Net finds all {len(TRAINERS)} through {discovery.FOLDER}"


def _device() -> str:
    device = torch.device(ThisMachine().device)
    precision = f"computing in {str(compute_dtype('auto', device)).removeprefix('torch.')}."
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return f"{torch.cuda.device_count()} x {gpu.name}, {gpu.total_memory / 1e9:.0f} GB, {precision}"
    reason = "torch finds no CUDA GPU" if torch.version.cuda else "This build of torch has no CUDA"
    raise _Doubt(f"CPU, {precision} {reason}, so give nnU-Net's programs -device cpu.")


def _monai() -> str:
    try:
        importlib.import_module("monai.networks.nets")
    except Exception as error:  # a torch that it does not support can raise anything
        raise InputError(
            f"E-CATBraTS needs MONAI, which does not import ({type(error).__name__}: {error}). "
            "Install this plugin again, so that pip chooses versions that fit."
        ) from None
    return "It imports, so E-CATBraTS and its comparators can be built."


def _training() -> str:
    return train_and_predict(ThisMachine().device)
