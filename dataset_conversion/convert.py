"""Downloads to one nnU-Net raw dataset.

>>> convert([Path("MICCAI_BraTS_2018_Data_Training")], 501)  # doctest: +SKIP
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from dataset_conversion import summary
from dataset_conversion.case_files import Facts, Job, convert_case
from dataset_conversion.cases import SEQUENCES, Choices, Findings, chosen_sequences, source_named
from dataset_conversion.discovery import find_cases
from dataset_conversion.errors import InputError
from dataset_conversion.folds import NNUNET_SEED, Member
from dataset_conversion.labels import translation
from dataset_conversion.locations import store_root
from dataset_conversion.mappings import read_mappings
from dataset_conversion.parallel import attempt_all
from dataset_conversion.partition import Protocol, partition
from dataset_conversion.patients import link_patients, require_tables
from dataset_conversion.schemes import dataset_scheme, require_regions, source_schemes
from dataset_conversion.staging import Staging, check_destination
from dataset_conversion.writer import write_dataset

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")


def convert(
    sources: Sequence[Path] | Path | str,
    dataset_id: int,
    *,
    name: str | None = None,
    format: str | None = None,
    sequences: Sequence[str] | str = SEQUENCES,
    bias_corrected: bool = False,
    automatic_labels: bool = False,
    brain_mask: bool = False,
    labels: Sequence[str] | str = (),
    whole_tumour: bool = False,
    copy_header: bool = False,
    mappings: Sequence[Path] | Path | str = (),
    folds: str = "patient",
    seed: int = NNUNET_SEED,
    test_fraction: float = 0.0,
    test_sources: Sequence[str] | str = (),
    skip_faulty: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    log: Callable[[str], object] = print,
) -> Path:
    """Write `DatasetID_NAME` in nnUNet_raw and return its folder.

    The options are those of `nnunet-ext convert --help`; `log` gets each line of the report.

    Raises:
        InputError: naming everything that is wrong. No dataset has then been written or replaced.
    """

    def tell(lines: Iterable[str]) -> None:
        for line in lines:
            log(line)

    _check_settings(dataset_id, name, folds, seed, test_fraction)
    check_destination(dataset_id, overwrite, ())
    tables = read_mappings([Path(path) for path in _listed(mappings)])
    wanted = chosen_sequences(part for names in _listed(sequences) for part in names.split(","))
    choices = Choices(format and format.lower(), wanted, bias_corrected, automatic_labels, brain_mask)
    findings = find_cases([Path(path) for path in _listed(sources)], choices, workers)
    faults = {identity.name: " ".join(causes) for identity, causes in findings.faults.items()}
    cases = [case for case in findings.cases if case.name not in faults]
    schemes = source_schemes(cases, _listed(labels)) if cases else {}
    tell(summary.found_lines(findings, schemes, dry_run))
    _require_labels(findings, faults)
    labelled = [case for case in cases if case.label]
    scheme = dataset_scheme({case.source: schemes[case.source] for case in labelled}, whole_tumour)
    held_out = {
        source_named(one, (case.source for case in cases), "--test-source") for one in _listed(test_sources)
    }
    protocol = Protocol(folds == "patient", seed, test_fraction, sorted(held_out))
    require_tables((case.identity for case in labelled), tables, protocol.keeps_every_case)
    inputs = [
        *map(Path, _listed(sources) + _listed(mappings)),
        *(path for case in cases for path in case.paths),
    ]
    check_destination(dataset_id, overwrite, inputs)

    staging = Staging(dataset_id)
    jobs = [Job(case, schemes.get(case.source), scheme, copy_header) for case in cases]
    writing = not dry_run and (skip_faulty or not faults)
    with staging.opened() if writing else nullcontext():
        work = staging.convert if writing else partial(convert_case, folder=None)
        facts: dict[str, Facts] = {}
        outcomes = attempt_all(work, jobs, "Converting" if writing else "Checking", workers)
        for case, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, InputError):
                faults[case.name] = str(outcome)
            else:
                facts[case.name] = outcome
        jobs = [job for job in jobs if job.case.name in facts]
        if faults and not (skip_faulty and any(job.case.label for job in jobs)):
            raise _stopped(faults, can_skip=any(job.case.label for job in jobs))
        if staging.resumed:
            log(f"Resumed: {summary.counted(len(staging.resumed), 'case')} had been converted already")
        tell(change for fact in facts.values() for change in fact.changes)

        with_label = [job for job in jobs if job.case.label]
        prints = {case: fact.fingerprints for case, fact in facts.items()}
        patients = link_patients(
            [job.case.identity for job in jobs], {job.case.name for job in with_label}, tables, prints
        )
        values = _dataset_values(with_label, facts, whole_tumour)
        members = [_member(job, patients.of_case[job.case.name], facts[job.case.name]) for job in with_label]
        parts = partition(members, patients.doubtful, protocol)
        require_regions(
            scheme, set().union(*(values[case] for case in parts.train)), "training case", whole_tumour
        )
        if faults:
            log(f"Left out {summary.counted(len(faults), 'faulty case')}:{summary.fault_list(faults)}")
        tell(summary.grouped_lines("Left out", "case", parts.left_out, dry_run))
        if protocol.keeps_every_case:
            tell(summary.grouped_lines("Kept, at the risk of a leak,", "case", patients.doubtful, dry_run))
        tell(summary.partition_lines(members, parts, len(jobs) - len(with_label)))

        destination = store_root("nnUNet_raw") / f"Dataset{dataset_id:03d}_{name or _name_for(members)}"
        if writing:
            write_dataset(staging, jobs, facts, patients.of_case, parts, faults | parts.left_out)
            check_destination(dataset_id, overwrite, ())
            staging.publish(destination)
    log(f"Wrote {destination}" if writing else f"Dry run: nothing was written to {destination}")
    return destination


# One function for each source. They take the arguments of `convert`, and look for nothing else.
convert_brats2018 = partial(convert, format="brats2018")
convert_brats2019 = partial(convert, format="brats2019")
convert_brats2020 = partial(convert, format="brats2020")
convert_brats2021 = partial(convert, format="brats2021")
convert_brats2023 = partial(convert, format="brats2023")
convert_brats2024 = partial(convert, format="brats2024")
convert_msd = partial(convert, format="msd")
convert_ucsf_pdgm = partial(convert, format="ucsf-pdgm")
convert_upenn_gbm = partial(convert, format="upenn-gbm")
convert_egd = partial(convert, format="egd")
convert_table = partial(convert, format="table")


def _listed(values: Sequence[Path | str] | Path | str) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else [str(value) for value in values]


def _check_settings(dataset_id: int, name: str | None, folds: str, seed: int, test_fraction: float) -> None:
    rules = {
        f"The dataset ID must be from 1 to 999, not {dataset_id}.": 1 <= dataset_id <= 999,
        f"--name {name!r} must be at most 60 letters, digits, - and _.": name is None
        or _NAME.fullmatch(name),
        f"--folds must be patient or nnunet, not {folds!r}.": folds in ("patient", "nnunet"),
        f"--seed must be from 0 to {2**32 - 1}, not {seed}.": 0 <= seed < 2**32,
        f"--test-fraction must be below 1 and not negative, such as 0.2, not {test_fraction}.": 0
        <= test_fraction
        < 1,
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError("\n".join(broken))


def _require_labels(findings: Findings, faults: Mapping[str, str]) -> None:
    if any(case.label and case.name not in faults for case in findings.cases):
        return
    if faults:
        raise _stopped(faults, can_skip=False)
    raise InputError(
        "No case has a label, so there is nothing to train on. Add the training download as a SOURCE, or a "
        "label column to the table. Automatic labels are used only with --automatic-labels."
    )


def _stopped(faults: Mapping[str, str], can_skip: bool) -> InputError:
    remedy = "Mend them, or leave them out with --skip-faulty." if can_skip else "No labelled case is left."
    return InputError(
        f"No dataset was written, because of {summary.counted(len(faults), 'faulty case')}:"
        f"{summary.fault_list(faults)}\n{remedy}"
    )


def _dataset_values(
    jobs: Sequence[Job], facts: Mapping[str, Facts], whole_tumour: bool
) -> dict[str, set[int]]:
    """The labels that each case has in the dataset, once each source's have been found to fit its scheme."""
    values = {}
    for source, scheme in {job.case.source: job.source_scheme for job in jobs if job.source_scheme}.items():
        own = {job.case.name: facts[job.case.name].label_values for job in jobs if job.case.source == source}
        require_regions(scheme, set().union(*own.values()), f"case of {source}", whole_tumour)
        numbers = translation(scheme, jobs[0].dataset_scheme)
        values |= {case: {numbers[value] for value in found} for case, found in own.items()}
    return values


def _member(job: Job, patient: str, facts: Facts) -> Member:
    enhancing = job.source_scheme.regions.get("ET", ()) if job.source_scheme else ()
    return Member(job.case.name, patient, job.case.source, not set(enhancing).isdisjoint(facts.label_values))


def _name_for(members: Sequence[Member]) -> str:
    joined = "_".join(sorted({re.sub(r"[^A-Za-z0-9]", "", member.source) for member in members}))
    return joined if _NAME.fullmatch(joined) else "BrainTumour"
