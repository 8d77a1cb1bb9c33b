"""The units of work. Each reads from the files on disk what is still missing, so any of them can be rerun."""

import shutil
import sysconfig
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from dataset_conversion.errors import InputError

CONFIGURATION = "3d_fullres"


@dataclass(frozen=True)
class Job(ABC):
    name: str
    log: Path
    arguments: tuple[str, ...]
    environment: ClassVar[dict[str, str]] = {}

    @abstractmethod
    def is_done(self) -> bool: ...

    def command(self, device: str) -> list[str]:
        """What to run next, while the job is not done."""
        return list(self.arguments)


@dataclass(frozen=True)
class Preparation(Job):
    """Planning or preprocessing."""

    outputs: tuple[tuple[Path, str, int], ...]
    """Folders, each with a pattern and how many files match it in the end."""
    # The planner takes this for its number of threads, and fails on the 0 that is valid for training.
    environment: ClassVar[dict[str, str]] = {"nnUNet_n_proc_DA": "1"}

    def is_done(self) -> bool:
        return all(len(list(folder.glob(pattern))) >= count for folder, pattern, count in self.outputs)


@dataclass(frozen=True)
class Training(Job):
    """One fold of one trainer, up to its whole-case validation."""

    folder: Path
    cases: tuple[str, ...]
    file_ending: str

    def is_done(self) -> bool:
        checkpoints = self._checkpoints()
        validation = self.folder / "validation"
        summary = validation / "summary.json"
        if not summary.exists() or any(
            path.stat().st_mtime > summary.stat().st_mtime for path in checkpoints
        ):
            return False
        # If the weights were deleted to save space, probabilities are not worth a new training.
        endings = (self.file_ending, ".npz") if self._is_trained() else (self.file_ending,)
        return all((validation / (case + ending)).exists() for case in self.cases for ending in endings)

    def command(self, device: str) -> list[str]:
        stage = ["--val"] if self._is_trained() else ["--c"] if self._checkpoints() else []
        return [*self.arguments, "--npz", *stage, "-device", device]

    def _is_trained(self) -> bool:
        return (self.folder / "checkpoint_final.pth").exists()

    def _checkpoints(self) -> list[Path]:
        paths = (self.folder / f"checkpoint_{kind}.pth" for kind in ("final", "latest", "best"))
        return [path for path in paths if path.exists()]


def program(name: str) -> str:
    """One of nnU-Net's programs in this Python environment, whatever comes first on the PATH."""
    for scheme in (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")):
        if found := shutil.which(name, path=sysconfig.get_path("scripts", scheme)):
            return found
    raise InputError(f"{name} is not in {sysconfig.get_path('scripts')}. Install it: pip install nnunetv2")
