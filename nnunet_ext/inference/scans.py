"""One patient's scans: finding them, reading them, and refusing what would give a wrong mask."""

import itertools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import xxhash

from dataset_conversion.alignment import align, majority
from dataset_conversion.case_files import read_image, read_mask
from dataset_conversion.cases import (
    LABEL,
    SEQUENCE_BY_SPELLING,
    Case,
    Choices,
    Identity,
    ImageFile,
    chosen_sequences,
)
from dataset_conversion.errors import InputError
from dataset_conversion.fingerprints import fingerprints
from dataset_conversion.images import NIFTI_SUFFIX, Volume, read_volume
from dataset_conversion.labels import SCHEMES
from dataset_conversion.listing import list_files
from dataset_conversion.sources import SOURCES
from dataset_conversion.sources.base import Claim
from dataset_conversion.sources.plain import plain_claims, without_numbers
from dataset_conversion.tables import simplified


@dataclass(frozen=True)
class Scans:
    """A patient's sequences on one grid, which is that of `reference`. A blank file counts as missing."""

    images: dict[str, Volume]
    reference: Volume
    marks: set[str]
    """Hashes of the scans' voxels and of their paths. Scans that share none are of another patient."""


def case_of_files(files: Mapping[str, Path | str], wanted: Collection[str], name: str | None) -> Case:
    """The case of those `files`, by sequence, that are `wanted`. Without a `name`, theirs suggest one."""
    if len(chosen_sequences(files)) < len(files):
        raise InputError(f"Two of {', '.join(files)} are the same sequence. Give each once.")
    paths = {SEQUENCE_BY_SPELLING[simplified(key)]: Path(path).absolute() for key, path in files.items()}
    for sequence, path in paths.items():
        if not path.is_file():
            raise InputError(f"The {sequence} file {path} does not exist. Check the path.")
    listing = list_files(list(paths.values()))
    sources = [source(listing, Choices()) for source in SOURCES]
    known = {
        claim.file.path: claim for scan in listing.scans for one in sources for claim in one.claims(scan)
    }
    plain = {claim.file.path: claim for scan in listing.scans for claim in plain_claims(scan)}
    _check_against_names(paths, known, plain)
    first, claims = next(iter(paths.values())), [*known.values(), *plain.values()]
    suggested = claims[0].identity.name if claims else NIFTI_SUFFIX.sub("", first.name)
    name = suggested if name is None else name
    if not name or name.startswith(".") or Path(name).name != name:
        raise InputError(f"The case's name {name!r} cannot be a file name. Give another with --name.")
    images = {sequence: ImageFile(paths[sequence]) for sequence in wanted if sequence in paths}
    return Case(Identity(name, name, "files", None), images)


def _check_against_names(
    paths: Mapping[str, Path], known: Mapping[Path, Claim], plain: Mapping[Path, Claim]
) -> None:
    """Refuse files whose names show a mix-up, which their voxels would not: a download has one grid.

    The names of a known source are believed. Another, such as post_T1, only if two files are crossed.
    """
    claims = {**plain, **known}
    wrong = {
        sequence: claims[path].role
        for sequence, path in paths.items()
        # `read_scans` names a file that is given twice.
        if path in claims and paths.get(claims[path].role) != path
    }
    for sequence, role in wrong.items():
        if paths[sequence] in known or role in wrong:
            raise InputError(
                f"{paths[sequence]} is given as {sequence}, but by its name it is "
                f"{'a mask' if role == LABEL else role}. Correct the option, or the file's name."
            )
    cases = sorted({claim.identity.name for claim in known.values()})
    names = [claim.identity.name for claim in claims.values()]
    # Where two files agree, a third's other number is another patient's, and not that of a series.
    for twice in (name for name in names if names.count(name) > 1 and len(cases) < 2):
        cases = sorted({name for name in names if without_numbers(name) == without_numbers(twice)})
    if len({case.casefold() for case in cases}) > 1:
        raise InputError(f"By their names, the files are of {' and '.join(cases)}. Give those of one case.")


def read_scans(case: Case) -> Scans:
    read_frames = cache(read_volume)
    volumes = {sequence: read_image(file, read_frames) for sequence, file in case.images.items()}
    prints = {sequence: fingerprints(volume) for sequence, volume in volumes.items()}
    for one, other in itertools.combinations(volumes, 2):
        if prints[one] & prints[other]:
            raise InputError(
                f"{one} ({volumes[one].path}) and {other} ({volumes[other].path}) are the same image. "
                "Give each sequence its own file."
            )
    volumes = {name: volume.with_voxels(volume.voxels) for name, volume in volumes.items() if prints[name]}
    if not volumes:
        raise InputError("It has no scan that the model reads, or only blank ones. Complete its files.")
    central = majority({case.images[sequence]: volume.grid for sequence, volume in volumes.items()})
    home = next(sequence for sequence in volumes if case.images[sequence] == central)

    def aligned(name: str, volume: Volume) -> Volume:
        try:
            return align(volume, volumes[home], copy_header=False)[0]
        except InputError:
            raise InputError(
                f"{name} ({volume.path}: {volume.grid}) does not lie on the grid of {home} "
                f"({volumes[home].grid}). Register and resample it to {home}."
            ) from None

    images = {sequence: aligned(sequence, volume) for sequence, volume in volumes.items()}
    if case.brain_mask:
        brain = aligned("The brain mask", read_mask(case.brain_mask, SCHEMES["egd"])).stored
        images = {key: image.with_voxels(np.where(brain, image.voxels, 0)) for key, image in images.items()}
    places = {xxhash.xxh3_128_hexdigest(os.fsencode(image.path.resolve())) for image in images.values()}
    return Scans(images, images[home], places.union(*prints.values()))
