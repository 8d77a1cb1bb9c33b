"""The units of work. Each reads from the files on disk what is still missing, so any of them can be rerun."""

import pickle
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from dataset_conversion.errors import InputError
from dataset_conversion.json_files import read_json
from nnunet_ext.comparison.logs import read_log
from nnunet_ext.comparison.runs import SUMMARY, recorded_cases
from nnunet_ext.files import write_json
from nnunet_ext.training.guards import has_checkpoints

CONFIGURATION = "3d_fullres"
_CASES = "validation_cases.json"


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

    def cut_short(self) -> list[Path]:
        """Files that an earlier attempt left half written, and that the command would take for whole."""
        return []


@dataclass(frozen=True)
class Preparation(Job):
    """Planning or preprocessing."""

    outputs: tuple[tuple[Path, str, int], ...]
    """Folders, each with a pattern and how many files match it in the end."""
    raw_labels: Path
    # The planner takes this for its number of threads, and fails on the 0 that is valid for training.
    environment: ClassVar[dict[str, str]] = {"nnUNet_n_proc_DA": "1"}

    def is_done(self) -> bool:
        counted = all(len(list(folder.glob(pattern))) >= count for folder, pattern, count in self.outputs)
        return counted and not self.cut_short()

    def cut_short(self) -> list[Path]:
        paths = (path for folder, pattern, _ in self.outputs for path in folder.glob(pattern))
        return [path for path in paths if self._is_cut_short(path)]

    def _is_cut_short(self, path: Path) -> bool:
        size, original = path.stat().st_size, self.raw_labels / path.name
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                file.seek(max(size - 1, 0))
                return file.read() != pickle.STOP
        shorter = original.is_file() and size < original.stat().st_size
        return shorter and original.read_bytes().startswith(path.read_bytes())


@dataclass(frozen=True)
class Training(Job):
    """One fold of one trainer, up to its whole-case validation."""

    folder: Path
    cases: tuple[str, ...]
    file_ending: str

    def is_done(self) -> bool:
        summary, weights = self.folder / SUMMARY, self.folder / "checkpoint_final.pth"
        if not self._has_summary() or read_log(self.folder).trained_since_validation:
            return False
        if self._is_trained() and weights.stat().st_mtime > summary.stat().st_mtime:
            return False
        # If the weights were deleted to save space, probabilities are not worth a new training.
        endings = (self.file_ending, ".npz") if self._is_trained() else (self.file_ending,)
        return all((summary.parent / (case + ending)).exists() for case in self.cases for ending in endings)

    def command(self, device: str) -> list[str]:
        stage = ["--val"] if self._is_trained() else ["--c"] if has_checkpoints(self.folder) else []
        return [*self.arguments, "--npz", *stage, "-device", device]

    def note_cases(self) -> None:
        """nnU-Net itself keeps no record of a fold's cases until it has validated them."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / _CASES, self.cases)

    def require_same_cases(self) -> None:
        """Under other folds, the weights would be validated on cases that they were trained on."""
        if self._has_summary():
            before = recorded_cases(self.folder, self.file_ending)
        elif has_checkpoints(self.folder) and (self.folder / _CASES).exists():
            before = frozenset(read_json(self.folder / _CASES))
        else:
            return
        if self.cases and before != set(self.cases):
            raise InputError(
                f"{self.folder} was trained under other folds than splits_final.json now has. Restore that "
                f"file, or move {self.folder.parent} out of nnUNet_results to train anew."
            )

    def _has_summary(self) -> bool:
        """nnU-Net writes it in place, so a kill or a full disk can leave half of it."""
        try:
            read_json(self.folder / SUMMARY)
        except InputError:
            return False
        return True

    def _is_trained(self) -> bool:
        return (self.folder / "checkpoint_final.pth").exists()
