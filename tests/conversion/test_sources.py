import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dataset_conversion import convert as api
from dataset_conversion.cases import Choices
from dataset_conversion.convert import convert
from dataset_conversion.discovery import find_cases
from dataset_conversion.errors import InputError
from dataset_conversion.manifest import read_cases
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, mask, read_json, save


def assert_case(dataset, name, labels=None, like=None):
    for channel in range(4):
        written = load(dataset / "imagesTr" / f"{name}_{channel:04d}.nii.gz")
        np.testing.assert_array_equal(written, image(like or name, channel))
    expected = mask() if labels is None else labels
    np.testing.assert_array_equal(load(dataset / "labelsTr" / f"{name}.nii.gz"), expected)


@pytest.mark.parametrize(
    ("function", "folder", "name", "style", "stored", "expected", "source"),
    [
        (api.convert_brats2018, "HGG", "Brats18_CBICA_AAB_1", "2021", mask(1, 2, 4), mask(), "BraTS2018"),
        (api.convert_brats2019, "LGG", "BraTS19_2013_2_1", "2021", mask(1, 2, 4), mask(), "BraTS2019"),
        (api.convert_brats2020, "a/b", "BraTS20_Training_001", "2021", mask(1, 2, 4), mask(), "BraTS2020"),
        (
            api.convert_brats2021,
            "Set/UCSF-PDGM",
            "BraTS2021_00007",
            "2021",
            mask(1, 2, 4),
            mask(),
            "BraTS2021",
        ),
        (api.convert_brats2023, "", "BraTS-GLI-00000-000", "2023", mask(), mask(), "BraTS2023-GLI"),
        (api.convert_brats2023, "", "BraTS-MEN-00004-000", "2023", mask(), mask(), "BraTS2023-MEN"),
        (api.convert_brats2023, "", "BraTS-MET-00004-000", "2023", mask(), mask(), "BraTS2023-MET"),
        (api.convert_brats2023, "", "BraTS-SSA-00004-000", "2023", mask(), mask(), "BraTS2023-SSA"),
        (api.convert_brats2023, "", "BraTS-PED-00004-000", "2023", mask(), mask(), "BraTS-PED"),
        (convert, "", "BraTS-GLI-02004-100", "2023", mask(extra=4), mask(extra=4), "BraTS2024-GLI"),
        (
            api.convert_brats2024,
            "",
            "BraTS-PED-00004-000",
            "2023",
            mask(2, 4, 1, 3),
            mask(extra=4),
            "BraTS-PED",
        ),
        (api.convert_ucsf_pdgm, "", "UCSF-PDGM-0429_FU003d", "ucsf", mask(1, 2, 4), mask(), "UCSF-PDGM"),
    ],
)
def test_each_layout_gives_the_right_channels_and_labels(
    root, function, folder, name, style, stored, expected, source
):
    make.case(root / folder / name, name, style, stored)
    dataset = function([root], 1)
    assert_case(dataset, name, expected)
    assert read_cases(dataset)[["case", "source", "split"]].values.tolist() == [[name, source, "train"]]


def test_msd_frames_are_split_and_its_swapped_labels_undone(root):
    make.msd(root)
    (root / "imagesTr" / "._BRATS_001.nii.gz").write_bytes(b"junk")
    assert_case(api.convert_msd(root, 1), "BRATS_001")


def test_msd_frame_order_follows_its_own_description(root):
    make.msd(root)
    (root / "dataset.json").write_text(
        json.dumps({"modality": dict(enumerate(["T1w", "FLAIR", "t1gd", "T2w"]))})
    )
    written = load(convert(root, 1) / "imagesTr" / "BRATS_001_0000.nii.gz")
    np.testing.assert_array_equal(written, image("BRATS_001", 3))


def test_corrected_meningioma_files_replace_the_first_release(root):
    name = "BraTS-MEN-00004-000"
    make.case(root / "BraTS-MEN-Train" / name, name, "2023", mask(3, 2, 1))
    make.case(root / "BraTS-MEN-TRAIN-FIX-V4" / name, name, "2023", mask(), like="fixed")
    assert_case(convert(root, 1), name, like="fixed")


def test_ucsf_takes_plain_images_unless_asked_for_corrected_ones(root):
    name = "UCSF-PDGM-0004"
    folder = make.ucsf(root, ["0004"]) / f"{name}_nifti"
    with pytest.raises(InputError, match="only T1 file is not bias-corrected"):
        convert(root, 1, bias_corrected=True)
    for channel, token in enumerate(("T1_bias", "T1gad_bias", "T2_bias", "FLAIR_bias", "brain_segmentation")):
        save(folder / f"{name}_{token}.nii.gz", image("corrected", channel))
    assert_case(convert(root, 1), name)
    assert_case(convert(root, 2, bias_corrected=True), name, like="corrected")


def test_upenn_prefers_expert_labels_and_marks_automatic_ones(root):
    make.upenn(root, ["00001_11"])
    make.upenn(root, ["00001_21", "00002_11"], expert=False)
    make.case(
        root / "images_structural/UPENN-GBM-00001_11/old", "UPENN-GBM-00001_11", "upenn", None, like="old"
    )
    for scan in ("00001_11", "00002_11"):
        save(root / "automated_segm" / f"UPENN-GBM-{scan}_automated_approx_segm.nii.gz", mask(4, 2, 1))
    assert read_cases(api.convert_upenn_gbm(root, 1))["split"].tolist() == [
        "train",
        "unlabelled",
        "unlabelled",
    ]

    dataset = convert(root, 2, automatic_labels=True)
    cases = read_cases(dataset)
    assert cases["label_origin"].tolist() == ["expert", "", "automatic"]
    assert cases["patient"].tolist() == ["UPENN-GBM-00001", "UPENN-GBM-00001", "UPENN-GBM-00002"]
    assert_case(dataset, "UPENN-GBM-00001_11")
    assert_case(dataset, "UPENN-GBM-00002_11", mask(3, 2, 1))
    assert (dataset / "imagesTs" / "UPENN-GBM-00001_21_0003.nii.gz").exists()


def test_egd_has_one_region_and_manual_labels_by_default(root):
    make.egd(root, ["OBS1", "AUTO", "OBS4"])
    dataset = api.convert_egd(root, 1)
    assert read_json(dataset / "dataset.json")["labels"] == {"background": 0, "WT": 1}
    assert read_cases(dataset)["split"].tolist() == ["train", "unlabelled", "train"]
    origins = read_cases(convert(root, 2, automatic_labels=True))["label_origin"]
    assert origins.tolist() == ["expert", "automatic", "expert"]


def test_egd_from_xnat_needs_to_be_told_who_made_the_masks(root, tmp_path):
    downloaded = make.egd(tmp_path / "downloader", ["OBS1", "AUTO"])
    for path in downloaded.rglob("*.nii.gz"):
        folder = root / f"MR_{path.parent.name}" / f"1_{path.name.split('.')[0]}" / "NIFTI"
        folder.mkdir(parents=True)
        shutil.copy(path, folder)
    with pytest.raises(InputError, match=r"Segmentation_source\.xlsx"):
        convert(root, 1)
    observers = pd.DataFrame({"Subject": ["EGD-0001", "EGD-0002"], "Observer": ["OBS1", "AUTO"]})
    observers.to_excel(root / "Segmentation_source.xlsx", index=False)
    assert make.contents(convert(root, 1)) == make.contents(convert(downloaded, 2))


def test_egd_brain_mask_zeroes_the_skull_and_nothing_else(root):
    make.egd(root, ["OBS1"])
    with pytest.raises(InputError, match="no Brain_mask"):
        convert(root, 1, brain_mask=True)
    brain = image("any") > 0
    save(root / "METADATA" / "Brain_mask.nii.gz", brain * 0.9999999998)
    written = load(convert(root, 1, brain_mask=True) / "imagesTr" / "EGD-0001_0002.nii.gz")
    np.testing.assert_array_equal(written, (image("EGD-0001", 2) + 0.25) * brain)


def test_a_subset_of_sequences_keeps_channel_order_and_needs_no_others(root):
    make.brats2021(root, [0])
    next(root.rglob("*_t2.nii.gz")).unlink()
    dataset = convert(root, 1, sequences="flair,T1c")
    assert read_json(dataset / "dataset.json")["channel_names"] == {"0": "T1ce", "1": "FLAIR"}
    written = load(dataset / "imagesTr" / "BraTS2021_00000_0001.nii.gz")
    np.testing.assert_array_equal(written, image("BraTS2021_00000", 3))


def test_discovery_stands_alone_and_needs_no_labels(root, raw):
    make.brats2021(root, [3], labelled=False)
    (case,) = find_cases([root], Choices(sequences=("T2",))).cases
    assert (case.name, case.label) == ("BraTS2021_00003", None)
    assert [file.path.name for file in case.images.values()] == ["BraTS2021_00003_t2.nii.gz"]
    assert not raw.exists()


def test_a_download_may_be_given_folder_by_folder(root):
    upenn, egd = make.upenn(root / "upenn", ["00001_11"]), make.egd(root / "egd", ["OBS1"])
    save(upenn / "automated_segm" / "UPENN-GBM-00001_11_automated_approx_segm.nii.gz", mask(4, 2, 1))
    assert_case(convert(sorted(upenn.iterdir()), 1), "UPENN-GBM-00001_11")
    save(egd / "METADATA" / "Brain_mask.nii.gz", mask(1, 1, 1))
    assert len(read_cases(convert(sorted(egd.iterdir()), 2, brain_mask=True))) == 1


def test_msd_does_without_a_description_that_names_no_sequences(root):
    (make.msd(root) / "dataset.json").write_text("[]")
    assert_case(convert(root, 1), "BRATS_001")


def test_a_folder_that_adds_no_case_is_refused(root, tmp_path):
    save(tmp_path / "other" / "scan.nii.gz", image("scan"))
    with pytest.raises(InputError, match=r"No case of a known source was found in .*other"):
        convert([make.brats2021(root, [0]), tmp_path / "other"], 1)
    (tmp_path / "cases.xls").write_text("an old workbook")
    with pytest.raises(InputError, match="CSV or XLSX"):
        convert([root, tmp_path / "cases.xls"], 1)
