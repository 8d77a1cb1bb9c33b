"""`run` after it, or nnU-Net's preprocessing, was killed outright."""

import multiprocessing
import sys

import pytest

from nnunet_ext.experiments.runner import run_experiment
from tests.waiting import wait_until

TRAINER = "TacaRNetTrainer"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals an orphan")
def test_a_killed_run_has_its_trainer_save_and_is_resumed(lab):
    lab.prepare()
    lab.order(f"{TRAINER}.0", "hang")
    run = multiprocessing.get_context("fork").Process(target=run_experiment, args=(7, [TRAINER], [0]))
    run.start()
    lab.wait_for_hang()
    run.kill()
    run.join()
    wait_until(lambda: any(lab.results.rglob("checkpoint_latest.pth")))
    (latest,) = lab.results.rglob("checkpoint_latest.pth")
    latest.rename(latest.with_name("checkpoint_previous.pth"))  # as after a kill between a save's two moves
    run_experiment(7, [TRAINER], [0])
    assert " --c " in lab.calls()[-1]


@pytest.mark.parametrize("name", ["nnUNetPlans_3d_fullres/case_4.pkl", "gt_segmentations/case_4.nii.gz"])
def test_a_preprocessed_file_that_was_cut_short_is_made_again(lab, name):
    lab.prepare()
    (lab.raw / "labelsTr").mkdir()
    (lab.raw / "labelsTr/case_3.nii.gz").write_bytes(b"edited since")
    (lab.data / "gt_segmentations/case_3.nii.gz").write_bytes(b"whole")
    (lab.raw / "labelsTr/case_4.nii.gz").write_bytes(b"whole")
    (lab.data / "gt_segmentations/case_4.nii.gz").write_bytes(b"whole")
    assert "nnUNetv2_preprocess" not in lab.run(f"7 --trainers {TRAINER} --dry-run")
    (lab.data / name).write_bytes(b"who")
    run_experiment(7, [TRAINER], [0])
    assert lab.calls()[0].startswith("nnUNetv2_preprocess")
    assert (lab.data / name).read_bytes() != b"who"


def test_half_a_summary_is_validated_again(lab):
    lab.prepare()
    run_experiment(7, [TRAINER], [0])
    next(lab.results.rglob("summary.json")).write_text('{"metric_per_case": [')
    run_experiment(7, [TRAINER], [0])
    assert " --val " in lab.calls()[-1]
