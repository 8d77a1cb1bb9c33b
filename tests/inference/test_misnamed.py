"""A file's name may not cost a patient a sequence, or a batch a patient, without a fault."""

import json

import pytest

from dataset_conversion.cases import Choices
from dataset_conversion.discovery import find_cases
from dataset_conversion.errors import InputError
from nnunet_ext.inference.scans import case_of_files
from tests.inference.models import CHANNELS


def touch(root, names):
    paths = [root / (name if "." in name else f"{name}.nii.gz") for name in names.split()]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def whole(start):
    return " ".join(start + sequence for sequence in CHANNELS)


def found(tmp_path, names):
    root = tmp_path / "in"
    touch(root, names)
    findings = find_cases([root], Choices(to_segment=True))
    faults = {name.removeprefix(f"{root}/"): fault for name, fault in findings.faults.items()}
    return {case.name: len(case.images) for case in findings.cases}, faults


@pytest.mark.parametrize(
    ("names", "cases"),
    [
        ("sub-1_T1w sub-1_ce-gad_run-1_T1w sub-1_T2w sub-1_acq-3D_FLAIR", {"sub-1": 4}),
        (f"{whole('p1_')} p2_T1 p2_FLAIR p10_T1 p10_T2", {"p1": 4, "p2": 2, "p10": 2}),
        ("ann/T1 ann/seg ann/brainmask ann/dwi ann/ann bob/T2", {"ann": 1, "bob": 1}),
        (f"{whole('ann/')} ann/localiser ann/dicom/1.dcm masks/ann", {"ann": 4}),
        (f"{whole('p1_')} p1_localiser p2_T1 perfusion/p2_cbv", {"p1": 4, "p2": 1}),
        (f"{whole('ann_')} {whole('cat_')} bob_T1 bob_T2", {"ann": 4, "bob": 2, "cat": 4}),
        (f"{whole('ann/nifti/')} ann/dicom/1.dcm {whole('bob/NIfTI/')} bob/raw/scout", {"ann": 4, "bob": 4}),
        (f"{whole('a/nifti/p1_')} a/dicom/1.dcm {whole('b/nifti/p2_')}", {"p1": 4, "p2": 4}),
        (
            f"{whole('Set/BraTS2021_00007/BraTS2021_00007_').lower()} Set_dcm/site/00007/T1w/Image-1.dcm",
            {"BraTS2021_00007": 4},
        ),
    ],
)
def test_clear_names_are_no_fault(tmp_path, names, cases):
    assert found(tmp_path, names) == (cases, {})


@pytest.mark.parametrize(
    ("names", "refused", "message"),
    [
        ("a/p7_T1 a/p7_post_T1 a/p7_T2 a/p7_FLAIR", {"p7", "p7_post"}, "same patient"),
        ("a/T1 a/post_T1 a/T2", {"a", "post"}, "same patient"),
        ("a/5_T1 a/7_T2", {"5", "7"}, "same patient"),
        ("a/pre_T1 a/pre_T2 a/post_T1", {"pre", "post"}, "same patient"),
        ("Set_dcm/00008/Image-1.dcm", {"Set_dcm/00008"}, "belongs to no case"),
        ("ok/old_T1", {"old"}, "same patient"),
        ("a/T1 a/t1_contrast a/T2 a/FLAIR", {"a"}, "no T1ce, unless that is"),
        ("a/p1_T1 a/p1_t1ce.nrrd", {"p1"}, "p1_t1ce.nrrd"),
        ("a/T1_bet a/T2_masked", {"a"}, "belongs to no case"),
        ("Seger/Seger_T1.nrrd b/series/1.DCM", {"Seger", "b/series"}, "belongs to no case"),
    ],
)
def test_unclear_names_are_faults_that_stop_no_other_case(tmp_path, names, refused, message):
    cases, faults = found(tmp_path, f"{whole('ok/')} {names}")
    assert cases == {"ok": 4}
    assert {name: message in fault for name, fault in faults.items()} == dict.fromkeys(refused, True)


def test_an_unnamed_patient_among_others_in_one_folder_is_a_fault(tmp_path):
    cases, faults = found(tmp_path, f"{whole('all/p1_')} {whole('all/p2_')} all/p3_T1_bet")
    assert cases == {"p1": 4, "p2": 4}
    assert faults["all"].startswith("p3_T1_bet.nii.gz belongs to no case")


def test_an_incomplete_namesake_of_a_complete_case_is_a_fault(tmp_path):
    cases, faults = found(tmp_path, f"{whole('p7_')} p7_post_T1")
    assert (cases, list(faults)) == ({"p7": 4}, ["p7_post"])


@pytest.mark.parametrize(
    ("sequence", "details"),
    [
        ("T1ce", "ce-Gd ce-dotarem acq-gad acq-CE acq-post_run-1 acq-mprageGd acq-mprageCE rec-postcontrast"),
        ("T1", "acq-space acq-pregad acq-noncontrast ce-none acq-postop acq-3D_run-2"),
    ],
)
def test_bids_names_tell_contrast_in_any_of_their_details(tmp_path, sequence, details):
    touch(tmp_path, " ".join(f"sub-{n}_{detail}_T1w" for n, detail in enumerate(details.split())))
    cases = find_cases([tmp_path], Choices(to_segment=True)).cases
    assert [list(case.images) for case in cases] == [[sequence]] * len(details.split())


def test_the_masks_of_a_patient_who_has_left_are_no_fault(tmp_path):
    files = ["ann.nii.gz", "disagreement/ann.nii.gz"]
    (record,) = touch(tmp_path / "in/out", ".records/ann.json")
    record.write_text(json.dumps({"files": files}))
    touch(tmp_path / "in/out", " ".join(files))
    assert found(tmp_path, whole("bob/")) == ({"bob": 4}, {})
    assert list(found(tmp_path, "out/cat")[1]) == ["out"]


def by_sequence(root, names):
    return case_of_files(dict(zip(CHANNELS, touch(root, names), strict=True)), CHANNELS, None)


@pytest.mark.parametrize("names", ["p1_T1 p1_T1ce p2_T2 p1_FLAIR", "p1/T1 p1/T1ce p2/T2 p2/FLAIR"])
def test_files_of_two_numbered_patients_are_refused(tmp_path, names):
    with pytest.raises(InputError, match="of p1 and p2"):
        by_sequence(tmp_path, names)


@pytest.mark.parametrize("names", ["5_T1 9_T1ce 6_T2 7_FLAIR", "p1_T1 P1_T1ce p1_ax_T2 p1_FLAIR"])
def test_the_numbers_of_series_are_not_taken_for_patients(tmp_path, names):
    assert len(by_sequence(tmp_path, names).images) == 4
