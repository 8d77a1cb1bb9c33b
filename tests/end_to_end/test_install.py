"""Real installs into throwaway environments, which borrow nnU-Net and torch from this one."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FIND = """
import sys
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name as find
assert "nnunet_ext.trainers" not in sys.modules
mine, first = find("MyTrainer"), find("TacaRNetTrainer")
assert "monai" not in sys.modules
from nnunet_ext.trainers import TRAINERS
assert all(find(name) is trainer for name, trainer in TRAINERS.items())
print(sys.modules[first.__module__].__file__)
"""


def run(*command, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("nnUNet_extTrainer", "PYTHONPATH")}
    result = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    for package in ("nnunet_ext", "dataset_conversion"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_nnunet_finds_every_trainer_until_the_plugin_is_uninstalled(way, checkout, tmp_path):
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=tmp_path))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, offline = (python, "-m", "pip", "-q"), ("--no-deps", "--no-build-isolation", "--no-index")

    if way == "wheel":
        run(*pip, "wheel", *offline, checkout, cwd=tmp_path)
        target = [next(tmp_path.glob("*.whl"))]
    elif way == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *command.split(), cwd=checkout)
        target = [f"git+{checkout.as_uri()}"]
    else:
        target = ["-e", checkout]
    run(*pip, "install", *offline, "--ignore-installed", *target, cwd=tmp_path)

    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / "my_trainer.py").write_text(
        "from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer\n"
        "class MyTrainer(nnUNetTrainer): pass\n"
    )
    found = Path(run(python, "-c", FIND, cwd=tmp_path, nnUNet_extTrainer=str(mine)).splitlines()[-1])
    assert found.is_relative_to(checkout if way == "editable" else packages)
    assert (found.parents[1] / "reporting/report.html.j2").exists()
    assert not (packages / "nnunetv2").exists()
    show = (python, "-c", "import os; print(os.environ.get('nnUNet_extTrainer'))")
    assert run(*show, cwd=tmp_path) == str(found.parents[1] / "discovery/exports")

    run(*pip, "uninstall", "-y", "nnunet-ext", cwd=tmp_path)
    assert run(*show, cwd=tmp_path) == "None"
    assert [path.name for path in packages.iterdir() if path.name != "__pycache__"] == ["borrowed.pth"]


def test_the_start_up_hook_imports_nothing_but_itself_and_adds_its_folder_once():
    script = (
        "import os, sys; before = set(sys.modules); import nnunet_ext.discovery as hook;"
        "hook.register(); hook.register();"
        "print(*sorted(set(sys.modules) - before), len(os.environ[hook.VARIABLE].split(os.pathsep)))"
    )
    assert run(sys.executable, "-S", "-c", script, cwd=ROOT) == "nnunet_ext nnunet_ext.discovery 1"


def test_help_imports_nothing_heavy():
    script = (
        "import sys, nnunet_ext.cli.app; print({'torch', 'numpy', 'pandas', 'nnunetv2'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", script, cwd=ROOT) == "set()"
