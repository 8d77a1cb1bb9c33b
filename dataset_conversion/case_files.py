"""Check one case, and write its files the way nnU-Net wants them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from dataset_conversion.alignment import REORIENTED, align, reference_of
from dataset_conversion.cases import Case, ImageFile
from dataset_conversion.errors import InputError
from dataset_conversion.fingerprints import fingerprints
from dataset_conversion.images import Volume, as_mask, mask_values, read_volume, relabel, write_volume
from dataset_conversion.labels import SCHEMES, LabelScheme, translation


@dataclass(frozen=True)
class Job:
    """Everything but the files' contents that decides what is written for a case."""

    case: Case
    source_scheme: LabelScheme | None
    dataset_scheme: LabelScheme
    copy_header: bool

    @property
    def image_names(self) -> list[str]:
        return [f"{self.case.name}_{channel:04d}.nii.gz" for channel in range(len(self.case.images))]

    @property
    def label_name(self) -> str:
        return f"{self.case.name}.nii.gz"


@dataclass(frozen=True)
class Converted:
    """A sound case, and what reading it showed."""

    job: Job
    fingerprints: list[str]
    label_values: list[int]
    """In the source's scheme."""
    source_header: str
    """In hexadecimal: the grid that `restore` returns to."""
    changes: list[str]

    @property
    def case(self) -> Case:
        return self.job.case

    @property
    def has_et(self) -> bool:
        scheme = self.job.source_scheme
        return scheme is not None and not set(scheme.regions.get("ET", ())).isdisjoint(self.label_values)


def convert_case(job: Job, folder: Path | None) -> Converted:
    """Check a case, and write it to `folder` unless that is None. The error names all of its faulty files."""
    case, problems, changes = job.case, [], []

    def attempt(step: Callable[[], Volume]) -> Volume | None:
        try:
            return step()
        except InputError as error:
            problems.append(str(error))
            return None

    def aligned(volume: Volume) -> Volume:
        moved, change = align(volume, reference, job.copy_header)
        if change:
            changes.append(f"{volume.path.name} was {change}")
        return moved

    read = cache(read_volume)  # once for a 4D file
    images = [image for file in case.images.values() if (image := attempt(partial(_read_image, file, read)))]
    label = (
        attempt(partial(_read_mask, case.label, job.source_scheme))
        if case.label and job.source_scheme
        else None
    )
    brain = attempt(partial(_read_mask, case.brain_mask, SCHEMES["egd"])) if case.brain_mask else None
    if images:
        reference = reference_of(images)
        images = [moved for image in images if (moved := attempt(partial(aligned, image)))]
        brain = attempt(partial(aligned, brain)) if brain else None
        placed = attempt(partial(aligned, label)) if label else None
    if problems:
        raise InputError(" ".join(dict.fromkeys(problems)))

    prints = sorted(set().union(*map(fingerprints, images)))
    values = mask_values(placed) if placed else []
    if folder:
        for image, name in zip(images, job.image_names, strict=True):
            _save(
                image.with_voxels(np.where(brain.stored, image.voxels, 0)) if brain else image, folder / name
            )
        if placed and job.source_scheme:
            numbers = translation(job.source_scheme, job.dataset_scheme)
            _save(relabel(placed, {value: numbers[value] for value in values}), folder / job.label_name)
    home = label if label and f"{label.path.name} was {REORIENTED}" in changes else reference
    return Converted(job, prints, values, home.header.binaryblock.hex(), changes)


def _read_image(file: ImageFile, read: Callable[..., Volume]) -> Volume:
    volume = read(file.path, frames=file.frames)
    return _with_exact_zero(volume.frame(file.frame) if file.frames > 1 else volume)


def _read_mask(path: Path, scheme: LabelScheme) -> Volume:
    return as_mask(read_volume(path), scheme)


def _with_exact_zero(volume: Volume) -> Volume:
    """Mend a background that integer scaling has moved off 0, as nnU-Net crops and normalises by `!= 0`."""
    if not volume.is_scaled or volume.stored.dtype.kind == "f":
        return volume
    corner = volume.stored[:1, 0, 0]
    if not 0 < abs(volume.scale(corner)[0]) < abs(volume.slope) / 2:
        return volume
    return volume.with_voxels(np.where(volume.stored == corner[0], 0, volume.voxels))


def _save(volume: Volume, path: Path) -> None:
    if volume.copyable:
        shutil.copyfile(volume.path, path)
    else:
        write_volume(volume, path)
