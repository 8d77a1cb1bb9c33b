"""Folds and datasets, as nnU-Net's own code sees them."""

import numpy as np

from dataset_conversion.convert import convert
from dataset_conversion.folds import nnunet_folds
from tests.conversion import downloads as make
from tests.conversion.downloads import mask, reoriented, save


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
