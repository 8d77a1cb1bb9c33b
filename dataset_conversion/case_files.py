"""Check one case, and write its files the way nnU-Net wants them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from dataset_conversion.alignment import REORIENTED, align, majority
from dataset_conversion.cases import Case, ImageFile
from dataset_conversion.enhancement import contradicts, sample_of
from dataset_conversion.errors import InputError, SchemeError
from dataset_conversion.fingerprints import fingerprints
from dataset_conversion.images import (
    Volume,
    as_mask,
    mask_values,
    read_grid,
    read_volume,
    relabel,
    write_volume,
)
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
        """The label's name while it lies among the images, where another case's image cannot have it."""
        return f"{self.case.name}_label.nii.gz"


@dataclass(frozen=True)
class Converted:
    """A sound case, and what reading it showed."""

    job: Job
    fingerprints: list[str]
    label_values: list[int]
    """In the source's scheme."""
    contradicts_scheme: bool | None
    """Whether the images speak against what the scheme calls enhancing, if they tell."""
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
    case = job.case
    problems: dict[str, type[InputError]] = {}
    changes: dict[Path, str] = {}
    prints: set[str] = set()
    samples: dict[str, np.ndarray] = {}

    def attempt[Result](step: Callable[..., Result], *arguments: object, **options: object) -> Result | None:
        try:
            return step(*arguments, **options)
        except InputError as error:
            problems[str(error)] = type(error)
            return None

    def aligned(volume: Volume | None, marks_bright: bool = False) -> Volume | None:
        outcome = (
            attempt(align, volume, reference, job.copy_header, marks_bright) if volume and reference else None
        )
        if not outcome:
            return None
        moved, change = outcome
        if change:
            changes[moved.path] = change
        return moved

    def convert_image(sequence: str, file: ImageFile, name: str) -> None:
        # One image at a time, so that the next reuses its memory: fresh pages cost half as much as unpacking.
        if image := aligned(reference if file == central else attempt(read_image, file, read_frames)):
            prints.update(fingerprints(image))
            if tumour:
                samples[sequence] = image.scale(image.stored[tumour].copy())
            if brain:
                image = image.with_voxels(np.where(brain.stored, image.voxels, 0))
            if folder:
                _save(image, folder / name)

    read_frames = cache(read_volume)
    grids = {
        file: grid
        for file in case.images.values()
        if (grid := attempt(read_grid, file.path, frames=file.frames))
    }
    central = majority(grids) if grids else None
    reference = attempt(read_image, central, read_frames) if central else None
    brain = aligned(attempt(read_mask, case.brain_mask, SCHEMES["egd"])) if case.brain_mask else None
    label = attempt(read_mask, case.label, job.source_scheme) if case.label else None
    placed = aligned(label, marks_bright=central in map(case.images.get, ("T2", "FLAIR")))
    tumour = sample_of(placed.box) if placed else None
    for (sequence, file), name in zip(case.images.items(), job.image_names, strict=True):
        convert_image(sequence, file, name)
    if problems or not reference:
        raise (SchemeError if SchemeError in problems.values() else InputError)(" ".join(problems))

    values = mask_values(placed) if placed else []
    doubt = None
    if placed and job.source_scheme:
        doubt = contradicts(job.source_scheme, placed.stored[tumour], samples)
        if folder:
            numbers = translation(job.source_scheme, job.dataset_scheme)
            _save(relabel(placed, {value: numbers[value] for value in values}), folder / job.label_name)
    home = label if label and changes.get(label.path) == REORIENTED else reference
    told = [f"{path.name} was {change}" for path, change in changes.items()]
    return Converted(job, sorted(prints), values, doubt, home.header.binaryblock.hex(), told)


def read_image(file: ImageFile, read_frames: Callable[..., Volume]) -> Volume:
    if file.frames == 1:
        return _with_exact_zero(read_volume(file.path))
    return _with_exact_zero(read_frames(file.path, frames=file.frames).frame(file.frame))


def read_mask(path: Path, scheme: LabelScheme) -> Volume:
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
