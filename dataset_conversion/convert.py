"""Downloads to one nnU-Net raw dataset.

>>> convert([Path("MICCAI_BraTS_2018_Data_Training")], 501)  # doctest: +SKIP
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from dataset_conversion import summary
from dataset_conversion.case_files import Converted, Job, convert_case
from dataset_conversion.cases import SEQUENCES, Case, Choices, Findings, chosen_sequences, source_named
from dataset_conversion.discovery import find_cases
from dataset_conversion.errors import InputError, SchemeError
from dataset_conversion.folds import NNUNET_SEED
from dataset_conversion.locations import store_root
from dataset_conversion.mappings import read_mappings
from dataset_conversion.parallel import attempt_all
from dataset_conversion.partition import Protocol, partition
from dataset_conversion.patients import require_tables
from dataset_conversion.schemes import dataset_scheme, require_regions, source_schemes
from dataset_conversion.staging import Staging, check_destination
from dataset_conversion.writer import write_dataset

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}")
_NONE_LEFT = "No labelled case is left."
_WRONG_SCHEME = (
    "Another edition's labels put the other masks in doubt too, so --skip-faulty does not pass over them. "
    "Name the right scheme, or move these cases away."
)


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
    paths, table_paths = ([Path(path) for path in _listed(given)] for given in (sources, mappings))
    if not dry_run:  # a dry run lists everything first, even if the ID is taken
        check_destination(dataset_id, overwrite, ())
    tables = read_mappings(table_paths)

    wanted = chosen_sequences(part for names in _listed(sequences) for part in names.split(","))
    choices = Choices(format and format.lower(), wanted, bias_corrected, automatic_labels, brain_mask)
    findings = find_cases(paths, choices, workers)
    cases, faults = findings.cases, findings.faults
    tell(summary.found_lines(findings, dry_run))
    labelled = [case for case in cases if case.label]
    if not labelled:
        raise _stopped(faults, _NONE_LEFT)
    try:
        schemes = source_schemes(cases, _listed(labels))
        scheme = dataset_scheme({case.source: schemes[case.source] for case in labelled}, whole_tumour)
        held_out = {source for one in _listed(test_sources) for source in _test_sources(one, findings)}
        protocol = Protocol(folds == "patient", seed, test_fraction, sorted(held_out))
        require_tables((case.identity for case in labelled), tables, protocol.keeps_every_case)
    except InputError as error:
        # The faults may be the cause, as when they take a whole source away.
        besides = f"\nThese faulty cases do not count:{summary.fault_list(faults)}" if faults else ""
        raise InputError(f"{error}{besides}") from None
    tell(f"Labels of {source}: {one.legend}" for source, one in sorted(schemes.items()))

    staging = Staging(dataset_id)
    jobs = [Job(case, schemes.get(case.source), scheme, copy_header) for case in cases]
    writing = not dry_run and (skip_faulty or not faults)
    with staging.opened() if writing else nullcontext():
        work = staging.convert if writing else partial(convert_case, folder=None)
        outcomes = attempt_all(work, jobs, "Converting" if writing else "Checking", workers)
        done = [outcome for outcome in outcomes if isinstance(outcome, Converted)]
        faults |= {
            case.name: str(o) for case, o in zip(cases, outcomes, strict=True) if isinstance(o, InputError)
        }
        if any(isinstance(outcome, SchemeError) for outcome in outcomes):
            raise _stopped(faults, _WRONG_SCHEME)
        if not any(one.case.label for one in done):
            raise _stopped(faults, _NONE_LEFT)
        if faults and not skip_faulty:
            raise _stopped(faults, "Mend them, or leave them out with --skip-faulty.")
        tell(summary.work_lines(done, len(staging.resumed), faults))
        parts = partition(done, tables, protocol)
        require_regions(done, parts.train, whole_tumour)
        tell(summary.partition_lines(done, parts, dry_run))
        folder = f"Dataset{dataset_id:03d}_{name or _name_for(labelled)}"
        destination = store_root("nnUNet_raw") / folder
        inputs = [*paths, *table_paths, *(path for case in cases for path in case.paths)]
        check_destination(dataset_id, overwrite, inputs)
        if writing:
            write_dataset(staging, done, parts, faults | parts.left_out)
            staging.publish(destination)
    log(f"Wrote {destination}" if writing else f"Dry run: nothing was written to {destination}")
    return destination


# One function for each source. Each takes the arguments of `convert`, and looks only for its own layout.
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


def _test_sources(given: str, findings: Findings) -> set[str]:
    """The sources that one --test-source means. It is a source's name, or one of the SOURCE paths."""
    sources = {case.source for case in findings.cases}
    inside = findings.sources_in.get(Path(given).resolve(), set()) & sources
    return inside or {source_named(given, sources, "--test-source")}


def _stopped(faults: Mapping[str, str], remedy: str) -> InputError:
    if not faults:
        return InputError(
            "No case has a label, so there is nothing to train on. Add the training download as a SOURCE, "
            "or a label column to the table. Automatic labels are used only with --automatic-labels."
        )
    return InputError(
        f"No dataset was written, because of {summary.counted(len(faults), 'faulty case')}:"
        f"{summary.fault_list(faults)}\n{remedy}"
    )


def _name_for(cases: Sequence[Case]) -> str:
    joined = "_".join(sorted({re.sub(r"[^A-Za-z0-9]", "", case.source) for case in cases}))
    return joined if _NAME.fullmatch(joined) else "BrainTumour"
