"""Find the cases in downloads, and the file for each of their sequences. Nothing is written."""

import filecmp
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dataset_conversion.cases import LABEL, Case, Choices, Findings, Identity
from dataset_conversion.errors import InputError
from dataset_conversion.geometry import UNCHANGED, reorientation
from dataset_conversion.images import Volume, read_volume
from dataset_conversion.listing import Listing, list_files
from dataset_conversion.mask_records import recorded_files
from dataset_conversion.misnamed import OTHER_FORMATS, overlooked_images, split_patients
from dataset_conversion.parallel import attempt_all
from dataset_conversion.sources import FORMATS, SOURCES, table
from dataset_conversion.sources.base import Claim, Source
from dataset_conversion.sources.plain import plain_claims
from dataset_conversion.tables import TABLE_SUFFIXES

_ALL_FILES = Choices()
_UNKNOWN = "not a sequence or tumour label of a known source"
_UNREAD = "a sequence that the model does not read"


@dataclass
class _Candidate:
    """Everything that was found under one case name."""

    identity: Identity
    source: Source | None
    claims: list[Claim] = field(default_factory=list)
    declined: dict[str, str] = field(default_factory=dict)


def find_cases(paths: Sequence[Path], choices: Choices = _ALL_FILES, workers: int | None = None) -> Findings:
    """Search folders at any depth, and read tables of cases. Voxels are read only to compare duplicates."""
    if choices.format not in (None, *FORMATS):
        raise InputError(f"Unknown format {choices.format!r}. Choose one of: {', '.join(FORMATS)}.")
    roots = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (a link keeps its own name)
    tables = [root for root in roots if root.suffix.lower() in TABLE_SUFFIXES and root.is_file()]
    listing = list_files([root for root in roots if root not in tables])
    findings = Findings(skipped=dict(listing.skipped))
    candidates = _from_folders(listing, choices, findings)
    for path, source in table.source_names(tables).items():
        claims, faults = table.table_claims(path, source, choices)
        findings.sources_in[path.resolve()] = {source}
        findings.faults |= faults
        for claim in claims:
            _candidate(candidates, claim.identity, None).claims.append(claim)
    ordered = sorted(candidates.values(), key=lambda candidate: candidate.identity.name)
    built = attempt_all(lambda one: _build(one, choices, findings.skipped), ordered, "Finding cases", workers)
    for candidate, case in zip(ordered, built, strict=True):
        if isinstance(case, InputError):
            findings.faults.setdefault(candidate.identity.name, str(case))
        elif case.name not in findings.faults:
            findings.cases.append(case)
    for case in findings.cases:
        for used in case.paths:
            findings.skipped.pop(used, None)
        for root in set(roots).intersection(case.paths[0].parents if case.paths else ()):
            findings.sources_in.setdefault(root.resolve(), set()).add(case.source)
    _require_cases_in([root for root in roots if root not in tables], findings, listing, choices)
    if choices.to_segment and not tables:
        _refuse_misnamed(findings, listing, candidates, choices.sequences)
    return findings


def _refuse_misnamed(
    findings: Findings, listing: Listing, candidates: dict[str, _Candidate], sequences: Sequence[str]
) -> None:
    plain = (case for case in findings.cases if not candidates[case.name.casefold()].source)
    ours = recorded_files(listing.skipped)
    unknown = [path for path, reason in findings.skipped.items() if reason == _UNKNOWN and path not in ours]
    findings.faults |= split_patients(plain, sequences)
    identities = [candidate.identity for candidate in candidates.values()]
    findings.faults |= overlooked_images(
        [*unknown, *listing.named(OTHER_FORMATS)], findings.cases, identities, sequences
    )
    findings.cases = [case for case in findings.cases if case.name not in findings.faults]


def _candidate(candidates: dict[str, _Candidate], identity: Identity, source: Source | None) -> _Candidate:
    return candidates.setdefault(identity.name.casefold(), _Candidate(identity, source))


def _from_folders(listing: Listing, choices: Choices, findings: Findings) -> dict[str, _Candidate]:
    sources = [source(listing, choices) for source in SOURCES if choices.format in (None, *source.formats)]
    candidates: dict[str, _Candidate] = {}
    for scan in listing.scans:
        claims: list[tuple[Source | None, Claim]]
        claims = [(source, claim) for source in sources for claim in source.claims(scan)]
        if choices.to_segment and not claims:
            claims = [(None, claim) for claim in plain_claims(scan)]
        if not claims:
            findings.skipped[scan.path] = _UNKNOWN
        for source, claim in claims:
            if choices.to_segment and claim.role == LABEL:
                continue
            candidate = _candidate(candidates, claim.identity, source)
            if claim.role not in (*choices.sequences, LABEL):
                findings.skipped[scan.path] = (
                    _UNREAD if choices.to_segment else "not among the chosen --sequences"
                )
            elif claim.declined:
                findings.skipped[scan.path] = candidate.declined[claim.role] = claim.declined
            else:
                if scan.unfinished:
                    findings.skipped[scan.path] = "unfinished download"
                candidate.claims.append(replace(claim, unfinished=scan.unfinished))
    for folder in listing.empty_folders:
        findings.skipped[folder] = "empty folder"
        for source in sources:
            if identity := source.identify_folder(folder.name):
                _candidate(candidates, identity, source)
    # A label that nobody asked for does not make a case.
    return {name: one for name, one in candidates.items() if one.claims or list(one.declined) != [LABEL]}


def _build(candidate: _Candidate, choices: Choices, skipped: dict[Path, str]) -> Case:
    if others := {claim.identity for claim in candidate.claims} - {candidate.identity}:
        described = (
            f"{one.name} of patient {one.patient} in {one.source}" for one in (candidate.identity, *others)
        )
        raise InputError(f"The name is used twice: {' and '.join(described)}. Give each case its own name.")
    chosen: dict[str, Claim] = {}
    problems = []
    for role in choices.roles:
        try:
            if claims := [claim for claim in candidate.claims if claim.role == role]:
                chosen[role] = _choose(claims, skipped)
            elif role in candidate.declined and role != LABEL:
                problems.append(f"Its only {role} file is {candidate.declined[role]}.")
        except InputError as error:
            problems.append(str(error))
    seen = {claim.role for claim in candidate.claims} | set(candidate.declined)
    missing = [name for name in choices.sequences if name not in seen]
    if missing and not choices.to_segment:
        where = f" beside {candidate.claims[0].file.path}" if candidate.claims else ""
        problems.append(
            f"There is no {' or '.join(missing)} file{where}. Complete the download, or choose --sequences."
        )
    if problems:
        raise InputError(" ".join(problems))
    label = chosen.pop(LABEL, None)
    images = {name: claim.file for name, claim in chosen.items()}
    case = Case(candidate.identity, images, label.file.path if label else None, label.origin if label else "")
    return candidate.source.complete(case) if candidate.source else case


def _choose(claims: list[Claim], skipped: dict[Path, str]) -> Claim:
    """One of the files that claim the same role: of the highest rank, whole, and not contradicted."""
    top = max(claim.rank for claim in claims)
    rivals = [claim for claim in claims if claim.rank == top]
    finished = {claim.file.path: claim for claim in rivals if not claim.unfinished}
    if not finished:
        raise InputError(f"{rivals[0].file.path} is an unfinished download. Resume it.")
    # A .nii.gz first, since it can be copied as it is.
    paths = sorted(finished, key=lambda path: (path.suffix.lower() != ".gz", len(str(path)), path))
    chosen = paths[0] if len(paths) == 1 else _one_of_duplicates(paths, rivals[0].file.frames)
    for claim in claims:
        if claim.file.path != chosen and not claim.unfinished:
            skipped[claim.file.path] = "duplicate" if claim.rank == top else "replaced by a better file"
    return finished[chosen]


def _one_of_duplicates(paths: list[Path], frames: int) -> Path:
    if all(path.is_file() and filecmp.cmp(paths[0], path, shallow=False) for path in paths):
        return paths[0]
    first: Volume | None = None
    for path in paths:
        try:
            volume = read_volume(path, frames=frames)
        except InputError:
            continue  # a whole copy makes up for a damaged one; if there is none, converting reports it
        first = first or volume
        if reorientation(volume.grid, first.grid) != UNCHANGED or not np.array_equal(
            volume.voxels, first.voxels
        ):
            raise InputError(f"{first.path} and {path} stand for the same image but differ. Move one away.")
    return first.path if first else paths[0]


def _require_cases_in(roots: list[Path], findings: Findings, listing: Listing, choices: Choices) -> None:
    """Refuse a folder that adds nothing, or a pooled dataset would quietly lack a source."""
    scans = {scan.path for scan in listing.scans}
    fruitful = {folder for path in scans if findings.skipped.get(path) != _UNKNOWN for folder in path.parents}
    for root in roots:
        if root in fruitful or (root in scans and (findings.cases or findings.faults)):
            continue
        example = next((scan.path for scan in listing.scans if root in (scan.path, *scan.path.parents)), None)
        seen = f"its NIfTI files, such as {example}, are not usable" if example else "it holds no NIfTI files"
        plain = " Or end each name with the sequence, as in t1.nii.gz or case7_flair.nii.gz."
        raise InputError(
            f"No case of {choices.format or 'a known source'} was found in {root}: {seen}. Give an unpacked "
            "download of BraTS, MSD Task01, UCSF-PDGM, UPENN-GBM or EGD with its own file names, or a CSV or "
            "XLSX table with the columns case, patient, T1, T1ce, T2, FLAIR and label."
            + (plain if choices.to_segment else "")
        )
