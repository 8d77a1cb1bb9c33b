"""Which label scheme two folders of masks are in. The same numbers mean other tissues in other datasets."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from dataset_conversion.errors import InputError
from dataset_conversion.images import read_volume
from dataset_conversion.labels import SCHEMES, LabelScheme, scheme_named, scheme_of_dataset
from nnunet_ext.evaluation.masks import labels_in

_DESCRIBED_IN = {"labelsTr": "..", "labelsTs": "..", "gt_segmentations": "..", "validation": "../.."}
_NAMES_WITH_ET_AS_4 = re.compile(r"brats(18|19|20|2021)_|ucsf-pdgm-|upenn-gbm-", re.IGNORECASE)


def choose_scheme(
    truth_dir: Path, prediction_dir: Path, truths: Mapping[str, Path], labels: str | None
) -> LabelScheme:
    """The scheme that is named, recorded in the truth's dataset, or the only one that fits the truth."""
    recorded = {folder: _recorded_scheme(folder) for folder in (truth_dir, prediction_dir)}
    scheme = scheme_named(labels) if labels else recorded[truth_dir] or _only_fit(truths)
    for folder, known in recorded.items():
        if known and any(
            scheme.tissues.get(value, tissue) != tissue for value, tissue in known.tissues.items()
        ):
            raise InputError(
                f"By its dataset.json, {folder} holds {known.legend}, but {scheme.name} means "
                f"{scheme.legend}. Give --labels {known.name} if both folders are in that scheme. Otherwise, "
                "`nnunet-ext restore` gives predictions the labels of the original download."
            )
    return scheme


def _recorded_scheme(folder: Path) -> LabelScheme | None:
    """nnU-Net keeps a dataset.json among the masks that it predicts, or in a folder above them."""
    folder = folder.resolve()
    path = folder / _DESCRIBED_IN.get(folder.name, ".") / "dataset.json"
    try:
        return scheme_of_dataset(dict(json.loads(path.read_bytes())))
    except OSError, ValueError, TypeError:  # none, or one of another making, which proves nothing
        return None


def _only_fit(truths: Mapping[str, Path]) -> LabelScheme:
    # 1, 2 and 4 alone could be 2024 masks that happen to lack label 3, so the names must rule that out.
    older = all(_NAMES_WITH_ET_AS_4.match(case) for case in truths)
    seen: set[int] = set()
    for case, path in truths.items():
        seen |= labels_in(read_volume(path))
        fitting = [scheme for scheme in SCHEMES.values() if seen.issubset(scheme.tissues)]
        if not fitting:
            raise InputError(
                f"Case {case}: {path} holds labels that no known scheme has, such as {max(seen, key=abs)}. "
                "If it is a mask, say what they mean, as in --labels 1:core,2:oedema,5:enhancing."
            )
        if older and 4 in seen and SCHEMES["brats2021"] in fitting:
            return SCHEMES["brats2021"]
        if 3 in seen:
            break
    if seen <= {1}:
        return SCHEMES["egd"]  # scores the whole tumour alone, which label 1 is part of in every scheme
    choices = "".join(f"\n  --labels {scheme.name}: {scheme.legend}" for scheme in fitting)
    raise InputError(
        f"The true masks hold the labels {', '.join(map(str, sorted(seen)))}, "
        f"which fit several schemes. Name the right one:{choices}"
    )
