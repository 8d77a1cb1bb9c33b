"""Faults that a file's name would hide from `segment`, where a case may lack sequences."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dataset_conversion.cases import Case, Identity
from dataset_conversion.sources.plain import patient_folder, without_numbers

OTHER_FORMATS = r".*\.(dcm|ima|nrrd|nhdr|mha|mhd|mgz|img)"
_NO_SEQUENCE = re.compile(
    r"(seg|segm|segmentation|mask|labels?|(?<![a-z])(roi|gt|adc|asl|bold|dsc|dti|dwi|swi))(?![a-z])"
)
_WORD = re.compile(r"[^_. -]+")
_RENAME = "Scans must be NIfTI files whose names end with their sequence, as in case7_t1ce.nii.gz."


def split_patients(cases: Iterable[Case], sequences: Collection[str]) -> dict[str, str]:
    """The incomplete cases that may be one patient with a neighbour, as p7 and p7_post are.

    Neighbours are surely two patients if their names differ only in numbers and they share a sequence,
    or if one is complete, has a name of its own, and begins with another word.
    """
    cases = [case for case in cases if case.images]
    kinds: dict[tuple[Path, str], dict[tuple[str, frozenset[str]], Case]] = defaultdict(dict)
    for case in cases:
        for circle in _circles(case, sequences):
            kinds[circle].setdefault((without_numbers(case.name), frozenset(case.images)), case)
    faults = {}
    for case in filter(lambda case: _lacking(case, sequences), cases):
        neighbours = (kind for circle in _circles(case, sequences) for kind in kinds[circle].items())
        for (pattern, present), other in neighbours:
            if pattern != without_numbers(case.name) or present.isdisjoint(case.images):
                faults[case.name] = (
                    f"It has no {_lacking(case, sequences)}, and {other.paths[0]} may be of the same "
                    "patient. If so, give their files one name before the sequence; if not, a folder each."
                )
                break
    return faults


def overlooked_images(
    unknown: Iterable[Path], cases: Sequence[Case], found: Collection[Identity], sequences: Collection[str]
) -> dict[str, str]:
    """The cases beside an `unknown` image that may be what they lack, and the folders of unnamed patients.

    Args:
        found: All the cases, the faulty ones too.
    """
    known = {identity.name.casefold() for identity in found}
    # TCIA files a case's DICOM under its patient, or under its bare number.
    homes = known | {identity.patient.casefold() for identity in found}
    homes |= {number for name in known for number in re.findall(r"_(\d{5})$", name)}
    residents: dict[Path, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        for path in case.paths:
            for folder in {path.parent, patient_folder(path.parent)}:
                residents[folder][case.name.casefold()] = case
    faults: dict[str, str] = {}
    searched: set[Path] = set()
    for path in unknown:
        name, beside = path.name.casefold(), residents.get(path.parent, {})
        if _NO_SEQUENCE.search(name) or name.removesuffix(".nii.gz") in known:  # the latter is a mask
            continue
        owner = next((start for start in _starts(name) if start in known), None)
        if owner:
            suspects = [beside[owner]] if owner in beside else []
        else:
            suspects = [] if path.parent in searched else list(beside.values())
            searched.add(path.parent)
        for case in suspects:
            if lacking := _lacking(case, sequences):
                faults.setdefault(
                    case.name, f"It has no {lacking}, unless that is {path}. {_RENAME} Rename it, or move it."
                )
        if not owner and not _in_a_case_s_folder(path, homes, residents):
            faults.setdefault(
                str(path.parent), f"{path.name} belongs to no case. {_RENAME} Convert, rename or move it."
            )
    return faults


def _circles(case: Case, sequences: Collection[str]) -> Iterator[tuple[Path, str]]:
    """Only cases that share one of these may be the same patient."""
    folder = case.paths[0].parent
    yield folder, re.split(r"[_. #-]", without_numbers(case.name))[0]
    if _lacking(case, sequences) or case.name == patient_folder(folder).name:
        yield folder, "*"


def _lacking(case: Case, sequences: Collection[str]) -> str:
    return " or ".join(sequence for sequence in sequences if sequence not in case.images)


def _starts(name: str) -> Iterator[str]:
    """Up to the end of each word, the longest first."""
    return (name[: word.end()] for word in reversed(list(_WORD.finditer(name))))


def _in_a_case_s_folder(path: Path, names: Collection[str], residents: Mapping[Path, Collection]) -> bool:
    return any(
        folder.name.casefold() in names or len(residents.get(folder, ())) == 1 for folder in path.parents
    )
