from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from dataset_conversion.folds import Member, held_out_cases, patient_folds
from dataset_conversion.manifest import read_cases
from tests.conversion import downloads as make
from tests.conversion.downloads import image, mask, read_json, reoriented, save

NEW = "new-not-previously-in-TCIA"


def patients(dataset):
    """The groups of more than one case that are taken for one patient, which no fold may divide."""
    groups = [set(group["case"]) for _, group in read_cases(dataset).groupby("patient") if len(group) > 1]
    for fold in read_json(dataset / "splits_final.json"):
        assert not any(group & set(fold["train"]) and group & set(fold["val"]) for group in groups)
    return sorted(map(sorted, groups))


def left_out(dataset):
    return pd.read_csv(dataset / "left_out.csv")["case"].tolist()


@pytest.fixture
def tcia(tmp_path):
    rows = [
        ("UCSF-PDGM", "00000057", 0),
        ("UCSF-PDGM", "138", 1),
        ("UPENN-GBM", "UPENN-GBM-00011_11", 2),
        ("UPENN-GBM_Additional", NEW, 3),
        ("Collection 5", NEW, 4),
        ("Collection 5", NEW, 5),
        ("UCSF-PDGM_Additional", NEW, 1538),
    ]
    return make.tcia_table(tmp_path / "tcia.csv", rows)


@pytest.fixture
def renaming(tmp_path):
    rows = [
        ["BraTS-GLI-00000-001", "BraTS2021_01538", "N/A", "N/A"],
        ["BraTS-GLI-00002-000", "BraTS2021_00002", "BraTS20_Training_007", "Brats18_CBICA_AAB_1"],
    ]
    table = pd.DataFrame(rows, columns=["BraTS2023", "BraTS2021", "BraTS2020", "BraTS2018"])
    table.to_excel(tmp_path / "renaming.xlsx", index=False)
    return tmp_path / "renaming.xlsx"


def test_ids_link_timepoints_follow_ups_and_editions(root):
    make.brats2023(root, ["BraTS-GLI-00001-000", "BraTS-GLI-00001-001", "BraTS-MEN-00001-000"])
    make.brats2021(root, [1, 2])
    assert patients(convert(root, 1)) == [["BraTS-GLI-00001-000", "BraTS-GLI-00001-001", "BraTS2021_00001"]]
    exams = make.ucsf(root.with_name("ucsf"), ["0004", "0138", "0429", "0433", "0433_FU007d"])
    expected = [["UCSF-PDGM-0138", "UCSF-PDGM-0429"], ["UCSF-PDGM-0433", "UCSF-PDGM-0433_FU007d"]]
    assert patients(convert(exams, 2)) == expected


@pytest.mark.parametrize("folds", ["patient", "nnunet"])
def test_overlapping_sources_are_refused_without_their_table(root, renaming, folds):
    make.ucsf(make.brats2021(root), ["0057"])
    with pytest.raises(InputError, match=r"(?s)share patients.*BraTS2021_MappingToTCIA\.xlsx, from https"):
        convert(root, 1, folds=folds, mappings=renaming)


def test_msd_is_not_pooled_with_the_brats_it_came_from(root):
    with pytest.raises(InputError, match="no table says which"):
        convert(make.msd(make.brats2021(root, [0])), 1)


def test_the_table_links_sources_and_what_it_cannot_resolve_is_left_out(root, tcia, capsys):
    make.brats2021(root, [0, 1, 2, 3, 4, 5, 1538])
    make.upenn(make.ucsf(root, ["0057", "0058", "0429"]), ["00011_11"])
    dataset = convert(root, 1, mappings=tcia)
    assert patients(dataset) == [
        ["BraTS2021_00000", "UCSF-PDGM-0057"],
        ["BraTS2021_00001", "UCSF-PDGM-0429"],
        ["BraTS2021_00002", "UPENN-GBM-00011_11"],
    ]
    assert left_out(dataset) == ["BraTS2021_00003", "BraTS2021_01538"]
    assert "Left out 1 case: in UPENN-GBM_Additional" in capsys.readouterr().out


def test_a_row_that_lost_its_patient_id_is_in_doubt(root, tmp_path):
    table = make.tcia_table(tmp_path / "tcia.csv", [("UCSF-PDGM", "57", 0), ("UCSF-PDGM", "", 1)])
    make.ucsf(make.brats2021(root, [0, 1]), ["0057"])
    assert left_out(convert(root, 1, mappings=table)) == ["BraTS2021_00001"]


def test_additional_cases_stay_when_their_collection_is_not_pooled(root, tcia):
    assert left_out(convert(make.brats2021(root, [2, 3]), 1, mappings=tcia)) == []


@pytest.mark.parametrize("name", ["BraTS2021_00077", "BraTS-GLI-00077-000"])
def test_a_case_that_a_trimmed_table_lacks_is_left_out(root, tcia, name):
    make.ucsf(make.brats2021(root, [0]), ["0057"])
    make.brats2023(root, [name]) if "GLI" in name else make.brats2021(root, [name])
    assert left_out(convert(root, 1, mappings=tcia)) == []  # the table tells who the one UCSF patient is
    assert left_out(convert(make.ucsf(root, ["0058", "0059"]), 2, mappings=tcia)) == [name]
    assert left_out(convert(root, 3, mappings=tcia, folds="nnunet")) == []


def test_an_exam_that_the_ucsf_metadata_lacks_is_not_tested_on(root, tmp_path):
    (tmp_path / "ucsf.csv").write_text("ID,BraTS21 ID\nUCSF-PDGM-005,\nUCSF-PDGM-007,BraTS2021_00103\n")
    make.ucsf(make.brats2021(root, [97, 98]), ["0004", "0005"])
    assert left_out(convert(root, 1, mappings=tmp_path / "ucsf.csv", test_sources="ucsf")) == [
        "UCSF-PDGM-0004"
    ]


def test_one_table_does_not_vouch_for_what_another_lacks(root, tcia, tmp_path):
    (tmp_path / "editions.csv").write_text(
        "BraTS2021,BraTS2020\nBraTS2021_00077,BraTS20_Training_001\nN/A,BraTS20_Training_355\n"
    )
    make.brats2021(root, [f"BraTS20_Training_{number}" for number in ("001", "002", "355")])
    make.upenn(root, ["00012_11", "00013_11"])
    dataset = convert(root, 1, mappings=[tcia, tmp_path / "editions.csv"])
    assert left_out(dataset) == ["BraTS20_Training_001", "BraTS20_Training_002"]


def test_the_two_follow_ups_in_brats_need_no_table(root):
    make.brats2023(make.brats2021(root, [0, 557, 639, 626]), ["BraTS-GLI-00758-000"])
    expected = [["BraTS-GLI-00758-000", "BraTS2021_00626"], ["BraTS2021_00557", "BraTS2021_00639"]]
    assert patients(convert(root, 1)) == expected


def test_a_test_source_that_is_all_faulty_shows_its_faults(root, tcia):
    next(make.ucsf(make.brats2021(root, [0]), ["0058"]).rglob("*_T2.nii.gz")).unlink()
    with pytest.raises(InputError, match="UCSF-PDGM-0058: There is no T2 file"):
        convert(root, 1, mappings=tcia, test_sources="ucsf")


def test_tables_of_one_name_in_two_folders_are_two_sources(root):
    for site in ("north", "south"):
        paths = make.case(root / site, site, "2023", mask())
        row = ",".join([site, site, *(path.name for path in paths)])
        (root / site / "cases.csv").write_text(f"case,patient,T1,T1ce,T2,FLAIR,label\n{row}\n")
    tables = sorted(root.glob("*/cases.csv"))
    cases = read_cases(convert(tables, 1, labels="brats2023", test_sources=str(tables[1])))
    assert cases[["source", "split"]].values.tolist() == [["north/cases", "train"], ["south/cases", "test"]]


def test_repeat_scans_need_the_2023_table(root, tcia, renaming):
    make.brats2021(root, [0, 4, 1537, 1538, 1656, 1657])
    assert left_out(convert(root, 1)) == ["BraTS2021_01538", "BraTS2021_01656"]
    assert left_out(convert(root, 2, folds="nnunet")) == []
    dataset = convert(make.ucsf(root, ["0057"]), 3, mappings=[tcia, renaming])
    assert left_out(dataset) == ["BraTS2021_01656"]
    assert patients(dataset) == [["BraTS2021_00000", "BraTS2021_01538", "UCSF-PDGM-0057"]]


def test_early_editions_reach_upenn_through_two_tables(root, tcia, renaming):
    make.upenn(make.brats2021(root, ["BraTS19_CBICA_AAB_1", "BraTS19_CBICA_AAG_1"]), ["00011_11"])
    with pytest.raises(InputError, match="BraTS21-17_Mapping"):
        convert(root, 1, mappings=tcia)
    assert patients(convert(root, 1, mappings=[tcia, renaming])) == [
        ["BraTS19_CBICA_AAB_1", "UPENN-GBM-00011_11"]
    ]


def test_the_ucsf_metadata_is_a_table_too(root, tmp_path):
    (tmp_path / "ucsf.csv").write_text(
        "ID,Sex,BraTS21 ID\nUCSF-PDGM-004,M,BraTS2021_00097\nUCSF-PDGM-005,F,\n"
    )
    make.ucsf(make.brats2021(root, [97, 98]), ["0004", "0005"])
    assert patients(convert(root, 1, mappings=tmp_path / "ucsf.csv")) == [
        ["BraTS2021_00097", "UCSF-PDGM-0004"]
    ]


def test_a_table_with_a_garbled_id_is_refused(root, tmp_path):
    table = make.tcia_table(tmp_path / "tcia.csv", [("UCSF-PDGM", "5.7E+01", 0)])
    with pytest.raises(InputError, match=r"row 2: '5\.7E\+01' is no known ID"):
        convert(make.brats2021(root, [0]), 1, mappings=table)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda voxels: voxels.astype(np.float32),
        lambda voxels: reoriented(voxels, "SRA"),
        lambda voxels: make.nib.Nifti1Image(voxels, np.eye(4)),
        lambda voxels: np.pad(voxels, 2),
    ],
)
def test_identical_images_are_one_patient(root, disguise):
    make.brats2021(root, [0, 1])
    save(root / "BraTS-SSA-00009-000-t2w.nii", disguise(image("BraTS2021_00001", 2)))
    save(root / "BraTS-SSA-00009-000-seg.nii", disguise(mask()))
    assert patients(convert(root, 1, sequences="T2")) == [["BraTS-SSA-00009-000", "BraTS2021_00001"]]


def test_blank_images_link_nobody(root):
    for path in make.brats2021(root, [0, 1]).rglob("*_t2.nii.gz"):
        save(path, np.zeros(make.SHAPE, np.int16))
    assert patients(convert(root, 1)) == []


@pytest.mark.parametrize("by_path", [False, True])
def test_a_test_source_loses_the_patients_that_training_has(root, tcia, by_path):
    sources = [
        make.brats2021(root / "brats", [0, 1, 4]),
        make.ucsf(root / "pkg", ["0057", "0058", "0429_FU003d"]),
    ]
    dataset = convert(sources, 1, mappings=tcia, test_sources=str(sources[1]) if by_path else "ucsf")
    assert [path.name for path in (dataset / "labelsTs").iterdir()] == ["UCSF-PDGM-0058.nii.gz"]
    assert len(list((dataset / "imagesTs").iterdir())) == 4
    assert left_out(dataset) == ["UCSF-PDGM-0057", "UCSF-PDGM-0429_FU003d"]
    assert read_json(dataset / "dataset.json")["numTraining"] == 3


def test_a_test_fraction_holds_out_whole_patients(root):
    make.brats2023(root, [f"BraTS-GLI-0000{number}-00{scan}" for number in range(8) for scan in (0, 1)])
    dataset = convert(root, 1, test_fraction=0.25)
    cases = read_cases(dataset)
    assert cases.groupby("patient")["split"].agg("-".join).value_counts().to_dict() == {
        "train-train": 6,
        "test-test": 2,
    }
    validated = [case for fold in read_json(dataset / "splits_final.json") for case in fold["val"]]
    assert sorted(validated) == cases["case"][cases["split"] == "train"].tolist()


def test_nnunet_folds_own_up_to_their_leak(root, capsys):
    make.brats2023(
        root, [f"BraTS-GLI-0000{number}-00{scan}" for number, scan in ("00", "01", "10", "20", "30")]
    )
    assert read_cases(convert(root, 1, folds="nnunet"))["patient"].nunique() == 4
    assert "These folds leak: 1 patient" in capsys.readouterr().out


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 25), st.sampled_from("AB"), st.booleans()), min_size=1),
    st.integers(0, 9),
)
def test_folds_cover_each_case_once_and_divide_no_patient(scans, seed):
    members = [Member(f"c{i}", f"p{patient}", source, et) for i, (patient, source, et) in enumerate(scans)]
    patient = {member.case: member.patient for member in members}
    folds = patient_folds(members, seed)
    count = len(set(patient.values()))
    assert len(folds) == (min(count, 5) if count > 1 else 0)
    assert folds == patient_folds(members[::-1], seed)
    assert not folds or sorted(case for fold in folds for case in fold["val"]) == sorted(patient)
    for fold in folds:
        assert fold["val"]
        assert sorted(fold["train"] + fold["val"]) == sorted(patient)
        assert {patient[case] for case in fold["train"]}.isdisjoint(patient[case] for case in fold["val"])


def test_folds_and_the_held_out_set_are_balanced_and_seeded():
    strata = [("A", True)] * 50 + [("A", False)] * 10 + [("B", True)] * 15 + [("B", False)] * 5
    members = {f"c{i}": Member(f"c{i}", f"p{i}", *stratum) for i, stratum in enumerate(strata)}
    listed = list(members.values())
    fifth = {("A", True): 10, ("A", False): 2, ("B", True): 3, ("B", False): 1}
    for cases in [*(fold["val"] for fold in patient_folds(listed, 1)), held_out_cases(listed, 0.2, 1)]:
        assert Counter((members[case].source, members[case].has_et) for case in cases) == fifth
    assert patient_folds(listed, 1) != patient_folds(listed, 2)
    assert held_out_cases(listed, 0.2, 1) != held_out_cases(listed, 0.2, 2)
