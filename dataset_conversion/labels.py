"""What each number in a mask means. Conversion, restoring, scoring and plots all read it from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from dataset_conversion.errors import InputError


class Tissue(Enum):
    CORE = "non-enhancing core"
    OEDEMA = "oedema"
    ENHANCING = "enhancing tumour"
    CAVITY = "resection cavity"
    CYST = "cyst"
    TUMOUR = "whole tumour"  # in masks that do not divide the tumour


_REGIONS = {
    "WT": {Tissue.CORE, Tissue.OEDEMA, Tissue.ENHANCING, Tissue.CYST, Tissue.TUMOUR},
    "TC": {Tissue.CORE, Tissue.ENHANCING, Tissue.CYST},
    "ET": {Tissue.ENHANCING},
}


@dataclass(frozen=True)
class LabelScheme:
    """The tissue behind each non-zero value of a mask."""

    name: str
    tissues: Mapping[int, Tissue]

    @property
    def regions(self) -> dict[str, tuple[int, ...]]:
        """The values in each of WT, TC and ET, as far as this scheme can tell them."""
        values = {
            region: tuple(value for value, tissue in self.tissues.items() if tissue in members)
            for region, members in _REGIONS.items()
        }
        return {region: members for region, members in values.items() if members}


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        LabelScheme("brats2021", {1: Tissue.CORE, 2: Tissue.OEDEMA, 4: Tissue.ENHANCING}),
        LabelScheme("brats2023", {1: Tissue.CORE, 2: Tissue.OEDEMA, 3: Tissue.ENHANCING}),
        LabelScheme("brats2024", {1: Tissue.CORE, 2: Tissue.OEDEMA, 3: Tissue.ENHANCING, 4: Tissue.CAVITY}),
        LabelScheme("brats2024-ped", {1: Tissue.ENHANCING, 2: Tissue.CORE, 3: Tissue.CYST, 4: Tissue.OEDEMA}),
        LabelScheme("msd", {1: Tissue.OEDEMA, 2: Tissue.CORE, 3: Tissue.ENHANCING}),
        LabelScheme("egd", {1: Tissue.TUMOUR}),
    )
}


def scheme_named(name: str) -> LabelScheme:
    try:
        return SCHEMES[name.lower()]
    except KeyError:
        raise InputError(f"Unknown label scheme {name!r}. Choose one of: {', '.join(SCHEMES)}.") from None
