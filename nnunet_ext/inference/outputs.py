"""The output folder: each case's files, a record of what they were made from, and the table of volumes."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from dataset_conversion.errors import InputError
from dataset_conversion.images import Volume, relabel, write_volume
from dataset_conversion.mask_records import RECORDS, read_mask_record
from dataset_conversion.tables import write_csv
from nnunet_ext.evaluation.metrics import volume_ml
from nnunet_ext.evaluation.voxels import select
from nnunet_ext.files import write_json
from nnunet_ext.inference.scans import Scans
from nnunet_ext.reporting.overlays import overlays_of

VOLUMES = "volumes.csv"
_TABLES = "tables"  # among the records: a digest of each table that was written
_SCRATCH = ".writing-"
_ABANDONED_SECONDS = 3600  # a younger scratch folder may be that of a run beside this one
_BACKDROPS = ("FLAIR", "T2", "T1ce", "T1")


@dataclass(frozen=True)
class Segmentation:
    """One case's results, each indexed [z, y, x] on the grid of its scans."""

    scans: Scans
    mask: np.ndarray
    """In the model's labels, to which `regions` refers."""
    regions: Mapping[str, tuple[int, ...]]
    renumbering: Mapping[int, int]
    probabilities: Mapping[str, np.ndarray]
    disagreement: np.ndarray | None


class OutputFolder:
    """Only ever replaces or removes files that it wrote itself and that nobody has edited since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise InputError(f"-o {folder} is a file. Give a folder, which will hold a mask for each case.")
        if (folder / VOLUMES).exists() and not (folder / RECORDS).is_dir():
            raise InputError(f"{folder / VOLUMES} was not written by this command. Give -o another folder.")
        (folder / RECORDS).mkdir(parents=True, exist_ok=True)
        for scratch in folder.glob(f"{_SCRATCH}*"):
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(scratch)

    def is_current(self, case: str, stamp: str, extras: set[str]) -> bool:
        """Whether the case is finished from the same inputs, with files in each subfolder of `extras`."""
        record = self._record(case)
        files = [Path(name) for name in record.get("files", ())]
        return (
            record.get("stamp") == stamp
            and extras <= {path.parent.name for path in files}
            and all((self.folder / path).is_file() for path in files)
        )

    def refuse_to_replace(self, case: str, scans: Scans, others: Iterable[str] = ()) -> None:
        """Refuse if the case's mask, or one of its `others`, is the user's work or another patient's."""
        record, mask = self._record(case), self.folder / f"{case}.nii.gz"
        for path in dict.fromkeys([mask, *(self.folder / name for name in others)]):
            if path.exists() and _digest(path) not in record.get("digests", ()):
                raise InputError(
                    f"{path} was edited, or not written by this command. "
                    "Move it away, or give -o another folder."
                )
        if mask.exists() and scans.marks.isdisjoint(record["scans"]):
            raise InputError(
                f"{mask} was made from other scans in another place, so it may be another patient's. "
                "Give this case another name or -o another folder, or else delete that mask."
            )

    def write(self, case: str, stamp: str, result: Segmentation, facts: Mapping[str, str]) -> None:
        """Add or replace a case. `facts` are further columns for the table."""
        spacing = result.scans.reference.grid.spacing
        volumes = {
            f"{region}_ml": round(volume_ml(select(result.mask, values), spacing), 3)
            for region, values in result.regions.items()
        }
        before = self._record(case)
        with TemporaryDirectory(prefix=_SCRATCH, dir=self.folder) as scratch:
            drafts: dict[str, Path] = {}
            for name, content in _files(case, result):
                draft = drafts[name] = Path(scratch, str(len(drafts)))
                if isinstance(content, bytes):
                    draft.write_bytes(content)
                else:
                    write_volume(content, draft)
                with draft.open("ab") as file:  # or a power cut could leave it empty, and recorded as whole
                    os.fsync(file.fileno())
            self.refuse_to_replace(case, result.scans, drafts)
            made = {
                "files": list(drafts),
                "digests": [_digest(draft) for draft in drafts.values()],
                "scans": sorted(result.scans.marks),
            }
            # If this is interrupted, the case counts as unfinished, and old and new files alike as ours.
            self._save(case, {key: [*before.get(key, ()), *new] for key, new in made.items()})
            for stale in set(before.get("files", ())) - set(drafts):
                self._remove(stale, before.get("digests", ()))
            for name, draft in drafts.items():
                (self.folder / name).parent.mkdir(exist_ok=True)
                draft.replace(self.folder / name)
        row = {"case": case, **volumes, **facts}
        self._save(case, {"stamp": stamp, **made, "row": row})

    def write_table(self, log: Callable[[str], object]) -> pd.DataFrame:
        """A row for every mask in the folder, those of earlier runs too."""
        cases = sorted(path.stem for path in (self.folder / RECORDS).glob("*.json"))
        rows = (self._record(case).get("row") for case in cases if (self.folder / f"{case}.nii.gz").exists())
        table = pd.DataFrame([row for row in rows if row])
        path, history = self.folder / VOLUMES, self.folder / RECORDS / _TABLES
        ours = history.read_text().split() if history.exists() else []
        if path.exists() and (digest := _digest(path)) not in ours:
            kept = path.replace(path.with_stem(f"{path.stem}-edited-{digest[:8]}"))
            log(f"{path} was edited, and is kept as {kept.name}")
        if not len(table):
            path.unlink(missing_ok=True)
            return table
        with TemporaryDirectory(prefix=_SCRATCH, dir=self.folder) as scratch:
            write_csv(table, draft := Path(scratch, "table"))
            if (digest := _digest(draft)) not in ours:
                with history.open("a") as file:
                    print(digest, file=file)
            draft.replace(path)
        return table

    def _remove(self, name: str, ours: Iterable[str]) -> None:
        path = self.folder / name
        if path.resolve().is_relative_to(self.folder.resolve()) and path.is_file() and _digest(path) in ours:
            path.unlink()

    def _record(self, case: str) -> dict[str, Any]:
        return read_mask_record(self.folder / RECORDS / f"{case}.json")

    def _save(self, case: str, record: Mapping[str, Any]) -> None:
        write_json(self.folder / RECORDS / f"{case}.json", record)


def _files(case: str, result: Segmentation) -> Iterator[tuple[str, Volume | bytes]]:
    images, on_grid = result.scans.images, result.scans.reference.with_voxels
    backdrop = next(images[sequence] for sequence in _BACKDROPS if sequence in images)
    yield f"overlays/{case}.png", overlays_of(backdrop, [result.mask], result.regions)[0]
    for output, values in result.probabilities.items():
        word = re.sub(r"\W+", "-", output)  # it comes from the model's author, and must not name a folder
        yield f"probabilities/{case}_{word}.nii.gz", on_grid(values)
    if result.disagreement is not None:
        yield f"disagreement/{case}.nii.gz", on_grid(result.disagreement)
    yield f"{case}.nii.gz", relabel(on_grid(result.mask), result.renumbering)


def _digest(path: Path) -> str:
    return xxhash.xxh3_128_hexdigest(path.read_bytes())
