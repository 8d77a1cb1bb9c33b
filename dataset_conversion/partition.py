"""Decide which labelled cases train, which are held out, and which are left out because they could leak."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dataset_conversion.case_files import Converted
from dataset_conversion.errors import InputError
from dataset_conversion.folds import Member, Split, held_out_cases, nnunet_folds, patient_folds
from dataset_conversion.mappings import Mappings
from dataset_conversion.patients import link_patients


@dataclass(frozen=True)
class Protocol:
    by_patient: bool
    seed: int
    test_fraction: float
    test_sources: Collection[str]

    @property
    def keeps_every_case(self) -> bool:
        """A held-out set is free of leaks even beside nnU-Net's own folds."""
        return not (self.by_patient or self.test_fraction or self.test_sources)


@dataclass(frozen=True)
class Partition:
    patients: dict[str, str]
    train: set[str]
    test: set[str]
    left_out: dict[str, str]
    at_risk: dict[str, str]
    """Cases that are kept although their patient is not known for sure."""
    folds: list[Split]


def partition(cases: Sequence[Converted], mappings: Mappings, protocol: Protocol) -> Partition:
    labelled = {one.case.name: one for one in cases if one.case.label}
    prints = {one.case.name: one.fingerprints for one in cases}
    patients = link_patients([one.case.identity for one in cases], labelled, mappings, prints)
    left_out = {} if protocol.keeps_every_case else patients.doubtful
    at_risk = patients.doubtful if protocol.keeps_every_case else {}
    causes = "".join(f" Left out: {reason}." for reason in sorted(set(left_out.values())))
    members = [
        Member(name, patients.of_case[name], one.case.source, one.has_et)
        for name, one in labelled.items()
        if name not in left_out
    ]
    train = [member for member in members if member.source not in protocol.test_sources]
    if not train:
        raise InputError(f"No labelled case is left to train on. Add a source that is not held out.{causes}")
    test = held_out_cases(train, protocol.test_fraction, protocol.seed) if protocol.test_fraction else set()
    train = [member for member in train if member.case not in test]
    trained_on = {member.patient for member in train}
    for source in protocol.test_sources:
        offered = [member for member in members if member.source == source]
        kept = {member.case for member in offered if member.patient not in trained_on}
        if not kept:
            raise InputError(
                f"{source} has no labelled patient whom training lacks. Choose another --test-source.{causes}"
            )
        test |= kept
        shared = (member.case for member in offered if member.case not in kept)
        left_out |= dict.fromkeys(shared, "in the test source, but the patient is also in training")
    names = [member.case for member in train]
    folds = patient_folds(train, protocol.seed) if protocol.by_patient else nnunet_folds(names)
    return Partition(patients.of_case, set(names), test, left_out, at_risk, folds)
