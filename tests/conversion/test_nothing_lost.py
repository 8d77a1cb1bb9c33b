import shutil

import numpy as np
import pytest

from dataset_conversion import staging
from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, save


def test_an_existing_dataset_is_replaced_only_on_request_and_only_by_a_whole_one(root, raw):
    first = convert(make.brats2021(root, [0, 1]), 1)
    before = make.snapshot(first)
    with pytest.raises(InputError, match=r"Dataset001_BraTS2021 exists already.*--overwrite"):
        convert(root, 1, name="Other")
    next(root.rglob("*00001_t1.nii.gz")).write_bytes(b"")
    with pytest.raises(InputError, match="1 faulty case"):
        convert(root, 1, overwrite=True)
    assert make.snapshot(first) == before
    second = convert(root, 1, name="Other", overwrite=True, skip_faulty=True)
    assert list(raw.iterdir()) == [second]


def test_overwriting_never_deletes_a_source(root):
    dataset = convert(make.brats2021(root, [0]), 1)
    inside = shutil.copytree(root, dataset / "download")
    before = make.snapshot(dataset)
    with pytest.raises(InputError, match="would delete"):
        convert(inside, 1, overwrite=True)
    assert make.snapshot(dataset) == before


@pytest.mark.parametrize("store", ["nnUNet_preprocessed", "nnUNet_results"])
def test_stale_data_under_the_same_id_is_named(root, tmp_path, store):
    stale = tmp_path / store / "Dataset001_Old"
    stale.mkdir(parents=True)
    (stale / "splits_final.json").write_text("[]")
    with pytest.raises(InputError, match=f"{store}/Dataset001_Old"):
        convert(make.brats2021(root, [0]), 1, overwrite=True)
    assert (stale / "splits_final.json").exists()


def test_an_interrupted_conversion_is_invisible_and_resumes(root, raw, monkeypatch):
    make.brats2021(root, range(4))
    real, converted, stop_at = staging.convert_case, [], {"BraTS2021_00003"}

    def watched(job, folder):
        if job.case.name in stop_at:
            raise KeyboardInterrupt
        converted.append(job.case.name)
        return real(job, folder)

    monkeypatch.setattr(staging, "convert_case", watched)
    with pytest.raises(KeyboardInterrupt):
        convert(root, 1, workers=1)
    assert not list(raw.glob("Dataset*"))

    stop_at.clear()
    converted.clear()
    save(next(root.rglob("*00001_t1.nii.gz")), image("changed since"))
    dataset = convert(root, 1, workers=1)
    assert converted == ["BraTS2021_00001", "BraTS2021_00003"]
    np.testing.assert_array_equal(
        load(dataset / "imagesTr/BraTS2021_00001_0000.nii.gz"), image("changed since")
    )
    assert make.contents(dataset) == make.contents(convert(root, 2))


def test_work_done_under_other_options_is_not_resumed(root):
    make.brats2021(root, [0])
    with pytest.raises(InputError, match="5 labelled cases"):
        convert(root, 1, folds="nnunet")
    assert load(convert(root, 1, whole_tumour=True) / "labelsTr/BraTS2021_00000.nii.gz").max() == 1


def test_two_conversions_cannot_share_an_id(root):
    with staging.Staging(1).opened(), pytest.raises(InputError, match="another process"):
        convert(make.brats2021(root, [0]), 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dataset_id": 1000}, "from 1 to 999"),
        ({"name": "../up"}, "--name"),
        ({"folds": "random"}, "--folds"),
        ({"seed": -1}, "--seed"),
        ({"test_fraction": 20}, "--test-fraction"),
        ({"format": "isles"}, "Unknown format"),
        ({"sequences": "T1,DWI"}, "Unknown sequence 'DWI'"),
        ({"test_sources": "EGD"}, "sources that were found: BraTS2021"),
        ({"mappings": "absent.csv"}, "absent.csv cannot be read"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(root, raw, options, cause):
    with pytest.raises(InputError, match=cause):
        convert(make.brats2021(root, [0]), **{"dataset_id": 1, **options})
    assert not raw.exists()
