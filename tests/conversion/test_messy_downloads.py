import gzip
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from dataset_conversion.convert import convert
from dataset_conversion.errors import InputError
from dataset_conversion.manifest import read_cases
from tests.conversion import downloads as make
from tests.conversion.downloads import image, load, mask, save

NAMES = ["BraTS20_Training_354", "BraTS20_Training_355"]


def scans(root):
    return sorted(root.rglob("*.nii.gz"))


def nested(root):
    (root / "PKG - données é" / "inner").mkdir(parents=True)
    for name in NAMES:
        (root / name).rename(root / "PKG - données é" / "inner" / name)


def unzipped(root):
    for path in scans(root):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()


def unzipped_under_the_old_name(root):
    for path in scans(root):
        path.write_bytes(gzip.decompress(path.read_bytes()))


def zipped_in_two_members(root):
    for path in scans(root):
        data = gzip.decompress(path.read_bytes())
        path.write_bytes(gzip.compress(data[:500]) + gzip.compress(data[500:]))


def other_letter_case(root):
    for path in scans(root):
        path.rename(path.with_name(path.name.swapcase().replace(".GZ", ".Gz")))


def folders_named_like_files(root):
    for number, path in enumerate(scans(root)):
        path.with_suffix("").mkdir()
        (path.with_suffix("") / "0005_brain_flair.nii").write_bytes(gzip.decompress(path.read_bytes()))
        if number % 2:
            path.unlink()


def junk(root):
    for path in scans(root):
        for name in (f"._{path.name}", f"{path.name}.partial", f"{path.name}.aspera-ckpt", ".DS_Store"):
            path.with_name(name).write_bytes(b"junk")
    make.case(root / NAMES[0] / "old", NAMES[0], "2021", mask(), like="other")
    make.case(root / "__MACOSX", NAMES[0], "2021", mask(), like="other")
    (root / "loop").symlink_to(root)


def duplicates(root):
    make.case(root, NAMES[0], "2021", mask(enhancing=4), suffix=".nii")
    shutil.copytree(root / NAMES[1], root / f"{NAMES[1]} (1)")
    path = root / NAMES[1] / f"{NAMES[1]}_t1.nii.gz"
    (root / path.name).write_bytes(path.read_bytes()[:400])


def odd_label_name(root):
    (root / NAMES[1] / f"{NAMES[1]}_seg.nii.gz").unlink()
    save(root / NAMES[1] / "W39_1998.09.19_Segm.nii", mask(enhancing=4))


def float_labels(root):
    save(root / NAMES[0] / f"{NAMES[0]}_seg.nii.gz", mask(enhancing=4) * 0.9999999)


def scaled_integers(root):
    for path in scans(root):
        volume = nib.Nifti1Image(load(path).astype(np.int16) * 4 - 2000, make.LPS)
        volume.header.set_slope_inter(0.25, 500)
        save(path, volume)


def big_endian_with_a_fourth_axis(root):
    for path in scans(root):
        header = nib.Nifti1Header(endianness=">")
        save(path, nib.Nifti1Image(load(path).astype(">i2")[..., None], make.LPS, header))


@pytest.mark.parametrize(
    "spoil",
    [
        nested,
        unzipped,
        unzipped_under_the_old_name,
        zipped_in_two_members,
        other_letter_case,
        folders_named_like_files,
        junk,
        duplicates,
        odd_label_name,
        float_labels,
        scaled_integers,
        big_endian_with_a_fourth_axis,
    ],
)
def test_a_messy_download_gives_the_dataset_of_a_clean_one(root, spoil):
    clean = make.contents(convert(make.brats2021(root, NAMES), 1))
    spoil(root)
    before = make.snapshot(root)
    assert make.contents(convert(root, 2)) == clean
    assert make.snapshot(root) == before


def test_a_file_that_needs_no_change_is_copied_byte_for_byte(root):
    paths = make.case(root, "BraTS-GLI-00000-000", "2023", mask())
    dataset = convert(root, 1)
    assert [path.read_bytes() for path in scans(dataset)] == [path.read_bytes() for path in paths]
    assert not scans(dataset)[0].samefile(paths[0])


def test_a_background_that_scaling_moved_off_zero_is_zero_again(root):
    path = make.case(root, "BraTS2021_00000", "2021", mask(enhancing=4))[0]
    volume = nib.Nifti1Image(image("any") - 1001, make.LPS)
    volume.header.set_slope_inter(0.3, 300.31)
    original, brain = load(save(path, volume)), image("any") > 0
    assert original.all()
    written = load(convert(root, 1) / "imagesTr" / "BraTS2021_00000_0000.nii.gz")
    np.testing.assert_array_equal(written, original * brain)


@pytest.fixture
def faulty(root):
    """A download with one sound case, and what must be said of each of the others."""
    make.brats2021(root, range(11))

    def file(number, token):
        return root / f"BraTS2021_{number:05d}" / f"BraTS2021_{number:05d}_{token}.nii.gz"

    file(1, "t2").unlink()
    file(2, "t1").write_bytes(file(2, "t1").read_bytes()[:-30])
    save(file(3, "flair"), np.where(mask() == 1, np.nan, image("any")))
    file(4, "seg").rename(f"{file(4, 'seg')}.partial")
    save(root / file(5, "t1").name, image("someone else"))
    save(file(6, "seg"), mask(enhancing=4) * 0.5)
    file(7, "t1ce").write_bytes(gzip.decompress(file(7, "t1ce").read_bytes())[:-2])
    file(8, "t2").write_bytes(file(8, "t2").read_bytes()[:-8] + bytes(4) + file(8, "t2").read_bytes()[-4:])
    file(9, "t1").write_bytes(b"")
    for path in file(10, "t1").parent.iterdir():
        path.unlink()
    causes = [
        "no T2 file",
        "cut off",
        "NaN",
        "unfinished",
        "differ",
        "no labels",
        "cut off",
        "damaged",
        "empty",
    ]
    return {f"BraTS2021_{number:05d}": cause for number, cause in enumerate([*causes, "no T1 or"], start=1)}


@pytest.mark.parametrize("dry_run", [False, True])
def test_all_faulty_cases_are_listed_in_one_go(root, raw, faulty, dry_run):
    with pytest.raises(InputError, match="10 faulty cases") as caught:
        convert(root, 1, dry_run=dry_run)
    said = dict(
        line.strip().split(": ", 1) for line in str(caught.value).splitlines() if line.startswith("  ")
    )
    assert {case: cause for case, cause in faulty.items() if cause not in said[case]} == {}
    assert not raw.exists()


def test_faulty_cases_are_skipped_on_request_and_recorded(root, faulty):
    dataset = convert(root, 1, skip_faulty=True)
    assert read_cases(dataset)["case"].tolist() == ["BraTS2021_00000"]
    assert len(scans(dataset)) == 5
    assert pd.read_csv(dataset / "left_out.csv")["case"].tolist() == list(faulty)


@pytest.mark.parametrize("inside", [[], ["0005_seg.nii.partial"]])
def test_a_label_whose_folder_is_unfinished_does_not_make_an_unlabelled_case(root, inside):
    label = next(make.brats2021(root, NAMES).rglob("*_seg.nii.gz"))
    label.unlink()
    label.with_suffix("").mkdir()
    for name in inside:
        (label.with_suffix("") / name).touch()
    with pytest.raises(InputError, match=r"_seg\.nii is an unfinished download"):
        convert(root, 1)


def test_a_dry_run_lists_everything_before_it_says_that_the_id_is_taken(root, capsys):
    convert(make.brats2021(root, NAMES), 1, log=lambda line: None)
    with pytest.raises(InputError, match="exists already"):
        convert(root, 1, dry_run=True)
    assert "Training: 2 cases" in capsys.readouterr().out


def test_a_dry_run_tells_what_was_skipped_and_why(root, raw, capsys):
    junk(make.brats2021(root, NAMES))
    convert(root, 1, dry_run=True)
    said = capsys.readouterr().out
    assert "Found 2 cases of BraTS2020" in said
    assert f"superseded files\n  {root / NAMES[0] / 'old'}" in said
    assert "Skipped 20 paths: unfinished download" in said
    assert not raw.exists()


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("dim", [3, 30000, 30000, 30000, 1, 1, 1, 1], "the limit is 536,870,912"),
        ("dim", [3, 12, -10, 8, 1, 1, 1, 1], "one 3D image"),
        ("dim", [4, 12, 10, 4, 2, 1, 1, 1], "one 3D image"),
        ("vox_offset", 1e30, "damaged"),
        ("datatype", 999, "real number"),
        ("srow_x", [1, 0.5, 0, 0], "sheared"),
    ],
)
def test_an_absurd_header_is_refused(root, field, value, cause):
    path = make.case(root, "BraTS2021_00000", "2021", mask(enhancing=4), suffix=".nii")[0]
    data = path.read_bytes()
    header = nib.Nifti1Header(data[:348])
    header[field] = value
    path.write_bytes(header.binaryblock + data[348:])
    with pytest.raises(InputError, match=cause):
        convert(root, 1)
