"""A case as it lies in a download: who it is, and which file holds what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dataset_conversion.errors import InputError
from dataset_conversion.tables import simplified

SEQUENCES = ("T1", "T1ce", "T2", "FLAIR")
LABEL = "label"

_SPELLINGS = {
    "T1": ("t1", "t1n", "t1w", "t1pre", "t1native"),
    "T1ce": ("t1ce", "t1c", "t1gd", "t1gad", "t1post", "t1wce"),
    "T2": ("t2", "t2w"),
    "FLAIR": ("flair", "t2f", "t2flair"),
}
SEQUENCE_BY_SPELLING = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def chosen_sequences(names: Iterable[str]) -> tuple[str, ...]:
    """The named sequences in channel order, whatever order and spelling they came in."""
    wanted = {name: SEQUENCE_BY_SPELLING.get(simplified(name)) for name in names}
    unknown = [name for name, sequence in wanted.items() if sequence is None]
    if unknown or not wanted:
        raise InputError(f"Unknown sequence {', '.join(unknown)!r}. Choose from: {', '.join(SEQUENCES)}.")
    return tuple(sequence for sequence in SEQUENCES if sequence in wanted.values())


@dataclass(frozen=True)
class Choices:
    """Which of a download's files to use."""

    format: str | None = None
    sequences: tuple[str, ...] = SEQUENCES
    bias_corrected: bool = False
    automatic_labels: bool = False
    brain_mask: bool = False
    to_segment: bool = False
    """Labels are passed over, a case may lack sequences, and a file needs only its sequence in its name."""

    @property
    def roles(self) -> tuple[str, ...]:
        return self.sequences if self.to_segment else (*self.sequences, LABEL)


@dataclass(frozen=True)
class Identity:
    """What a case's ID tells."""

    name: str
    patient: str
    source: str
    scheme: str | None
    """The name of the label scheme, unless the ID fits several."""
    alias: str | None = None
    """The patient's name in a later edition, where one name follows from the other."""


@dataclass(frozen=True)
class ImageFile:
    path: Path
    frame: int = 0
    frames: int = 1
    """More than one in a 4D file."""


@dataclass(frozen=True)
class Case:
    identity: Identity
    images: Mapping[str, ImageFile]
    """By sequence, in channel order."""
    label: Path | None = None
    label_origin: str = ""
    brain_mask: Path | None = None

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def source(self) -> str:
        return self.identity.source

    @property
    def paths(self) -> list[Path]:
        """Every file that the case is read from."""
        return [
            path
            for path in (*(file.path for file in self.images.values()), self.label, self.brain_mask)
            if path
        ]


@dataclass
class Findings:
    """What a search of downloads turned up."""

    cases: list[Case] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    """The names of cases that cannot be used, with the causes."""
    skipped: dict[Path, str] = field(default_factory=dict)
    """Files and folders that were not used, with the reason."""
    sources_in: dict[Path, set[str]] = field(default_factory=dict)
    """The sources in each folder or table that was searched, by its resolved path."""


def source_named(name: str, sources: Iterable[str], option: str) -> str:
    """The one source that a user's name, or the start of it, means."""
    known = sorted(set(sources))
    exact = [source for source in known if simplified(source) == simplified(name)]
    matches = exact or [source for source in known if simplified(source).startswith(simplified(name))]
    if len(matches) != 1:
        raise InputError(f"{option} {name} must name one of the sources that were found: {', '.join(known)}.")
    return matches[0]
