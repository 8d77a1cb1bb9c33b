"""What a conversion tells its user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dataset_conversion.cases import Findings
from dataset_conversion.folds import FOLD_COUNT, Member
from dataset_conversion.labels import LabelScheme
from dataset_conversion.partition import Partition

_EXAMPLES = 3


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def found_lines(findings: Findings, schemes: Mapping[str, LabelScheme], in_full: bool) -> Iterator[str]:
    for source in sorted({case.source for case in findings.cases}):
        cases = [case for case in findings.cases if case.source == source]
        origins = Counter(f"labelled ({case.label_origin})" if case.label else "unlabelled" for case in cases)
        kinds = ", ".join(f"{count} {origin}" for origin, count in sorted(origins.items()))
        yield f"Found {counted(len(cases), 'case')} of {source}: {kinds}"
        if source in schemes:
            yield f"  labels: {schemes[source].legend}"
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


def partition_lines(members: Sequence[Member], parts: Partition, unlabelled: int) -> Iterator[str]:
    sources = defaultdict(set)
    for member in members:
        sources[member.patient].add(member.source)
    for shared, count in sorted(
        Counter(tuple(sorted(one)) for one in sources.values() if len(one) > 1).items()
    ):
        yield f"{counted(count, 'patient')} in common: {' and '.join(shared)}"
    patient = {member.case: member.patient for member in members}
    for title, cases in (("Training", parts.train), ("Held out (imagesTs, labelsTs)", parts.test)):
        if cases:
            patients = {patient[case] for case in cases}
            yield f"{title}: {counted(len(cases), 'case')} of {counted(len(patients), 'patient')}"
    if unlabelled:
        yield f"Unlabelled (imagesTs): {counted(unlabelled, 'case')}"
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
