"""The output folder: each case's files, a record of what they were made from, and the table of volumes."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from dataset_conversion.errors import InputError
from dataset_conversion.images import Volume, relabel, write_volume
from dataset_conversion.tables import write_csv
from nnunet_ext.evaluation.metrics import volume_ml
from nnunet_ext.evaluation.voxels import select
from nnunet_ext.files import write_json
from nnunet_ext.inference.scans import Scans
from nnunet_ext.reporting.overlays import overlays_of

VOLUMES = "volumes.csv"
_RECORDS = ".records"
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
    """Only ever replaces masks that it wrote itself and that nobody has edited since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise InputError(f"-o {folder} is a file. Give a folder, which will hold a mask for each case.")
        if (folder / VOLUMES).exists() and not (folder / _RECORDS).is_dir():
            raise InputError(f"{folder / VOLUMES} was not written by this command. Give -o another folder.")
        (folder / _RECORDS).mkdir(parents=True, exist_ok=True)

    def is_current(self, case: str, stamp: str, extras: set[str]) -> bool:
        """Whether the case is finished from the same inputs, with files in each subfolder of `extras`."""
        record = self._record(case)
        files = [Path(name) for name in record.get("files", ())]
        return (
            record.get("stamp") == stamp
            and extras <= {path.parent.name for path in files}
            and all((self.folder / path).is_file() for path in files)
        )

    def refuse_to_replace(self, case: str) -> None:
        mask = self.folder / f"{case}.nii.gz"
        if mask.exists() and _digest(mask) not in self._record(case).get("masks", ()):
            raise InputError(
                f"{mask} was edited, or not written by this command. Move it away, or give -o another folder."
            )

    def write(self, case: str, stamp: str, result: Segmentation, facts: Mapping[str, str]) -> None:
        """Add or replace a case. `facts` are further columns for the table."""
        spacing = result.scans.reference.grid.spacing
        volumes = {
            f"{region}_ml": round(volume_ml(select(result.mask, values), spacing), 3)
            for region, values in result.regions.items()
        }
        before = self._record(case)
        with TemporaryDirectory(prefix=".writing-", dir=self.folder) as scratch:
            drafts: dict[str, Path] = {}
            for name, content in _files(case, result):
                draft = drafts[name] = Path(scratch, str(len(drafts)))
                if isinstance(content, bytes):
                    draft.write_bytes(content)
                else:
                    write_volume(content, draft)
            self.refuse_to_replace(case)
            digest = _digest(drafts[f"{case}.nii.gz"])
            # If this is interrupted, the case counts as unfinished, and either mask as ours.
            self._save(case, {"masks": [*before.get("masks", ()), digest], "files": before.get("files", [])})
            for stale in set(before.get("files", ())) - set(drafts):
                self._remove(stale)
            for name, draft in drafts.items():
                (self.folder / name).parent.mkdir(exist_ok=True)
                draft.replace(self.folder / name)
        row = {"case": case, **volumes, **facts}
        self._save(case, {"stamp": stamp, "masks": [digest], "files": list(drafts), "row": row})

    def write_table(self) -> pd.DataFrame:
        """A row for every mask in the folder, those of earlier runs too."""
        cases = sorted(path.stem for path in (self.folder / _RECORDS).glob("*.json"))
        rows = (self._record(case).get("row") for case in cases if (self.folder / f"{case}.nii.gz").exists())
        table = pd.DataFrame([row for row in rows if row])
        if len(table):
            write_csv(table, self.folder / VOLUMES)
        else:
            (self.folder / VOLUMES).unlink(missing_ok=True)
        return table

    def _remove(self, name: str) -> None:
        if (path := self.folder / name).resolve().is_relative_to(self.folder.resolve()):
            path.unlink(missing_ok=True)

    def _record(self, case: str) -> dict[str, Any]:
        try:
            return json.loads((self.folder / _RECORDS / f"{case}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def _save(self, case: str, record: Mapping[str, Any]) -> None:
        write_json(self.folder / _RECORDS / f"{case}.json", record)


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
