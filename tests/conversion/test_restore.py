import itertools
import shutil
import tempfile
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from dataset_conversion.labels import SCHEMES
from dataset_conversion.restore import restore
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, mask, reoriented, save

ORIENTATIONS = [
    "".join(codes)
    for axes in itertools.permutations(["LR", "PA", "IS"])
    for codes in itertools.product(*axes)
]


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    scheme=st.sampled_from(sorted(SCHEMES)),
    image_axes=st.sampled_from(ORIENTATIONS),
    label_axes=st.sampled_from(ORIENTATIONS),
    dtype=st.sampled_from(["uint8", "int16", "uint16", "float32"]),
    spacing=st.tuples(*[st.sampled_from([0.6, 1.0, 2.5])] * 3),
    tilt=st.sampled_from([0.0, 0.2]),
    seed=st.integers(0, 1000),
)
def test_convert_then_restore_gives_the_source_labels(
    tmp_path, scheme, image_axes, label_axes, dtype, spacing, tilt, seed
):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    world = nib.affines.from_matvec(nib.eulerangles.euler2mat(tilt) * spacing, [3.3, -70.1, 12])
    labels = np.random.default_rng(seed).choice([0, *SCHEMES[scheme].tissues], make.SHAPE).astype(dtype)
    head, truth = reoriented(image("any") + 1, image_axes), reoriented(labels, label_axes)
    for token, volume in (("t1", head), ("seg", truth)):
        save(
            folder / "in" / f"BraTS2021_00000_{token}.nii.gz",
            np.asarray(volume.dataobj),
            world @ volume.affine,
        )

    dataset = convert(folder / "in", 1, sequences="T1", labels=scheme, overwrite=True)
    shutil.rmtree(folder / "in")
    (path,) = restore(dataset / "labelsTr", 1, folder / "out")

    assert path.name == "BraTS2021_00000.nii.gz"
    np.testing.assert_array_equal(nib.load(path).dataobj, truth.dataobj)
    np.testing.assert_allclose(nib.load(path).affine, world @ truth.affine, atol=1e-4)


@pytest.fixture
def predictions(root, tmp_path):
    """Predictions for the unlabelled cases of dataset 1, which pools BraTS 2021 and 2024."""
    make.brats2021(make.brats2021(root, [0]), [1, 2], labelled=False)
    make.brats2023(root, ["BraTS-GLI-02000-100"], mask(extra=4))
    convert(root, 1)
    for number in (1, 2):
        save(tmp_path / "predictions" / f"BraTS2021_0000{number}.nii.gz", mask(extra=4))
    (tmp_path / "predictions" / "plans.json").write_text("{}")
    return tmp_path / "predictions"


def test_each_case_gets_the_labels_of_its_own_source(predictions, tmp_path, capsys):
    save(predictions / "BraTS-GLI-02999-100.nii.gz", mask(extra=4))
    restore(predictions, 1, tmp_path / "out")
    np.testing.assert_array_equal(load(tmp_path / "out/BraTS2021_00001.nii.gz"), mask(1, 2, 4))
    np.testing.assert_array_equal(load(tmp_path / "out/BraTS-GLI-02999-100.nii.gz"), mask(extra=4))
    assert "In 2 masks, resection cavity became 0" in capsys.readouterr().out


def test_a_new_name_in_a_pooled_dataset_needs_a_scheme(predictions, tmp_path):
    save(predictions / "new.nii.gz", mask())
    with pytest.raises(InputError, match=r"new\.nii\.gz .*--labels"):
        restore(predictions, 1, tmp_path / "out")
    restore(predictions, 1, tmp_path / "out", labels="msd")
    np.testing.assert_array_equal(load(tmp_path / "out/new.nii.gz"), mask(core=2, oedema=1))


def test_a_submission_is_one_flat_complete_zip(predictions, tmp_path):
    restore(predictions, 1, tmp_path / "out", submission=True)
    with zipfile.ZipFile(tmp_path / "out/BraTS2021.zip") as archive:
        assert archive.namelist() == ["BraTS2021_00001.nii.gz", "BraTS2021_00002.nii.gz"]
        np.testing.assert_array_equal(load(archive.extract(archive.namelist()[0], tmp_path)), mask(1, 2, 4))
    with pytest.raises(InputError, match="Pass --labels brats2021"):
        restore(predictions, 1, tmp_path / "other", submission=True, labels="msd")
    (predictions / "BraTS2021_00002.nii.gz").unlink()
    with pytest.raises(InputError, match="would lack BraTS2021_00002"):
        restore(predictions, 1, tmp_path / "other", submission=True)


def test_a_submission_has_the_names_and_cases_that_the_challenge_asks_for(root, tmp_path):
    make.brats2021(root, ["Brats18_CBICA_AAB_1", "Brats18_CBICA_AAG_1"])
    make.brats2021(root, ["Brats18_WashU_S036_1"], labelled=False)
    for path in (convert(root, 1, test_fraction=0.5) / "imagesTs").glob("*_0000.nii.gz"):
        save(tmp_path / "predictions" / path.name.replace("_0000", ""), mask())
    *masks, packed = restore(tmp_path / "predictions", 1, tmp_path / "out", submission=True)
    assert len(masks) == 2
    with zipfile.ZipFile(packed) as archive:
        assert archive.namelist() == ["Brats18_WashU_S036_1.nii.gz"]


def test_a_submission_owns_up_to_patients_that_were_trained_on(root, tmp_path, capsys):
    make.brats2021(make.ucsf(root, ["0096"]), [1, 2], labelled=False)
    convert(root, 1, mappings=make.tcia_table(tmp_path / "tcia.csv", [("UCSF-PDGM", "96", 1)]))
    assert "the patient is in training\n  BraTS2021_00001\n" in capsys.readouterr().out
    for number in (1, 2):
        save(tmp_path / "predictions" / f"BraTS2021_0000{number}.nii.gz", mask())
    restore(tmp_path / "predictions", 1, tmp_path / "out", submission=True)
    assert "the patients of 1 mask are in training" in capsys.readouterr().out


def test_faulty_predictions_are_all_named_and_nothing_is_written(predictions, tmp_path):
    save(predictions / "BraTS2021_00001.nii.gz", mask(extra=7))
    save(predictions / "BraTS2021_00002.nii.gz", mask(), np.eye(4))
    save(predictions / "BraTS2021_00000.nii.gz", mask())
    with pytest.raises(InputError, match=r"(?s)00001: .*label 7.*00002: .*not lie on its source's grid"):
        restore(predictions, 1, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_restore_overwrites_nothing_unasked(predictions, tmp_path):
    with pytest.raises(InputError, match="a folder of its own"):
        restore(predictions, 1, predictions, overwrite=True)
    first = restore(predictions, 1, tmp_path / "out")
    with pytest.raises(InputError, match="--overwrite"):
        restore(predictions, 1, tmp_path / "out")
    assert restore(predictions, 1, tmp_path / "out", overwrite=True) == first
