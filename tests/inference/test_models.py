"""Model folders: foreign, hostile, damaged, and several at once."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dataset_conversion.errors import InputError
from nnunet_ext.inference.segmenter import Segmenter
from tests.conversion.downloads import brats2021, load
from tests.inference.models import DECATHLON, OURS, STOCK_BRATS, edit_checkpoint, edit_json, write_model
from tests.inference.patients import CASE


def flip_a_bit_of_the_weights(model):
    path = model / "fold_0/checkpoint_final.pth"
    weights = max(torch.load(path, weights_only=False)["network_weights"].values(), key=torch.numel)
    content = bytearray(path.read_bytes())
    content[content.index(weights.numpy().tobytes())] ^= 1
    path.write_bytes(content)


def masks_of(models, tmp_path, out, **options):
    outcome = Segmenter(models, device="cpu", **options).segment(
        brats2021(tmp_path / "in", [0]), tmp_path / out
    )
    assert outcome.written == [CASE]
    return load(tmp_path / out / f"{CASE}.nii.gz")


def test_a_checkpoint_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    model = write_model(tmp_path / "model")
    edit_checkpoint(model, lambda content: content.update(logging=Touch()))
    with pytest.raises(InputError, match="could run its code"):
        Segmenter(model)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """The name of a class whose module must never be imported."""
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    yield "planted.Thing"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "place",
    [
        "image_reader_writer",
        "label_manager",
        "configurations 3d_fullres preprocessor_name",
        "configurations 3d_fullres resampling_fn_data",
        "configurations 3d_fullres resampling_fn_seg",
        "configurations 3d_fullres resampling_fn_probabilities",
        "configurations 3d_fullres normalization_schemes 3",
        "configurations 3d_fullres architecture network_class_name",
        "configurations 3d_fullres architecture arch_kwargs nonlin",
    ],
)
def test_plans_name_only_what_is_listed(tmp_path, planted, place):
    def plant(content):
        *parents, last = (int(key) if key.isdigit() else key for key in place.split())
        for key in parents:
            content = content[key]
        content[last] = planted

    model = write_model(tmp_path / "model")
    edit_json(model / "plans.json", plant)
    with pytest.raises(InputError, match=r"names the .* 'planted\.Thing'"):
        Segmenter(model)


def test_a_layer_is_checked_even_if_the_plans_do_not_ask_for_its_import(tmp_path, planted):
    def plant(content):
        architecture = content["configurations"]["3d_fullres"]["architecture"]
        architecture["arch_kwargs"]["conv_op"], architecture["_kw_requires_import"] = planted, []

    model = write_model(tmp_path / "model")
    edit_json(model / "plans.json", plant)
    edit_checkpoint(model, lambda content: content.update(trainer_name="nnUNetTrainerBN"))
    with pytest.raises(InputError, match="names the layer"):
        Segmenter(model)


def test_a_copy_of_a_fold_is_no_fold(tmp_path):
    model = write_model(tmp_path / "model")
    shutil.copytree(model / "fold_0", model / "fold_0_old")
    masks_of(model, tmp_path, "out")
    assert pd.read_csv(tmp_path / "out/volumes.csv")["model"].tolist() == ["model (fold_0)"]


def test_the_trainer_is_ours_or_nnunets(tmp_path):
    model = write_model(tmp_path / "model", "nnUNetTrainer_5epochs")
    assert masks_of(model, tmp_path, "out").any()
    for name in ("join", "MyTrainer"):
        edit_checkpoint(model, lambda content, name=name: content.update(trainer_name=name))
        with pytest.raises(InputError, match=f"names the trainer '{name}'"):
            Segmenter(model)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: (m / "plans.json").unlink(), "Give -m a folder"),
        (lambda m: (m / "plans.json").write_text("[]"), "do not belong together"),
        (lambda m: (m / "fold_0/checkpoint_final.pth").write_bytes(b"PK\3\4"), "cut off"),
        (flip_a_bit_of_the_weights, "damaged or no checkpoint"),
        (lambda m: (m / "fold_0/checkpoint_final.pth").rename(m / "fold_0/b.pth"), r"from: fold_0/b\.pth"),
        (lambda m: edit_checkpoint(m, lambda c: c["network_weights"].popitem()), "do not belong together"),
        (
            lambda m: edit_json(m / "dataset.json", lambda c: c["channel_names"].update({"0": "CT"})),
            "CT, T1ce",
        ),
        (
            lambda m: edit_json(
                m / "plans.json", lambda c: c["configurations"]["3d_fullres"].update(previous_stage="2d")
            ),
            "cascade",
        ),
        (
            lambda m: edit_json(
                m / "dataset.json", lambda c: c.update(labels=dict(sorted(c["labels"].items())))
            ),
            "ET before TC",
        ),
    ],
)
def test_an_unusable_model_is_refused(tmp_path, damage, message):
    damage(write_model(tmp_path))
    with pytest.raises(InputError, match=message):
        Segmenter(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": [3]}, "for fold 3"),
        ({"preset": "best"}, "fast or accurate"),
        ({"device": "cuda:99"}, "Choose from: cpu"),
        ({"labels": "1:enhancing"}, "no value for"),
        ({"disagreement": True}, "two folds"),
    ],
)
def test_a_wrong_option_is_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        Segmenter(model, **options)


def test_weights_that_are_not_finite_give_no_mask(tmp_path):
    model = write_model(tmp_path / "model")
    edit_checkpoint(model, lambda content: [w.fill_(np.nan) for w in content["network_weights"].values()])
    outcome = Segmenter(model).segment(brats2021(tmp_path / "in", [0]), tmp_path / "out")
    assert "not finite" in outcome.faults[CASE]
    assert not list(tmp_path.glob("out/*.nii.gz"))


@pytest.mark.parametrize("labels", [STOCK_BRATS, DECATHLON, OURS | {"regions_class_order": [1, 2, 3]}])
def test_a_foreign_models_labels_are_understood_by_their_names(tmp_path, labels):
    model = write_model(tmp_path / "model", labels=labels)
    own = masks_of(model, tmp_path, "own")
    assert set(np.unique(own)) == {0, 1, 2, 3}
    assert np.array_equal(masks_of(model, tmp_path, "new", labels="brats2021"), np.array([0, 2, 1, 4])[own])
    assert (tmp_path / "own/volumes.csv").read_text() == (tmp_path / "new/volumes.csv").read_text()


@pytest.mark.parametrize(
    "labels",
    [
        {"labels": {"background": 0, "ET": 1}},
        {"labels": {"background": 0, "WT": [1, 2], "ET": [2]}, "regions_class_order": [1, 2]},
        {"labels": {"background": 0, "TC": [1, 2], "ET": [2]}, "regions_class_order": [1, 2]},
    ],
)
def test_no_volume_is_given_for_a_region_that_the_model_cannot_tell(tmp_path, labels):
    masks_of(write_model(tmp_path / "model", labels=labels), tmp_path, "out")
    columns = pd.read_csv(tmp_path / "out/volumes.csv").filter(like="_ml").columns
    assert columns.tolist() == [f"{name}_ml" for name in labels["labels"] if name != "background"]


def test_labels_of_unknown_meaning_keep_their_numbers_and_name_no_path(tmp_path):
    model = write_model(tmp_path / "model", labels={"labels": {"background": 0, "../../a": 1, "b": 2}})
    mask = masks_of(model, tmp_path, "out", probabilities=True)
    maps = [load(tmp_path / f"out/probabilities/{CASE}_{name}.nii.gz") for name in ("background", "-a", "b")]
    assert np.array_equal(np.argmax(maps, 0), mask)
    assert np.allclose(sum(maps), 1, atol=1e-5)
    with pytest.raises(InputError, match="cannot be renumbered"):
        Segmenter(model, labels="brats2021")


def test_an_ensemble_averages_probabilities_whatever_each_models_numbers(tmp_path, model):
    other = write_model(tmp_path / "other", labels=STOCK_BRATS, channels=("FLAIR", "T1ce"), folds=(1,))
    options = {"probabilities": True, "labels": "brats2023"}
    first, second = masks_of(model, tmp_path, "a", **options), masks_of(other, tmp_path, "b", **options)
    both = masks_of([model, other / "fold_1"], tmp_path, "ab", disagreement=True, **options)
    a, b, ab = (
        load(tmp_path / f"{out}/probabilities/{CASE}_{name}.nii.gz")
        for out, name in (("a", "ET"), ("b", "enhancing-tumor"), ("ab", "ET"))
    )
    assert np.allclose(ab, (a + b) / 2)
    assert np.array_equal(both == 3, ab > 0.5)
    expected = np.mean([first != both, second != both], axis=0)
    assert expected.any()
    assert np.array_equal(load(tmp_path / f"ab/disagreement/{CASE}.nii.gz"), expected)

    with pytest.raises(InputError, match="given twice"):
        Segmenter([model, model / "fold_0"])
    with pytest.raises(InputError, match="same outputs"):
        Segmenter([model, write_model(tmp_path / "softmax", labels=DECATHLON)])


def test_a_fold_s_folder_is_refused_with_another_fold(tmp_path):
    model = write_model(tmp_path, folds=(0, 1))
    Segmenter(model / "fold_0", folds=[0])
    with pytest.raises(InputError, match="--fold names another"):
        Segmenter(model / "fold_0", folds=[1])
