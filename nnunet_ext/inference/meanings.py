"""What a model's inputs and outputs are, from the names in its dataset.json."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dataset_conversion.cases import SEQUENCE_BY_SPELLING, SEQUENCES
from dataset_conversion.errors import InputError
from dataset_conversion.labels import (
    LabelScheme,
    Tissue,
    scheme_named,
    scheme_of_dataset,
    spelling,
    trained_regions,
    translation,
)
from dataset_conversion.tables import simplified

# Simplified, and with "tumor" for "tumour". A region means the tissue that no smaller region covers.
_NAMES = {
    Tissue.TUMOUR: ("wt", "wholetumor", "tumor"),
    Tissue.OEDEMA: ("edema", "oedema", "ed", "snfh", "peritumoraledema"),
    Tissue.CORE: ("tc", "tumorcore", "nonenhancingtumor", "nonenhancingcore", "necrosis", "ncr", "netc"),
    Tissue.ENHANCING: ("et", "enhancing", "enhancingtumor"),
    Tissue.CAVITY: ("rc", "cavity", "resectioncavity"),
}
_TISSUE_BY_NAME = {name: tissue for tissue, names in _NAMES.items() for name in names}


def channel_sequences(dataset: Mapping[str, Any], path: Path) -> tuple[str, ...]:
    """The sequence in each of the model's channels."""
    named = dataset.get("channel_names") or dataset["modality"]
    names = [str(named[key]) for key in sorted(named, key=int)]
    sequences = tuple(SEQUENCE_BY_SPELLING.get(simplified(name), "") for name in names)
    if "" in sequences or len(set(sequences)) < len(sequences):
        raise InputError(
            f"{path} calls its channels {', '.join(names)}, which does not tell their sequences. "
            f"If you know them, write them there, each once, from: {', '.join(SEQUENCES)}."
        )
    return sequences


@dataclass(frozen=True)
class Labels:
    """A model's labels.

    Attributes:
        outputs: The mask's values for each of the network's outputs, by its name in dataset.json.
        scheme: The tissue behind each value, if the names tell.
    """

    outputs: dict[str, tuple[int, ...]]
    scheme: LabelScheme | None

    @classmethod
    def of(cls, dataset: Mapping[str, Any], has_regions: bool, path: Path) -> Labels:
        entries = {
            name: tuple(int(value) for value in np.atleast_1d(values))
            for name, values in dataset["labels"].items()
            if name != "ignore"
        }
        foreground = {name: values for name, values in entries.items() if any(values)}
        if has_regions:
            foreground = _as_painted(foreground, dataset["regions_class_order"], path)
        outputs = foreground if has_regions else dict(sorted(entries.items(), key=lambda entry: entry[1]))
        with suppress(InputError):
            return cls(outputs, scheme_of_dataset(dataset))
        return cls(outputs, _scheme_by_names(foreground))

    @property
    def regions(self) -> dict[str, tuple[int, ...]]:
        """What is measured and drawn."""
        own = {name: values for name, values in self.outputs.items() if any(values)}
        return trained_regions(self.scheme) if self.scheme else own

    @property
    def meanings(self) -> list[object]:
        """Equal for two models whose outputs can be averaged, however each numbers its labels."""
        if not self.scheme:
            return list(self.outputs.items())
        return [{self.scheme.tissues.get(value) for value in values} for values in self.outputs.values()]

    def renumbering(self, target: LabelScheme) -> dict[int, int]:
        if not self.scheme:
            raise InputError(
                f"The model's labels ({', '.join(self.outputs)}) do not tell which tissues they are, so they "
                "cannot be renumbered. Leave --labels out."
            )
        numbers = translation(self.scheme, target)
        if lost := [value for value in self.scheme.regions.get("WT", ()) if not numbers[value]]:
            raise InputError(
                f"--labels {target.name} has no value for the model's {self.scheme.tissues[lost[0]].value}. "
                "Leave --labels out, or name another scheme."
            )
        return numbers


def _as_painted(
    regions: Mapping[str, tuple[int, ...]], order: Sequence[int], path: Path
) -> dict[str, tuple[int, ...]]:
    """nnU-Net paints the regions in turn with the values of `order`, whatever the training masks held."""
    for earlier, later in itertools.combinations(regions, 2):
        if set(regions[earlier]) <= set(regions[later]):
            raise InputError(
                f"{path} lists the region {earlier} before {later}, which would paint over all of it. "
                "Restore the file that the model was trained with, or train with the largest region first."
            )
    painted = list(zip(map(set, regions.values()), map(int, order), strict=True))
    return {
        name: tuple(sorted({value for part, value in painted if part <= set(values)}))
        for name, values in regions.items()
    }


def _scheme_by_names(entries: Mapping[str, tuple[int, ...]]) -> LabelScheme | None:
    tissues: dict[int, Tissue] = {}
    for name, values in sorted(entries.items(), key=lambda entry: -len(entry[1])):
        tissue = _TISSUE_BY_NAME.get(simplified(name).replace("tumour", "tumor"))
        if tissue is None:
            return None
        divided = tissue is Tissue.TUMOUR and len(values) > 1
        tissues |= dict.fromkeys(values, Tissue.OEDEMA if divided else tissue)
    told = set(tissues.values()) - {Tissue.CAVITY}
    if told != {Tissue.TUMOUR} and not (Tissue.CORE in told and told & {Tissue.OEDEMA, Tissue.TUMOUR}):
        return None  # a part of the tumour would be reported as all of WT or TC
    with suppress(InputError):  # if one tissue has two values
        return scheme_named(spelling(tissues))
    return None
