import importlib
import os
import re
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dataset_conversion.errors import InputError
from nnunet_ext import discovery, versions
from nnunet_ext.cli.app import app
from nnunet_ext.experiments import checkup
from nnunet_ext.programs import program

STORES = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    for store in STORES:
        monkeypatch.setenv(store, str(tmp_path / store))
    monkeypatch.setenv("nnUNet_compile", "f")


def doctor():
    result = CliRunner().invoke(app, ["doctor"])
    return result.exception, result.output


def test_a_sound_set_up_trains_and_is_left_as_it_was(tmp_path):
    error, output = doctor()
    assert error is None, output
    assert re.search(r"ok +training +TACA-RNet took 2 steps", output)
    assert not list(tmp_path.iterdir())
    assert os.environ["nnUNet_results"] == str(tmp_path / "nnUNet_results")


def test_every_fault_is_listed_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.delenv("nnUNet_raw")
    (tmp_path / "nnUNet_results").touch()
    monkeypatch.setattr("nnunet_ext.experiments.checkup._free_gb", lambda folder: 0.1)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv(discovery.VARIABLE)
    error, output = doctor()
    assert isinstance(error, InputError)
    for line in (
        r"FAILED +nnUNet_raw .*export nnUNet_raw=",
        r"FAILED +nnUNet_preprocessed .*0\.1 GB free\. Free some space",
        r"FAILED +nnUNet_results +Cannot write",
        r"warning programs .*Activate this environment",
        rf"FAILED +trainers .*export {discovery.VARIABLE}={re.escape(discovery.FOLDER)}",
        r"skipped training",
    ):
        assert re.search(line, output), output


def test_a_monai_that_does_not_import_is_a_fault(monkeypatch):
    monkeypatch.setitem(sys.modules, "monai.networks.nets", None)
    error, output = doctor()
    assert isinstance(error, InputError)
    assert re.search(r"FAILED +MONAI +E-CATBraTS needs MONAI.*Install this plugin again", output), output


def test_ctrl_c_in_the_trial_is_no_finding():
    with pytest.raises(SystemExit, match="130"):
        checkup._check("training", lambda: sys.exit(130))


@pytest.mark.parametrize("found", ["2.6.4", "2.9.0", "2.80"])
def test_an_unsupported_nnunet_is_named_as_such(found, monkeypatch):
    monkeypatch.setattr(versions, "version", lambda package: found)
    message = f"nnunetv2 {found} is not supported"
    assert message in doctor()[1]
    with pytest.raises(InputError, match=message):
        program("nnUNetv2_train")
    monkeypatch.syspath_prepend(discovery.FOLDER)
    monkeypatch.delitem(sys.modules, "nnunet_ext_trainers", raising=False)
    with pytest.raises(SystemExit, match=message):
        importlib.import_module("nnunet_ext_trainers")


def test_the_supported_nnunet_is_the_one_that_pip_installs():
    assert f'"nnunetv2>={versions.NNUNET},' in (Path(__file__).parents[2] / "pyproject.toml").read_text()
