"""The output folder: what it holds, what is made again, and what is never replaced."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from dataset_conversion.errors import InputError
from nnunet_ext.inference.outputs import OutputFolder
from nnunet_ext.inference.segmenter import Segmenter
from tests.conversion import downloads
from tests.conversion.downloads import brats2021, image, load, save, snapshot
from tests.inference.models import CHANNELS, edit_checkpoint, write_model
from tests.inference.patients import CASE, NEXT, patient


def test_a_patient_without_a_tumour_gets_an_empty_mask(tmp_path):
    def find_nothing(checkpoint):
        for key, value in checkpoint["network_weights"].items():
            if "seg_layers" in key and "bias" in key:
                value.fill_(-1000)

    model = write_model(tmp_path / "model")
    edit_checkpoint(model, find_nothing)
    outcome = Segmenter(model, device="cpu").segment(patient(tmp_path / "in"), tmp_path / "out", name="well")
    assert not outcome.faults
    assert not load(tmp_path / "out/well.nii.gz").any()
    assert outcome.volumes.loc[0, ["WT_ml", "TC_ml", "ET_ml"]].tolist() == [0, 0, 0]


def test_volumes_are_in_millilitres_and_the_overlay_shows_the_mask(tmp_path, segmenter):
    patient(tmp_path / "p", affine=np.diag([1.5, 1, 2, 1]))
    segmenter.segment(tmp_path / "p", tmp_path / "out")
    mask, row = load(tmp_path / "out/p.nii.gz"), pd.read_csv(tmp_path / "out/volumes.csv").iloc[0]
    for region, values in {"WT": (1, 2, 3), "TC": (1, 3), "ET": (3,)}.items():
        assert row[f"{region}_ml"] == pytest.approx(np.isin(mask, values).sum() * 0.003) != 0
    picture = imread(tmp_path / "out/overlays/p.png")
    assert (picture[..., 0] != picture[..., 2]).any()


def test_a_second_run_redoes_only_what_changed(tmp_path):
    model, root, out = write_model(tmp_path / "model"), brats2021(tmp_path / "in", [0, 1]), tmp_path / "out"

    def redone(**options):
        outcome = Segmenter(model, **options).segment(root, out)
        assert outcome.volumes["case"].tolist() == sorted(outcome.written + outcome.skipped) == [CASE, NEXT]
        return outcome.written

    assert redone() == [CASE, NEXT]
    assert redone() == []
    save(root / NEXT / f"{NEXT}_t2.nii.gz", image("new"))
    assert redone() == [NEXT]
    (out / f"{CASE}.nii.gz").unlink()
    assert redone() == [CASE]
    assert redone(probabilities=True) == [CASE, NEXT]
    assert redone() == []
    write_model(model, folds=(0, 1))
    assert redone() == [CASE, NEXT]
    assert not list(out.glob("probabilities/*"))
    assert redone(preset="accurate") == redone(labels="brats2021") == [CASE, NEXT]


def test_masks_that_are_edited_or_foreign_are_never_replaced(tmp_path, model, segmenter):
    root, out = brats2021(tmp_path / "in", [0, 1]), tmp_path / "out"
    segmenter.segment(root / CASE, out)
    for name in (CASE, NEXT):
        save(out / f"{name}.nii.gz", downloads.mask())
    before = snapshot(out)
    assert set(Segmenter(model, preset="accurate").segment(root, out).faults) == {CASE, NEXT}
    assert snapshot(out) == before
    (root / "volumes.csv").write_text("mine")
    with pytest.raises(InputError, match="not written by this command"):
        segmenter.segment(root, root)


def test_files_that_change_places_are_segmented_again(tmp_path, segmenter, monkeypatch):
    files = patient(tmp_path / "p", "abcd")
    alike, stat = files["T1"].stat(), os.stat  # in size and times, as unpacked .nii files can be
    monkeypatch.setattr(
        os, "stat", lambda path, **how: alike if path in files.values() else stat(path, **how)
    )
    segmenter.segment(files, tmp_path / "out")
    swapped = files | {"T1ce": files["T2"], "T2": files["T1ce"]}
    assert segmenter.segment(swapped, tmp_path / "out").written == ["a"]


def test_a_namesake_does_not_replace_another_patients_mask(tmp_path, segmenter):
    out = tmp_path / "out"
    patient(tmp_path / "first/mri")
    for channel, name in enumerate(CHANNELS):
        save(tmp_path / f"second/mri/{name}.nii.gz", image(NEXT, channel))
    segmenter.segment(tmp_path / "first", out)
    before = snapshot(out)
    assert "another patient's" in segmenter.segment(tmp_path / "second", out).faults["mri"]
    assert snapshot(out) == before
    moved = shutil.copytree(tmp_path / "first", tmp_path / "moved")
    assert segmenter.segment(moved, out).written == ["mri"]
    (moved / "mri/T2.nii.gz").unlink()
    assert "mask of an earlier run" in segmenter.segment(moved, out).faults["mri"]


def test_no_other_file_that_is_edited_or_foreign_is_lost(tmp_path, model, segmenter):
    root, out = brats2021(tmp_path / "in", [0, 1]), tmp_path / "out"
    Segmenter(model, probabilities=True).segment(root / CASE, out)
    mine = [out / "volumes.csv", out / f"probabilities/{CASE}_WT.nii.gz", out / f"overlays/{NEXT}.png"]
    for path in mine:
        path.write_text("mine")
    outcome = Segmenter(model, preset="accurate").segment(root, out)
    assert (outcome.written, list(outcome.faults)) == ([CASE], [NEXT])
    assert list(out.glob("probabilities/*")) == [mine[1]]
    segmenter.segment(root, out)
    assert [path.read_text() for path in (*out.glob("volumes-edited-*.csv"), *mine[1:])] == ["mine"] * 3
    assert pd.read_csv(out / "volumes.csv")["case"].tolist() == [CASE]


def test_what_a_kill_left_is_removed_once_no_run_can_own_it(tmp_path):
    for name in ("old", "new"):
        save(tmp_path / f".writing-{name}/0.nii.gz", image(CASE))
    os.utime(tmp_path / ".writing-old", (0, 0))
    OutputFolder(tmp_path)
    assert [path.name for path in tmp_path.glob(".writing-*")] == [".writing-new"]
