import subprocess
import sys

import numpy as np
from typer.testing import CliRunner

from dataset_conversion.convert import convert
from dataset_conversion.folds import nnunet_folds
from nnunet_ext.cli.app import app
from tests.conversion import downloads as make
from tests.conversion.downloads import load, mask, reoriented, save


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


def test_nnunet_folds_are_the_ones_that_nnunet_draws():
    from nnunetv2.utilities.crossval_split import generate_crossval_split

    for count in (5, 23, 104):
        names = sorted(f"case{number}" for number in range(count))
        assert nnunet_folds(names[::-1]) == generate_crossval_split(names)


def test_a_pooled_dataset_passes_the_integrity_check_of_nnunet(root, capfd):
    from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity

    make.msd(root)
    make.brats2023(root, ["BraTS-PED-00001-000"], mask(2, 4, 1, 3))
    files = make.case(root, "BraTS-SSA-00001-000", "2023", mask().astype(np.float32), suffix=".nii")
    save(files[-1], reoriented(mask(), "SRA"))
    verify_dataset_integrity(str(convert(root, 1, labels="brats2024-ped")), num_processes=1)
    said = capfd.readouterr().out
    assert "verify_dataset_integrity Done" in said
    assert "warning" not in said.lower()
