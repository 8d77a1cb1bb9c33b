"""Decide which label scheme each source has, and refuse where that would be a guess."""

from collections.abc import Collection, Mapping, Sequence

from dataset_conversion.case_files import Converted
from dataset_conversion.cases import Case, source_named
from dataset_conversion.errors import InputError
from dataset_conversion.labels import (
    SCHEMES,
    LabelScheme,
    common_scheme,
    scheme_named,
    spelling,
    trained_regions,
    translation,
)


def source_schemes(cases: Sequence[Case], labels: Sequence[str]) -> dict[str, LabelScheme]:
    """The scheme of each source that has one. Each of `labels` is SCHEME or SOURCE=SCHEME."""
    known = {case.source: case.identity.scheme for case in cases}
    if clash := next((case.source for case in cases if case.identity.scheme != known[case.source]), None):
        raise InputError(f"A table has the name of the source {clash}. Rename the table's file.")
    labelled = {case.source for case in cases if case.label}
    schemes = {source: SCHEMES[name] for source, name in known.items() if name}
    given: dict[str, LabelScheme] = {}
    for option in labels:
        source, _, name = option.rpartition("=")
        scheme = scheme_named(name)
        targets = (
            [source_named(source, known, "--labels")] if source else _meant(scheme, schemes, known, labelled)
        )
        for target in targets:
            if given.setdefault(target, scheme) != scheme:
                raise InputError(
                    f"--labels gives {target} two schemes. Write one SOURCE=SCHEME for each source."
                )
    schemes |= given
    for source in sorted(labelled - set(schemes)):
        options = ("brats2023", "brats2024-ped") if source == "BraTS-PED" else SCHEMES
        prefix = f"{source}=" if len(known) > 1 else ""
        listed = "".join(f"\n  --labels {prefix}{name}  ({SCHEMES[name].legend})" for name in options)
        raise InputError(f"The cases of {source} fit more than one label scheme. Say which it is:{listed}")
    return schemes


def _meant(
    scheme: LabelScheme, schemes: Mapping[str, LabelScheme], sources: Collection[str], labelled: set[str]
) -> list[str]:
    """The sources that a bare --labels SCHEME is for."""
    if len(sources) == 1:
        return list(sources)
    unknown = sorted(labelled - set(schemes))
    if len(unknown) == 1 or all(schemes.get(source, scheme) == scheme for source in labelled):
        return unknown
    raise InputError(
        f"There are several sources ({', '.join(sorted(sources))}). Say which one has the scheme "
        f"{scheme.name}: --labels SOURCE={scheme.name}"
    )


def dataset_scheme(schemes: Mapping[str, LabelScheme], whole_tumour: bool) -> LabelScheme:
    """The scheme for a dataset of these labelled sources."""
    if whole_tumour:
        return SCHEMES["egd"]
    undivided = sorted(
        source for source, scheme in schemes.items() if common_scheme([scheme]) == SCHEMES["egd"]
    )
    if undivided and len(undivided) < len(schemes):
        raise InputError(
            f"{' and '.join(undivided)} marks only the whole tumour, so it cannot be pooled with TC and ET. "
            "Pass --whole-tumour to reduce every source to that one region."
        )
    return common_scheme(schemes.values())


def require_regions(cases: Sequence[Converted], train: Collection[str], whole_tumour: bool) -> None:
    """Refuse a region that is empty throughout a source (its scheme is wrong) or throughout training."""
    target = cases[0].job.dataset_scheme
    labelled = [one for one in cases if one.case.label]
    schemes = {one.case.source: one.job.source_scheme for one in labelled if one.job.source_scheme}
    trained: set[int] = set()
    for source, scheme in schemes.items():
        own = [one for one in labelled if one.case.source == source]
        values = {value for one in own for value in one.label_values}
        _require(scheme, values, f"case of {source}", whole_tumour)
        if not (whole_tumour or scheme.spelled_out):
            _require_fit(scheme, values, [one.contradicts_scheme for one in own], source)
        numbers = translation(scheme, target)
        trained |= {numbers[value] for one in own if one.case.name in train for value in one.label_values}
    _require(target, trained, "training case", whole_tumour)


def _require_fit(scheme: LabelScheme, values: set[int], doubts: Sequence[bool | None], source: str) -> None:
    """Refuse a scheme that allows every value found, but that the masks or the images speak against."""
    highest = max(scheme.tissues)
    if highest not in values:
        evidence = f"no mask holds {highest}, so they may be of another edition"
    elif doubts.count(True) > doubts.count(False):
        evidence = (
            f"in {doubts.count(True)} of {len(doubts)} cases the enhancing tumour is darker after contrast "
            "than another label. Some copies are numbered 1:enhancing,2:core,3:oedema"
        )
    else:
        return
    raise InputError(
        f"The masks of {source} do not fit the scheme {scheme.name} ({scheme.legend}): {evidence}. "
        "Look at a case, and name the right scheme with --labels. If this one is right, spell it out: "
        f"--labels {source}={spelling(scheme.tissues)}"
    )


def _require(scheme: LabelScheme, values: set[int], where: str, whole_tumour: bool) -> None:
    regions = {"WT": scheme.regions.get("WT", ())} if whole_tumour else trained_regions(scheme)
    if empty := [name for name, members in regions.items() if values.isdisjoint(members)]:
        raise InputError(
            f"{' and '.join(empty)} is empty in every {where}: the masks hold {sorted({0, *values})}, and "
            f"the scheme {scheme.name} has {scheme.legend}. Name the right scheme with --labels, add cases "
            "that have the region, or pass --whole-tumour."
        )
