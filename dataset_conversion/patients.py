"""Work out which cases are one patient, within and across sources, and which cases leave that in doubt."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from dataset_conversion.cases import Identity
from dataset_conversion.errors import InputError
from dataset_conversion.mappings import EDITIONS_TABLE, RENAMING_TABLE, TCIA_TABLE, UCSF_TABLE, Mappings
from dataset_conversion.sources import identify

_REPEAT_SCANS = range(1538, 1657)  # in BraTS 2021; also all training cases of UCSF-PDGM_Additional
_LAST_NUMBER_OF_2021 = 1666
# UCSF-PDGM's patients with two exams. BraTS has two of them twice, so it needs these links even on its own.
_FOLLOWED_UP = {391: (716,), 396: (538,), 409: (539,), 429: (557, 639), 431: (499,), 433: (626, 758)}

# Cohorts are the sources that share a way of naming patients.
_COHORTS = {
    "BraTS2018": "2019",
    "BraTS2019": "2019",
    "BraTS2020": "2020",
    "BraTS2021": "2021",
    "BraTS2023-GLI": "2021",
    "BraTS2024-GLI": "2021",
    "UCSF-PDGM": "ucsf",
    "UPENN-GBM": "upenn",
    "MSD": "msd",
}
_OVERLAPS = (
    ("2019", "2020"),
    ("2019", "2021"),
    ("2020", "2021"),
    ("2019", "upenn"),
    ("2020", "upenn"),
    ("2021", "upenn"),
    ("2021", "ucsf"),
)
# The tables link each cohort to BraTS 2021, and through that to the others.
_TABLES_FOR = {
    "2019": (RENAMING_TABLE, EDITIONS_TABLE),
    "2020": (RENAMING_TABLE, EDITIONS_TABLE),
    "upenn": (TCIA_TABLE,),
    "ucsf": (TCIA_TABLE, UCSF_TABLE),
}
_OVERLAP_WITH_MSD = ("2019", "2020", "2021", "upenn")


@dataclass(frozen=True)
class Patients:
    of_case: dict[str, str]
    doubtful: dict[str, str]
    """Cases that may be the patient of another case without any table saying which, and why."""


def require_tables(labelled: Iterable[Identity], mappings: Mappings, allow_doubt: bool) -> None:
    """Refuse to pool sources that share patients without the tables that say which."""
    sources = {cohort: cases[0].source for cohort, cases in _by_cohort(labelled).items()}
    linked = {"2021", *_linked_cohorts(mappings.rows)}
    problems = [
        f"{sources[first]} and {sources[second]} share patients. To find them, pass --mapping with"
        + "\nor".join(f"\n  {table}" for table in _TABLES_FOR[cohort])
        for first, second in _OVERLAPS
        if first in sources and second in sources
        for cohort in (first, second)
        if cohort not in linked
    ]
    partners = [sources[cohort] for cohort in _OVERLAP_WITH_MSD if cohort in sources]
    if "msd" in sources and partners and not allow_doubt:
        problems.append(
            f"MSD Task01 comes from BraTS 2016 and 2017 and shares patients with {' and '.join(partners)}, "
            "and no table says which. Leave MSD out, or pool them knowingly with --folds nnunet."
        )
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))


def link_patients(
    cases: Sequence[Identity],
    labelled: Collection[str],
    mappings: Mappings,
    fingerprints: Mapping[str, Iterable[str]],
) -> Patients:
    """Group cases by their IDs, by the tables' rows and by identical images."""
    groups = DisjointSet()
    known = [*(one for case in cases for one in _published(case)), *itertools.chain(*mappings.rows)]

    def join(*names: str | None) -> None:
        keys = [_key(name) for name in names if name]
        for key in keys:
            groups.add(key)
            groups.merge(keys[0], key)

    for identity in known:
        join(identity.patient, identity.alias)
    for patient, numbers in _FOLLOWED_UP.items():
        join(f"UCSF-PDGM-{patient:04d}", *(f"BraTS-GLI-{number:05d}" for number in numbers))
    for row in mappings.rows:
        join(*(identity.patient for identity in row))
    for case in cases:
        images = (f"image {digest}" for digest in fingerprints.get(case.name, ()))
        join(case.patient, *(one.patient for one in _published(case)), *images)

    def group(identity: Identity) -> str:
        return groups[_key(identity.patient)]

    names: dict[str, str] = {}
    for case in sorted(cases, key=lambda case: case.patient):
        names.setdefault(group(case), case.patient)

    # A patient from a collection's hospital is in doubt until some ID in that collection is linked to them.
    usable = [case for case in cases if case.name in labelled]
    present = {one.source for case in usable for one in _published(case)}
    additional = {one: "UCSF-PDGM" for one in known if _number(one) in _REPEAT_SCANS} | mappings.additional
    unlinked = {(group(one), collection) for one, collection in additional.items() if collection in present}
    doubts = dict(sorted(unlinked - {(group(one), one.source) for one in known}))
    numbered = {group(one) for one in known if _number(one) >= 0}
    doubtful = dict.fromkeys(
        _unlisted(usable, mappings, group, numbered),
        "missing from the --mapping tables, so perhaps a patient of another source; give the whole tables",
    )
    for case in usable:
        repeats = [
            one for one in _published(case) if one.source == "BraTS2021" and _number(one) in _REPEAT_SCANS
        ]
        if any(one.name not in mappings.renamed for one in repeats):
            doubtful[case.name] = (
                "a repeat scan of a BraTS 2021 patient whose first scan has another number; "
                f"--mapping links the two with {RENAMING_TABLE}"
            )
        elif collection := doubts.get(group(case)):
            doubtful[case.name] = (
                f"in {collection}_Additional, so perhaps a {collection} patient; no table tells"
            )
    return Patients({case.name: names[group(case)] for case in cases}, doubtful)


def _unlisted(
    cases: Sequence[Identity], mappings: Mappings, group: Callable[[Identity], str], numbered: set[str]
) -> set[str]:
    """The cases that could leak because a table lacks their rows. `numbered` patients are in BraTS 2021."""
    members = _by_cohort(cases)
    pairs = [pair for pair in _OVERLAPS if set(pair) <= set(members)]
    found: set[str] = set()
    for cohort, partner in (order for pair in pairs for order in (pair, pair[::-1]) if order[0] != "2021"):
        tables = (table for table in mappings.tables if cohort in _linked_cohorts(table))
        listed = {group(one) for table in tables for row in table for one in row}
        own = [case for case in members[cohort] if group(case) not in listed]
        if cohort in ("upenn", "ucsf"):
            # A whole table lists all of one side. If both have strangers, losing the fewer ends the doubt.
            suspects = numbered - listed
            own = min([case for case in members[partner] if group(case) in suspects], own, key=len)
        found.update(case.name for case in own)
    return found


def _by_cohort(cases: Iterable[Identity]) -> dict[str, list[Identity]]:
    members: dict[str, list[Identity]] = {}
    for case in cases:
        for known in _published(case):
            is_new = known.source == "BraTS2024-GLI" and _number(known) > _LAST_NUMBER_OF_2021
            if known.source in _COHORTS and not is_new:
                members.setdefault(_COHORTS[known.source], []).append(case)
    return {cohort: list(dict.fromkeys(found)) for cohort, found in members.items()}


def _linked_cohorts(rows: Iterable[Sequence[Identity]]) -> set[str]:
    """The cohorts that some row links to BraTS 2021."""
    cohorts = ({_COHORTS[one.source] for one in row if one.source in _COHORTS} for row in rows)
    return {cohort for row in cohorts if "2021" in row for cohort in row}


def _published(identity: Identity) -> list[Identity]:
    """A case's IDs in published datasets. A user's table may use one as the case's or the patient's name."""
    return [known for name in {identity.name, identity.patient} if (known := identify(name))]


def _number(identity: Identity) -> int:
    """The number that BraTS glioma patients have had since 2021, or -1."""
    match = re.fullmatch(r"BraTS-GLI-(\d+)", identity.alias or identity.patient)
    return int(match[1]) if match else -1


def _key(name: str) -> str:
    """One spelling for a patient: people vary the letter case, and spreadsheets drop leading zeros."""
    return name.lstrip("0") if name.isdecimal() else " ".join(name.casefold().split())
