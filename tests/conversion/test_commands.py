import subprocess
import sys

import numpy as np
from typer.testing import CliRunner

from nnunet_ext.cli.app import app
from tests.conversion import downloads as make
from tests.conversion.downloads import load, mask


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def test_convert_and_restore_from_the_command_line(root, raw, tmp_path):
    make.brats2021(root)
    arguments = ["convert", str(root), "-d", "501", "--folds", "nnunet", "--sequences", "T2,FLAIR"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    labels = raw / "Dataset501_BraTS2021" / "labelsTr"
    arguments = ["restore", str(labels), "-d", "501", "-o", str(tmp_path / "out"), "--submission"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    np.testing.assert_array_equal(load(tmp_path / "out" / "BraTS2021_00004.nii.gz"), mask(1, 2, 4))


def test_the_module_runs_and_fails_without_a_traceback(root):
    make.brats2021(root, [0])
    assert python("-m", "dataset_conversion", "convert", root, "-d", 1).returncode == 0
    again = python("-m", "dataset_conversion", root, "-d", 1)
    assert again.returncode == 1
    assert again.stderr.startswith("Error: ") and "exists already" in again.stderr


def test_the_commands_load_no_heavy_library_and_the_package_no_torch():
    script = (
        "import sys, dataset_conversion.cli\n"
        "print(sorted({'numpy', 'pandas', 'SimpleITK'} & set(sys.modules)))\n"
        "import dataset_conversion.convert, dataset_conversion.restore\n"
        "print(sorted({'torch', 'nnunetv2'} & set(sys.modules)))"
    )
    assert python("-c", script).stdout.split() == ["[]", "[]"]
