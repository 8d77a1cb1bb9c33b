"""What a source has to say about itself: its IDs, and what each of its files is."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from dataset_conversion.cases import Case, Choices, Identity, ImageFile
from dataset_conversion.listing import Listing, Scan

AUTOMATIC_DECLINED = "automatic label; --automatic-labels uses these"


@dataclass(frozen=True)
class Claim:
    """That a file is a sequence, or the label, of a case."""

    identity: Identity
    role: str
    file: ImageFile
    origin: str = "expert"
    """Who made a label."""
    rank: int = 0
    """A claim replaces those of a lower rank."""
    declined: str | None = None
    """Why the user's choices rule this file out."""
    unfinished: bool = False


class Source(ABC):
    """A dataset's layout. Unless `claims` is overridden, its files are named <ID>_<token> or <ID>-<token>."""

    formats: ClassVar[tuple[str, ...]]
    """Its names for --format."""
    id_pattern: ClassVar[str]
    """A regular expression for an ID, matched in any letter case."""
    roles: ClassVar[Mapping[str, str]]
    """The sequence, or `LABEL`, for each token in lower case."""

    def __init__(self, listing: Listing, choices: Choices) -> None:
        self.listing = listing
        self.choices = choices

    @abstractmethod
    def identity(self, match: re.Match[str]) -> Identity:
        """What an ID that matched `id_pattern` tells."""

    def identify(self, name: str) -> Identity | None:
        match = re.fullmatch(self.id_pattern, name, re.IGNORECASE)
        return self.identity(match) if match else None

    def identify_folder(self, name: str) -> Identity | None:
        return self.identify(name)

    def claims(self, scan: Scan) -> list[Claim]:
        match = re.fullmatch(rf"(?:{self.id_pattern})[_-](?P<token>.+)", scan.stem, re.IGNORECASE)
        token = match["token"].lower() if match else ""
        if not match or token not in self.roles:
            return []
        return [self.refine(Claim(self.identity(match), self.roles[token], ImageFile(scan.path)), token)]

    def refine(self, claim: Claim, token: str) -> Claim:
        """The place to rank or decline a claim."""
        return claim

    def complete(self, case: Case) -> Case:
        """The place to add what does not follow from the names of a case's files."""
        return case
