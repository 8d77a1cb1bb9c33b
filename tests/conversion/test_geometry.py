import numpy as np
import pytest
import SimpleITK as sitk

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, mask, reoriented, save

NAME = "BraTS-GLI-00000-000"


@pytest.fixture
def files(root):
    return make.case(root, NAME, "2023", mask())


@pytest.fixture
def clean(root, files):
    return make.contents(convert(root, 9))


def shifted(millimetres):
    affine = make.LPS.copy()
    affine[1, 3] += millimetres
    return affine


@pytest.mark.parametrize("codes", ["RAS", "LAS", "SRA", "PIL"])
def test_files_in_another_orientation_are_turned_without_loss(root, files, clean, codes):
    save(files[0], reoriented(image(NAME, 0), codes))
    save(files[4], reoriented(mask(), codes))
    assert make.contents(convert(root, 1)) == clean


def test_a_case_keeps_its_stored_orientation(root, files):
    for path in files:
        save(path, reoriented(load(path), "SRA"))
    written = sitk.ReadImage(convert(root, 1) / "labelsTr" / f"{NAME}.nii.gz")
    assert sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(written.GetDirection()) == "SRA"


def test_the_reader_that_the_dataset_names_turns_a_new_case_and_its_prediction_back(root, files, tmp_path):
    from nnunetv2.imageio.reader_writer_registry import determine_reader_writer_from_dataset_json

    dataset = convert(root, 1)
    reader = determine_reader_writer_from_dataset_json(make.read_json(dataset / "dataset.json"))()
    trained_on, _ = reader.read_images([str(dataset / "imagesTr" / f"{NAME}_0000.nii.gz")])
    labels, _ = reader.read_seg(str(dataset / "labelsTr" / f"{NAME}.nii.gz"))
    seen, properties = reader.read_images([str(save(tmp_path / "new.nii", reoriented(image(NAME), "SPL")))])
    np.testing.assert_array_equal(seen, trained_on)
    reader.write_seg(labels[0], str(tmp_path / "predicted.nii.gz"), properties)
    np.testing.assert_array_equal(load(tmp_path / "predicted.nii.gz"), reoriented(mask(), "SPL").dataobj)


def test_rounding_in_a_header_is_no_disagreement(root, files, clean):
    save(files[4], mask(), shifted(1e-4))
    assert make.contents(convert(root, 1)) == clean


@pytest.mark.parametrize("affine", [shifted(-9), shifted(0.5), np.eye(4), make.LPS @ np.diag([1, 1, 2, 1])])
def test_a_wrong_header_is_copied_only_on_request(root, files, clean, affine):
    save(files[4], mask(), affine)
    with pytest.raises(InputError, match=r"seg\.nii\.gz .* does not lie on .*--copy-header"):
        convert(root, 1)
    assert make.contents(convert(root, 1, copy_header=True)) == clean


def test_the_one_image_with_a_wrong_origin_gets_the_blame(root, files, clean):
    save(files[0], image(NAME, 0), shifted(-9))
    with pytest.raises(InputError, match=r"t1n\.nii\.gz .* does not lie on") as caught:
        convert(root, 1)
    assert str(caught.value).count("does not lie on") == 1
    assert make.contents(convert(root, 1, copy_header=True)) == clean


def test_a_header_that_would_turn_the_tumour_out_of_the_brain_is_not_believed(root, files, clean):
    save(files[4], mask(), reoriented(mask(), "RAS").affine)
    with pytest.raises(InputError, match="--copy-header"):
        convert(root, 1)
    assert make.contents(convert(root, 1, copy_header=True)) == clean


@pytest.mark.parametrize("sequences", ["T1,T1ce,T2,FLAIR", "T1,T2"])
@pytest.mark.parametrize("codes", ["RAS", "RPS"])
def test_a_header_that_would_mirror_the_tumour_within_the_brain_is_not_believed(
    root, files, codes, sequences
):
    for channel, path in enumerate(files[:4]):
        contrast = 4000 if channel > 1 else -4000  # bright in T2 and FLAIR, dark in T1
        save(path, (image(NAME, channel) + 5000 + contrast * (mask() > 0)).astype(np.int16))
    clean = make.contents(convert(root, 9, sequences=sequences))
    save(files[4], reoriented(mask(), codes))
    assert make.contents(convert(root, 1, sequences=sequences, copy_header=True)) == clean
    turned = convert(root, 2, sequences="T1")  # a tumour that is dark there does not speak against the turn
    np.testing.assert_array_equal(load(turned / "labelsTr" / f"{NAME}.nii.gz"), mask())
    save(files[4], mask(), reoriented(mask(), codes).affine)
    with pytest.raises(InputError, match="--copy-header"):
        convert(root, 3, sequences=sequences)
    assert make.contents(convert(root, 3, sequences=sequences, copy_header=True)) == clean


def test_copying_headers_spares_a_label_that_is_truly_reoriented(root, files, clean):
    save(files[4], reoriented(mask(), "RAS"))
    assert make.contents(convert(root, 1, copy_header=True)) == clean


def test_a_label_of_another_size_is_always_refused(root, files):
    save(files[4], mask()[:-1])
    with pytest.raises(InputError, match=r"11x10x8 voxels.*Register"):
        convert(root, 1, copy_header=True)
