"""What each number in a mask means. Conversion, restoring, scoring and plots all read it from here."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from dataset_conversion.errors import InputError, SchemeError

NAME_THE_SCHEME = "Find out what its numbers mean, and name that scheme with --labels."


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
    spelled_out: bool = field(default=False, compare=False)
    """Whether the user gave each number's meaning, which the images are then not asked to confirm."""

    @property
    def regions(self) -> dict[str, tuple[int, ...]]:
        """The values in each of WT, TC and ET, as far as this scheme can tell them."""
        values = {
            region: tuple(value for value, tissue in self.tissues.items() if tissue in members)
            for region, members in _REGIONS.items()
        }
        return {region: members for region, members in values.items() if members}

    def check_values(self, values: Iterable[int], where: object, remedy: str = NAME_THE_SCHEME) -> None:
        """Refuse a mask that holds values outside this scheme."""
        strange = sorted(set(values) - {0, *self.tissues})
        if strange:
            listed = ", ".join(map(str, strange[:8])) + (", ..." if len(strange) > 8 else "")
            published = {value for scheme in SCHEMES.values() for value in scheme.tissues}
            raise (SchemeError if published.issuperset(strange) else InputError)(
                f"{where} holds the label {listed}, which the scheme {self.name} lacks ({self.legend}). "
                f"{remedy}"
            )

    @property
    def legend(self) -> str:
        return ", ".join(f"{value} {tissue.value}" for value, tissue in self.tissues.items())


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


_OWN_REGIONS = {"cavity": Tissue.CAVITY, "cyst": Tissue.CYST}
_STAND_INS = {Tissue.CYST: Tissue.CORE}  # in the same regions


def scheme_named(name: str) -> LabelScheme:
    """A scheme from `SCHEMES`, or one that is spelled out, such as `1:enhancing,2:core,3:oedema`."""
    if name.lower() in SCHEMES:
        return SCHEMES[name.lower()]
    words = [tissue.name.lower() for tissue in Tissue]
    pairs = [
        re.fullmatch(rf"\s*(\d{{1,3}}):\s*({'|'.join(words)})\s*", part) for part in name.lower().split(",")
    ]
    tissues = dict(sorted({int(pair[1]): Tissue[pair[2].upper()] for pair in pairs if pair}.items()))
    if len(set(tissues.values())) < len(pairs) or not all(0 < value < 256 for value in tissues):
        raise InputError(
            f"Unknown label scheme {name!r}. Choose one of: {', '.join(SCHEMES)}. Or spell it out, like "
            f"1:enhancing,2:core,3:oedema, with values up to 255 and each of {', '.join(words)} only once."
        )
    return replace(_scheme_of(tissues), spelled_out=True)


def spelling(tissues: Mapping[int, Tissue]) -> str:
    """As `scheme_named` takes it, such as `1:core,2:oedema,4:enhancing`."""
    return ",".join(f"{value}:{tissue.name.lower()}" for value, tissue in tissues.items())


def _scheme_of(tissues: Mapping[int, Tissue]) -> LabelScheme:
    known = (scheme for scheme in SCHEMES.values() if scheme.tissues == tissues)
    return next(known, LabelScheme(spelling(tissues), tissues))


def common_scheme(schemes: Iterable[LabelScheme]) -> LabelScheme:
    """The numbers in a dataset made of these schemes: those of BraTS 2023, then the cavity and the cyst."""
    present = {tissue for scheme in schemes for tissue in scheme.tissues.values()}
    if Tissue.TUMOUR in present:
        return SCHEMES["egd"]
    extra = [tissue for tissue in _OWN_REGIONS.values() if tissue in present]
    return _scheme_of(dict(enumerate([Tissue.CORE, Tissue.OEDEMA, Tissue.ENHANCING, *extra], start=1)))


def translation(source: LabelScheme, target: LabelScheme) -> dict[int, int]:
    """The value in `target` for each value of `source`. A tissue that it lacks stays in its regions."""
    values = {tissue: value for value, tissue in target.tissues.items()}

    def translate(tissue: Tissue) -> int:
        candidates = (tissue, _STAND_INS.get(tissue), Tissue.TUMOUR if tissue in _REGIONS["WT"] else None)
        return next((values[candidate] for candidate in candidates if candidate in values), 0)

    return {value: translate(tissue) for value, tissue in source.tissues.items()}


def trained_regions(scheme: LabelScheme) -> dict[str, tuple[int, ...]]:
    """WT, TC and ET, and then a region each for the cavity and the cyst."""
    values = {tissue: value for value, tissue in scheme.tissues.items()}
    return scheme.regions | {name: (values[own],) for name, own in _OWN_REGIONS.items() if own in values}


def dataset_labels(scheme: LabelScheme) -> dict[str, Any]:
    """The entries of dataset.json for a scheme from `common_scheme`. Their order matters: never sort them."""
    regions = trained_regions(scheme)
    if len(regions) == 1:
        return {"labels": {"background": 0, "WT": 1}}
    # nnU-Net paints the regions one over the other, so each gets the value that no later one covers.
    members = list(regions.values())
    painted = [min(set(region).difference(*members[i + 1 :])) for i, region in enumerate(members)]
    labels = {"background": 0} | {name: list(values) for name, values in regions.items()}
    return {"labels": labels, "regions_class_order": painted}


def scheme_of_dataset(dataset_json: Mapping[str, Any]) -> LabelScheme:
    """The scheme of the masks and predictions of a dataset that `convert` wrote."""
    for scheme in map(common_scheme, itertools.product(SCHEMES.values(), repeat=2)):
        if all(dataset_json.get(key) == value for key, value in dataset_labels(scheme).items()):
            return scheme
    raise InputError(
        f"The labels in dataset.json, {dataset_json.get('labels')}, are not ones that `nnunet-ext convert` "
        "writes, so their meaning is unknown. Convert the download with that command."
    )
