import json

import pytest
from typer.testing import CliRunner

from dataset_conversion.errors import InputError
from nnunet_ext.cli.app import app
from tests.training.tools import DATASET, make_plans


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_preprocessed", str(tmp_path))
    (tmp_path / DATASET).mkdir()
    for name, residual in (("nnUNetPlans", False), ("ResEnc", True)):
        plans = make_plans(residual=residual)
        del plans["nnunet_ext"]
        plans["configurations"]["2d"] = {"patch_size": [16, 16], "batch_size": 30}
        (tmp_path / DATASET / f"{name}.json").write_text(json.dumps(plans))
    return tmp_path / DATASET


def plan(arguments):
    return CliRunner().invoke(app, ["plan", "1", *arguments.split()], catch_exceptions=False).output


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_a_derived_file_has_its_own_name_and_its_parent_s_data(folder):
    plan("--name trial --minutes 10 --patch-size 64 64 64 --batch-size 3 --no-mirroring")
    plans = read(folder, "trial")
    configuration = plans["configurations"]["3d_fullres"]
    assert (plans["plans_name"], configuration["data_identifier"]) == ("trial", "nnUNetPlans_3d_fullres")
    assert plans["nnunet_ext"] == {"minutes": 10, "patch_size": [64] * 3, "batch_size": 3, "mirroring": False}
    assert (configuration["patch_size"], configuration["batch_size"]) == ([64] * 3, 3)
    assert plans["configurations"]["2d"] == {"patch_size": [16, 16], "batch_size": 30}


@pytest.mark.parametrize(
    ("parent", "key", "depths"),
    [("nnUNetPlans", "n_conv_per_stage", [2] * 6), ("ResEnc", "n_blocks_per_stage", [1, 3, 4, 6, 6, 6])],
)
def test_the_unet_is_planned_again_for_the_patch(folder, parent, key, depths):
    assert "rounded" not in plan(f"--name big --from {parent} --patch-size 128 112 160")
    network = read(folder, "big")["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]
    assert network["strides"] == [[1, 1, 1], *[[2, 2, 2]] * 4, [2, 1, 2]]
    assert network["features_per_stage"] == [8, 16, 32, 64, 128, 256]
    assert (network[key], len(network["n_conv_per_stage_decoder"])) == (depths, 5)


def test_a_damaged_file_matters_only_if_it_is_the_parent(folder):
    (folder / "ResEnc.json").write_text("{")
    assert "Wrote" in plan("--name a")
    with pytest.raises(InputError, match=r"ResEnc\.json"):
        plan("--name b --from ResEnc")


def test_a_rounded_patch_is_announced(folder):
    assert "rounded up to [40, 56, 40]" in plan("--name odd --patch-size 37 50 40")


def test_the_patch_is_given_as_z_y_x(folder):
    (folder / "turned.json").write_text(
        json.dumps(read(folder, "nnUNetPlans") | {"transpose_forward": [2, 0, 1]})
    )
    plan("--name a --from turned --patch-size 16 32 64")
    assert read(folder, "a")["configurations"]["3d_fullres"]["patch_size"] == [64, 16, 32]


def test_settings_are_inherited_and_a_new_length_replaces_the_old(folder):
    plan("--name a --minutes 5 --seed 3")
    plan("--name b --from a --epochs 2")
    assert read(folder, "b")["derived_from"] == "nnUNetPlans"
    assert read(folder, "b")["nnunet_ext"] == {"epochs": 2, "seed": 3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epochs 0", "--epochs 0"),
        ("--minutes nan", "--minutes nan"),
        ("--minutes 5 --epochs 5", "--minutes and --epochs"),
        ("--patch-size 64 64 99999", "--patch-size 99999"),
        ("--patch-size 8 8 8", "--patch-size is too small"),
        ("--precision half", "--precision half.*'bf16'"),
        ("--recipe mine --batch-size -1", "--batch-size -1.*--recipe mine"),
        ("--swin-width 50", "--swin-width 50.*multiple of 12"),
        ("--from nothing", "Choose from: ResEnc, nnUNetPlans"),
        ("--name a__b", "--name 'a__b'"),
        ("--name ../a", "--name '../a'"),
        ("--name nnUNetPlans --epochs 1", "nnU-Net's own files"),
        ("--name splits_final", "nnU-Net's own files"),
    ],
)
def test_a_bad_setting_is_refused_by_name_and_nothing_is_written(folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=message):
        plan(f"--name bad {arguments}")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_plans_that_a_model_was_trained_with_cannot_change(folder, tmp_path):
    plan("--name a --epochs 1")
    plan("--name a --epochs 2")
    model = tmp_path / "results" / DATASET / "TacaRNetTrainer__a__3d_fullres"
    (model / "fold_0").mkdir(parents=True)
    (model / "fold_0" / "checkpoint_final.pth").touch()
    (model / "plans.json").write_text((folder / "a.json").read_text())
    plan("--name a --epochs 2")
    with pytest.raises(InputError, match="trained with other plans"):
        plan("--name a --epochs 3")
    with pytest.raises(InputError, match="trained with other plans"):
        plan("--name a --epochs 2 --from ResEnc")
