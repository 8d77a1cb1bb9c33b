"""Finding patients, and refusing faulty ones."""

import gc
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from dataset_conversion.errors import InputError
from nnunet_ext.cli.app import main
from nnunet_ext.experiments.phantom import write_phantoms
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.scans import case_of_files, read_scans
from nnunet_ext.inference.segmenter import Segmenter
from nnunet_ext.inference.skull import sign_of_skull
from nnunet_ext.inference.tiles import Tiler
from tests.conversion import downloads
from tests.conversion.downloads import LPS, brats2021, image, load, reoriented, save
from tests.inference.models import CHANNELS, edit_checkpoint, edit_json, write_model
from tests.inference.patients import CASE, NEXT, patient


def head(brain_mm=65, layers=(), side=220):
    """A ball of brain in layers of (thickness, brightness), in voxels of 4 mm."""
    radius = np.linalg.norm(np.indices((side // 4,) * 3) * 4.0 - side / 2, axis=0)
    edges = np.cumsum([brain_mm, *(thickness for thickness, _ in layers)])
    means = np.array([500, *(value for _, value in layers), 0])[np.digitize(radius, edges)]
    return means * np.random.default_rng(0).uniform(0.8, 1.2, means.shape).astype(np.float32)


def test_every_layout_is_found_and_its_labels_are_ignored(tmp_path, segmenter):
    root = brats2021(tmp_path / "in", [0])
    (root / CASE / f"{CASE}_seg.nii.gz").rename(root / CASE / f"{CASE}_seg.nii.gz.partial")
    downloads.brats2023(root, ["BraTS-GLI-00007-000"])
    downloads.ucsf(root, ["0004"])
    downloads.upenn(root, ["00003_11"])
    save(root / "images_segm/UPENN-GBM-00009_11_segm.nii.gz", downloads.mask())
    downloads.egd(root, ["nobody"])
    downloads.msd(root, 1)
    save(root / "Brain_mask.nii.gz", (image("any") != 0).astype(np.uint8))
    assert list(segmenter.segment(root, tmp_path / "out").faults) == ["EGD-0001"]  # which has its skull
    outcome = segmenter.segment(root, tmp_path / "out", brain_mask=True)
    assert not outcome.faults
    assert set(outcome.volumes["case"]) == {
        *(CASE, "BraTS-GLI-00007-000", "UCSF-PDGM-0004", "UPENN-GBM-00003_11", "EGD-0001", "BRATS_001")
    }


def test_names_tell_the_sequences(tmp_path, segmenter):
    segmenter.segment(brats2021(tmp_path / "known", [0]), tmp_path / "out")
    patient(tmp_path / "in/Zoë K", ["t1", "T1_post", "T2", "T2_FLAIR"])
    patient(tmp_path / "in/anat", ["sub-1_T1w", "sub-1_ce-gad_T1w", "sub-1_T2w", "sub-1_FLAIR"])
    patient(tmp_path / "in/unclear", "abcd")
    told = []
    segmenter.segment(tmp_path / "in", tmp_path / "out", log=told.append)
    assert told[0].startswith(f"Passed over 4 paths, such as {tmp_path}/in/unclear/a.nii.gz")
    files = patient(tmp_path / "files", "dcba")
    save(files["T1"], reoriented(image(CASE), "ASR"))
    segmenter.segment(dict(reversed(files.items())), tmp_path / "out", name="=1+1")
    for name in ("Zoë K", "sub-1", "=1+1"):
        assert np.array_equal(load(tmp_path / f"out/{name}.nii.gz"), load(tmp_path / f"out/{CASE}.nii.gz"))
    assert "\n'=1+1," in (tmp_path / "out/volumes.csv").read_text()
    with pytest.raises(InputError, match="cannot be a file name"):
        segmenter.segment(files, tmp_path / "out", name="../up")


def test_namesakes_in_two_folders_are_not_mixed(tmp_path, segmenter):
    files = patient(tmp_path / "in/a/mri")
    (tmp_path / "in/b/mri").mkdir(parents=True)
    files["T2"].rename(tmp_path / "in/b/mri/T2.nii.gz")
    assert "used twice" in segmenter.segment(tmp_path / "in", tmp_path / "out").faults["mri"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f["T2"].unlink(), "Its T2 is missing"),
        (lambda f: save(f["T2"], image("x") * 0), "Its T2 is missing or blank"),
        (lambda f: save(f["T1"], image("x"), LPS * (1, 1, 2, 1)), r"^T1 \(.*grid of FLAIR"),
        (lambda f: save(f["FLAIR"], image("x")[:-1]), r"^FLAIR \(.*grid of T2"),
        (lambda f: shutil.copy(f["T1"], f["T1ce"]), r"T1 \(.* and T1ce \(.* are the same image"),
        (lambda f: f["T1"].write_bytes(f["T1"].read_bytes()[:-40]), "cut off"),
        (lambda f: patient(f["T1"].parent, affine=np.diag([0.001] * 3 + [1])), "size of its voxels"),
        (lambda f: save(f["T2"], image("x") + 5), r"^T2 \(.*no background of 0"),
    ],
)
def test_a_faulty_patient_is_named_and_stops_no_other(tmp_path, segmenter, spoil, message):
    patient(tmp_path / "in/a"), spoil(patient(tmp_path / "in/b")), patient(tmp_path / "in/c")
    outcome = segmenter.segment(tmp_path / "in", tmp_path / "out")
    assert outcome.written == outcome.volumes["case"].tolist() == ["a", "c"]
    assert pd.Series(outcome.faults).str.contains(message).to_dict() == {"b": True}
    assert not (tmp_path / "out/b.nii.gz").exists()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "too little memory"),
        (ZeroDivisionError("odd"), "ZeroDivisionError: odd"),
    ],
)
def test_no_failure_stops_the_batch(tmp_path, segmenter, monkeypatch, error, message):
    errors = [error]

    def predict(*arguments, original=Tiler.predict):
        if errors:
            raise errors.pop()
        return original(*arguments)

    monkeypatch.setattr(Tiler, "predict", predict)
    outcome = segmenter.segment(brats2021(tmp_path / "in", [0, 1]), tmp_path / "out")
    assert message in outcome.faults[CASE]
    assert outcome.written == [NEXT]


def test_files_whose_names_show_a_mix_up_are_refused(tmp_path, segmenter):
    root, out = brats2021(tmp_path / "in", [0, 1]), tmp_path / "out"
    known = {name: root / CASE / f"{CASE}_{name.lower()}.nii.gz" for name in CHANNELS}
    plain = patient(tmp_path / "p")
    for files, message in [
        (known | {"T1": known["T1ce"], "T1ce": known["T1"]}, "given as T1, but by its name it is T1ce"),
        (plain | {"T2": plain["FLAIR"], "FLAIR": plain["T2"]}, "given as T2, but by its name it is FLAIR"),
        (known | {"T2": root / CASE / f"{CASE}_seg.nii.gz"}, "it is a mask"),
        (known | {"T2": root / NEXT / f"{NEXT}_t2.nii.gz"}, f"of {CASE} and {NEXT}"),
    ]:
        with pytest.raises(InputError, match=message):
            segmenter.segment(files, out)
    with pytest.raises(InputError, match="for a download"):
        segmenter.segment(plain, out, brain_mask=True)
    assert segmenter.segment(patient(tmp_path / "q", ["T1", "post_T1", "T2", "flair_T2"]), out).written


def test_a_model_with_modality_dropout_gets_zeros_for_what_is_missing(tmp_path):
    model = write_model(tmp_path / "model", "BaselineUNetTrainer", modality_dropout=0.3)
    files = patient(tmp_path / "p")
    edit_json(
        model / "plans.json",
        lambda c: c["configurations"]["3d_fullres"].update(use_mask_for_norm=[False] * 4),
    )
    files.pop("T1ce").unlink(), files.pop("FLAIR").unlink()
    scans = read_scans(case_of_files(files, CHANNELS, None))
    prepared = Model(model, (), "checkpoint_final.pth", torch.device("cpu")).prepare(scans)
    assert prepared.image.flatten(1).any(1).tolist() == [True, False, True, False]
    (tmp_path / "p" / CASE).mkdir()
    outcome = Segmenter(model).segment(tmp_path / "p", tmp_path / "out")
    assert outcome.volumes["missing"].tolist() == ["T1ce FLAIR"]
    assert "no scan" in outcome.faults[CASE]
    edit_checkpoint(model, lambda content: content.update(trainer_name="nnUNetTrainer"))  # which drops none
    assert "T1ce and FLAIR are missing" in Segmenter(model).segment(files, tmp_path / "stock").faults["p"]


@pytest.mark.parametrize(
    ("voxels", "sign"),
    [
        (head(76), None),
        (head(layers=[(4, 1500)]), None),  # fluid around the brain, as in T2
        (head(layers=[(4, 150)]), None),
        (head(92), "more than any brain"),
        (head(55, [(8, 60), (6, 900)]), "like bone"),
        (head(55, [(8, 0), (6, 900)]), "like bone"),
    ],
)
def test_signs_of_a_skull(voxels, sign):
    found = sign_of_skull(voxels, (4, 4, 4))
    assert sign in found if sign else found is None


def test_no_phantom_of_the_demo_is_taken_for_a_head(tmp_path):
    scans = sorted(write_phantoms(tmp_path, 8).glob("*/*[!g].nii.gz"))
    assert [sign_of_skull(load(path), (1, 1, 1)) for path in scans] == [None] * 32


def test_a_skull_is_refused_only_by_a_model_that_never_saw_one(tmp_path):
    model = write_model(tmp_path / "model", channels=["T1"], spacing=(8, 8, 8))
    files = {"t1": save(tmp_path / "p/t1.nii.gz", head(70, [(8, 60), (8, 900)]), np.diag([4, 4, 4, 1]))}
    assert "HD-BET" in Segmenter(model).segment(files, tmp_path / "out").faults["p"]
    assert Segmenter(model, skull_check=False).segment(files, tmp_path / "out").written
    edit_json(model / "plans.json", lambda c: c.update(original_median_shape_after_transp=[155, 210, 170]))
    assert Segmenter(model).segment(files, tmp_path / "out").written


def test_the_command_and_its_exit_status(tmp_path, model, monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(
            "sys.argv", ["nnunet-ext", "segment", *map(str, (*words, "-m", model, "-o", tmp_path / "out"))]
        )
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    root = brats2021(tmp_path / "in", [0, 1])
    words = [
        word
        for one in ("flair", "t2", "t1ce", "t1")
        for word in (f"--{one}", root / CASE / f"{CASE}_{one}.nii.gz")
    ]
    assert run(*words, "--labels", "brats2021") == 0
    assert "4 enhancing tumour" in capsys.readouterr().out
    assert nib.load(tmp_path / f"out/{CASE}.nii.gz").get_fdata().max() == 4
    assert gc.isenabled()
    assert "either INPUT" in run(root, *words)
    assert "same image" in run(*words[:-1], words[1])
    (root / CASE / f"{CASE}_t1.nii.gz").unlink()
    assert f"Could not segment 1 case:\n  {CASE}: Its T1 is missing" in run(root)
    assert (tmp_path / f"out/{NEXT}.nii.gz").exists()


def test_a_table_needs_only_the_case_and_the_sequences_that_there_are(tmp_path):
    model = write_model(tmp_path / "model", "BaselineUNetTrainer", modality_dropout=0.3)
    files = patient(tmp_path / "p")
    (tmp_path / "cases.csv").write_text(
        f"Case;T1;FLAIR;label\nseven;{files['T1']};{files['FLAIR']};gone.nii\n"
    )
    volumes = Segmenter(model).segment(tmp_path / "cases.csv", tmp_path / "out").volumes
    assert volumes[["case", "missing"]].values.tolist() == [["seven", "T1ce T2"]]
