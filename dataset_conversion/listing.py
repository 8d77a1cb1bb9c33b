"""The files of a download, by the names that they were meant to have."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dataset_conversion.errors import InputError
from dataset_conversion.images import NIFTI_SUFFIX
from dataset_conversion.manifest import CASES

_UNFINISHED = re.compile(r"\.(partial|part|aspera-ckpt|aspx|crdownload|download|tmp)$", re.IGNORECASE)
_COPY_MARK = re.compile(r"( ?\(\d+\)| - copy| copy( \d+)?)(?=(\.nii)?(\.gz)?$)", re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|7z|tar\.(gz|bz2|xz))$", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """A NIfTI file, or what an interrupted download left of one."""

    path: Path
    stem: str
    folder: Path
    unfinished: bool = False


@dataclass
class Listing:
    scans: list[Scan] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    empty_folders: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)

    def named(self, pattern: str) -> list[Path]:
        """The files other than scans whose whole name matches, in any letter case."""
        return [path for path in self.others if re.fullmatch(pattern, path.name, re.IGNORECASE)]


def list_files(roots: Sequence[Path]) -> Listing:
    """Everything under the roots, at any depth, in an order that does not depend on the file system."""
    listing = Listing()
    seen: set[Path] = set()
    for root in roots:
        if root.is_dir():
            _add_tree(listing, root, seen)
        elif not root.exists():
            raise InputError(f"{root} does not exist. Give the folder of a download, or a table of cases.")
        elif _ARCHIVE.search(root.name):
            raise InputError(f"{root} is an archive. Unpack it, and give the folder.")
        else:
            _add_file(listing, root)
    return listing


def _add_tree(listing: Listing, root: Path, seen: set[Path]) -> None:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Check its permissions.")

    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        reason = _reason_to_skip(folder, files) if folder != root else None
        if reason or (real := folder.resolve()) in seen:
            folders.clear()
            if reason:
                listing.skipped[folder] = reason
            continue
        seen.add(real)
        folders.sort()
        listing.skipped |= {folder / file: "hidden or system file" for file in files if file.startswith(".")}
        paths = [folder / file for file in sorted(files) if not file.startswith(".")]
        inner = [path for path in paths if NIFTI_SUFFIX.search(path.name)]
        if NIFTI_SUFFIX.search(folder.name) and len(inner) < 2 and not folders:
            # Kaggle turns a file into a folder of that name, with the file inside under another.
            listing.scans.append(Scan([*inner, folder][0], _stem(folder.name), folder.parent, not inner))
            continue
        if not paths and not folders:
            listing.empty_folders.append(folder)
        for path in paths:
            _add_file(listing, path)


def _reason_to_skip(folder: Path, files: list[str]) -> str | None:
    if folder.name.startswith(".") or folder.name == "__MACOSX":
        return "hidden or system file"
    if folder.name.lower() == "old":
        return "in a folder of superseded files"
    if CASES in files and "dataset.json" in files:
        return "a dataset that is converted already"
    return None


def _add_file(listing: Listing, path: Path) -> None:
    name, unfinished = _UNFINISHED.subn("", path.name)
    if NIFTI_SUFFIX.search(_COPY_MARK.sub("", name)):
        listing.scans.append(Scan(path, _stem(name), path.parent, bool(unfinished)))
    elif _ARCHIVE.search(name):
        listing.skipped[path] = "an archive; unpack it if it holds more cases"
    else:
        listing.others.append(path)


def _stem(name: str) -> str:
    return NIFTI_SUFFIX.sub("", _COPY_MARK.sub("", name))
