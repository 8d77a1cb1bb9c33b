import itertools

import numpy as np
import pytest

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES, common_scheme, dataset_labels, scheme_named, scheme_of_dataset
from dataset_conversion.manifest import read_cases
from tests.conversion import downloads as make
from tests.conversion.downloads import load, mask, read_json


def test_the_three_regions_are_described_as_nnunet_paints_them(root):
    description = read_json(convert(make.brats2021(root, [0]), 1) / "dataset.json")
    expected = [("background", 0), ("WT", [1, 2, 3]), ("TC", [1, 3]), ("ET", [3])]
    assert list(description["labels"].items()) == expected
    assert description["regions_class_order"] == [2, 1, 3]
    assert description["overwrite_image_reader_writer"] == "SimpleITKIOWithReorient"


@pytest.mark.parametrize(
    "names", list(itertools.combinations(["brats2021", "brats2024", "brats2024-ped", "msd"], 2))
)
def test_labels_to_regions_and_back(names):
    scheme = common_scheme(SCHEMES[name] for name in names)
    description = dataset_labels(scheme)
    labels = np.arange(len(scheme.tissues) + 1)
    painted = np.zeros_like(labels)
    regions = list(description["labels"].values())[1:]
    for region, value in zip(regions, description["regions_class_order"], strict=True):
        painted[np.isin(labels, region)] = value
    assert painted.tolist() == labels.tolist()
    assert scheme_of_dataset(description) == scheme == scheme_named(scheme.name)


def test_a_cyst_is_tumour_core_and_a_cavity_is_not_tumour(root):
    make.brats2023(root, ["BraTS-GLI-02000-100"], mask(extra=4))
    make.brats2023(root, ["BraTS-PED-00001-000"], mask(2, 4, 1, 3))
    dataset = convert(root, 1, labels="brats2024-ped")
    regions = {"WT": [1, 2, 3, 5], "TC": [1, 3, 5], "ET": [3], "cavity": [4], "cyst": [5]}
    assert read_json(dataset / "dataset.json")["labels"] == {"background": 0, **regions}
    np.testing.assert_array_equal(load(dataset / "labelsTr/BraTS-GLI-02000-100.nii.gz"), mask(extra=4))
    np.testing.assert_array_equal(load(dataset / "labelsTr/BraTS-PED-00001-000.nii.gz"), mask(extra=5))

    reduced = convert(root, 2, labels="BraTS-PED=brats2024-ped", whole_tumour=True)
    np.testing.assert_array_equal(load(reduced / "labelsTr/BraTS-GLI-02000-100.nii.gz"), mask(1, 1, 1, 0))
    np.testing.assert_array_equal(load(reduced / "labelsTr/BraTS-PED-00001-000.nii.gz"), mask(1, 1, 1, 1))


def test_a_foreign_dataset_json_is_not_guessed_at():
    with pytest.raises(InputError, match="meaning is unknown"):
        scheme_of_dataset({"labels": {"background": 0, "edema": 1, "core": 2, "enhancing": 3}})


def test_paediatric_ids_fit_two_schemes(root):
    with pytest.raises(InputError, match=r"(?s)--labels brats2023 .*--labels brats2024-ped"):
        convert(make.brats2023(root, ["BraTS-PED-00001-000"]), 1)


def test_a_renumbered_copy_is_refused_until_its_scheme_is_given(root):
    make.case(root, "BraTS2021_00000", "2021", mask(core=2, oedema=3, enhancing=1))
    with pytest.raises(InputError, match="label 3, which the scheme brats2021 lacks"):
        convert(root, 1)
    dataset = convert(root, 1, labels="1:enhancing,2:core,3:oedema")
    np.testing.assert_array_equal(load(dataset / "labelsTr/BraTS2021_00000.nii.gz"), mask())


def enhancing_case(root, name, numbers, bright_before_contrast=False):
    """Core, oedema and enhancing tumour as slabs with these `numbers`; the last is bright in T1ce."""
    labels = np.zeros(make.SHAPE, np.uint8)
    labels[1:3, 1:7, 1:7], labels[3:6, 1:7, 1:7], labels[6:9, 1:7, 1:7] = numbers
    paths = make.case(root, name, "2023", labels)
    for path in paths[0 if bright_before_contrast else 1 : 2]:
        make.save(path, (load(path) + 4000 * (labels == numbers[2])).astype(np.int16))
    return root


@pytest.mark.parametrize("labels", [(), "brats2023"])
def test_a_copy_that_swaps_the_meanings_of_the_same_values_is_refused(root, labels):
    enhancing_case(root, "BraTS-GLI-00000-000", (2, 3, 1))
    with pytest.raises(InputError, match=r"darker after contrast.*1:enhancing,2:core,3:oedema") as caught:
        convert(root, 1, labels=labels, skip_faulty=True)
    written = convert(root, 1, labels="1:enhancing,2:core,3:oedema") / "labelsTr/BraTS-GLI-00000-000.nii.gz"
    assert load(written)[[1, 3, 6], 1, 1].tolist() == [1, 2, 3]
    insisted = convert(root, 2, labels=str(caught.value).split("--labels ")[-1].splitlines()[0])
    assert read_cases(insisted)["label_scheme"].tolist() == ["brats2023"]


def test_blood_and_the_odd_case_do_not_condemn_a_source(root):
    enhancing_case(root, "BraTS-GLI-00000-000", (2, 3, 1), bright_before_contrast=True)
    assert len(read_cases(convert(root, 1))) == 1
    enhancing_case(root, "BraTS-GLI-00001-000", (2, 3, 1))
    enhancing_case(root, "BraTS-GLI-00002-000", (1, 2, 3))
    assert len(read_cases(convert(root, 2))) == 3


def test_skipping_faulty_cases_does_not_hide_a_wrong_scheme(root):
    make.brats2023(root, ["BraTS-PED-00001-000"], mask(2, 2, 1, 3))  # of 2024, without oedema
    make.brats2023(root, ["BraTS-PED-00002-000"], mask(2, 4, 1, 3))
    with pytest.raises(InputError, match=r"(?s)label 4, which.*--skip-faulty does not pass over"):
        convert(root, 1, labels="brats2023", skip_faulty=True)
    make.brats2023(root, ["BraTS-PED-00003-000"], mask(2, 4, 1, 255))  # a stray value is of no edition
    assert len(read_cases(convert(root, 1, labels="brats2024-ped", skip_faulty=True))) == 2


def test_paediatric_masks_of_2023_are_not_read_as_those_of_2024(root):
    with pytest.raises(InputError, match="no mask holds 4"):
        convert(make.brats2023(root, ["BraTS-PED-00001-000"]), 1, format="brats2024")


@pytest.mark.parametrize(
    "name", ["brats", "1:core,1:oedema", "1:core,2:core", "0:core", "300:core", "1:bone", ""]
)
def test_a_bad_scheme_is_refused(name):
    with pytest.raises(InputError, match="Choose one of"):
        scheme_named(name)


def test_a_region_that_one_source_never_has_is_refused(root, raw):
    make.brats2021(root, [0])
    make.brats2023(root, ["BraTS-SSA-00001-000"], mask(enhancing=1))
    with pytest.raises(InputError, match="ET is empty in every case of BraTS2023-SSA"):
        convert(root, 1)
    assert not list(raw.glob("Dataset*"))


def test_a_region_that_only_the_test_source_has_is_refused(root):
    make.brats2023(root, ["BraTS-GLI-00001-000"])
    make.brats2023(root, ["BraTS-GLI-02000-100"], mask(extra=4))
    with pytest.raises(InputError, match="cavity is empty in every training case"):
        convert(root, 1, test_sources="BraTS2024")


def test_one_scheme_is_not_forced_on_several_sources(root):
    make.brats2023(root, ["BraTS-GLI-00001-000", "BraTS-SSA-00001-000"])
    with pytest.raises(InputError, match="--labels SOURCE=msd"):
        convert(root, 1, labels="msd")


def test_egd_joins_other_sources_only_as_whole_tumour(root):
    make.egd(make.brats2021(root, [0]), ["OBS1"])
    with pytest.raises(InputError, match="--whole-tumour"):
        convert(root, 1)
    dataset = convert(root, 1, whole_tumour=True, test_sources="egd")
    assert read_cases(dataset)["split"].tolist() == ["train", "test"]
    for path in ("labelsTr/BraTS2021_00000.nii.gz", "labelsTs/EGD-0001.nii.gz"):
        np.testing.assert_array_equal(load(dataset / path), mask(1, 1, 1))
    assert scheme_of_dataset(read_json(dataset / "dataset.json")) == SCHEMES["egd"]
