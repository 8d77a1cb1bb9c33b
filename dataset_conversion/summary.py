"""What a conversion tells its user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dataset_conversion.case_files import Converted
from dataset_conversion.cases import Findings
from dataset_conversion.folds import FOLD_COUNT
from dataset_conversion.partition import Partition

_EXAMPLES = 3


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def found_lines(findings: Findings, in_full: bool) -> Iterator[str]:
    for source in sorted({case.source for case in findings.cases}):
        cases = [case for case in findings.cases if case.source == source]
        origins = Counter(f"labelled ({case.label_origin})" if case.label else "unlabelled" for case in cases)
        kinds = ", ".join(f"{count} {origin}" for origin, count in sorted(origins.items()))
        yield f"Found {counted(len(cases), 'case')} of {source}: {kinds}"
    yield from grouped_lines("Skipped", "path", findings.skipped, in_full)


def grouped_lines(verb: str, noun: str, reasons: Mapping[Any, str], in_full: bool) -> Iterator[str]:
    """A count for each reason, with a few of the things that it applies to, or all of them."""
    groups = defaultdict(list)
    for thing, reason in reasons.items():
        groups[reason].append(str(thing))
    for reason, things in sorted(groups.items()):
        shown = sorted(things)[: None if in_full else _EXAMPLES]
        yield f"{verb} {counted(len(things), noun)}: {reason}"
        yield from (f"  {thing}" for thing in shown)
        if len(shown) < len(things):
            yield f"  and {len(things) - len(shown)} more (--dry-run lists all)"


def fault_list(faults: Mapping[str, str]) -> str:
    return "".join(f"\n  {case}: {fault}" for case, fault in sorted(faults.items()))


def work_lines(done: Sequence[Converted], resumed: int, faults: Mapping[str, str]) -> Iterator[str]:
    if resumed:
        yield f"Resumed: {counted(resumed, 'case')} had been converted already"
    yield from (f"{one.case.name}: {change}" for one in done for change in one.changes)
    if faults:
        yield f"Left out {counted(len(faults), 'faulty case')}:{fault_list(faults)}"


def partition_lines(done: Sequence[Converted], parts: Partition, in_full: bool) -> Iterator[str]:
    patient = parts.patients
    sources = defaultdict(set)
    for one in done:
        sources[patient[one.case.name]].add(one.case.source)
    overlaps = Counter(tuple(sorted(names)) for names in sources.values() if len(names) > 1)
    for names, count in sorted(overlaps.items()):
        yield f"{counted(count, 'patient')} in common: {' and '.join(names)}"
    yield from grouped_lines("Left out", "case", parts.left_out, in_full)
    yield from grouped_lines("At the risk of a leak, kept", "case", parts.at_risk, in_full)
    trained_on = {patient[case] for case in parts.train}
    unlabelled = {
        name: "no label, and the patient is in training" if patient[name] in trained_on else "no label"
        for name in (one.case.name for one in done if not one.case.label)
    }
    yield from grouped_lines("For imagesTs,", "case", unlabelled, in_full)
    for title, cases in (("Training", parts.train), ("Held out in imagesTs and labelsTs", parts.test)):
        if cases:
            patients = {patient[case] for case in cases}
            yield f"{title}: {counted(len(cases), 'case')} of {counted(len(patients), 'patient')}"
    leaks = set()
    for fold in parts.folds:
        leaks |= {patient[case] for case in fold["train"]} & {patient[case] for case in fold["val"]}
    if parts.folds:
        sizes = ", ".join(str(len(fold["val"])) for fold in parts.folds)
        yield f"Folds: {sizes} validation cases"
    if leaks:
        yield f"These folds leak: {counted(len(leaks), 'patient')} in both training and validation"
    if len(parts.folds) < FOLD_COUNT:
        usable = ", ".join([*map(str, range(len(parts.folds))), "all"])
        yield f"There are too few patients for {FOLD_COUNT} folds. Train only on fold {usable}."
