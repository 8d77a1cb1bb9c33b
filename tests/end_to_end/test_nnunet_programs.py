"""nnU-Net's own programs, unchanged, on generated phantoms; on the GPU if there is one."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import psutil
import pytest
import SimpleITK as sitk
import torch

from nnunet_ext.experiments.phantom import write_phantoms
from nnunet_ext.programs import program

TACA, ECAT, UNET = "TacaRNetTrainer", "ECATBraTSTrainer", "BaselineUNetTrainer"
DATASET, SIZE, STEPS = "Dataset007_BraTS2021", (32, 40, 36), 120
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Study:
    def __init__(self, root):
        self.root = root
        self.cores = cycle(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        self.environment = os.environ | {
            "nnUNet_def_n_proc": "1",
            "nnUNet_n_proc_DA": "0",
            "nnUNet_compile": "f",
        }
        for store in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
            self.environment[store] = str(root / store)
            (root / store).mkdir()

    def start(self, command, **variables):
        name, *arguments = command.split()
        process = subprocess.Popen(
            [program(name), *arguments],
            cwd=self.root,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if name == "nnUNetv2_train" and self.cores:  # such small steps are slower on several busy cores
            os.sched_setaffinity(process.pid, {next(self.cores)})
        return process

    def run(self, command, status=0, **variables):
        process = self.start(command, **variables)
        output = process.communicate()[0]
        assert process.returncode == status, output
        return output

    def run_side_by_side(self, commands):
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.run, commands))

    def fold(self, trainer, number=0):
        return self.root / "nnUNet_results" / DATASET / f"{trainer}__quick__3d_fullres/fold_{number}"

    def whole_tumour_dice(self, trainer, number=0):
        summary = json.loads((self.fold(trainer, number) / "validation/summary.json").read_text())
        return summary["mean"]["(1, 2, 3)"]["Dice"]

    def mask(self, folder, case="new"):
        return sitk.GetArrayFromImage(sitk.ReadImage(self.root / folder / f"{case}.nii.gz"))

    def dice_on_the_new_case(self, folder):
        found, truth = self.mask(folder) > 0, self.mask("unseen/BraTS2021_00100", "BraTS2021_00100_seg") > 0
        return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def train(trainer, fold=0):
    return f"nnUNetv2_train 7 3d_fullres {fold} -tr {trainer} -p quick -device {DEVICE}"


def predict(trainer, output, folds):
    return (
        f"nnUNetv2_predict -d 7 -c 3d_fullres -tr {trainer} -p quick -f {folds} "
        f"-i new_cases -o {output} -device {DEVICE} -npp 0 -nps 0 --save_probabilities"
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    write_phantoms(study.root / "download", 10, size=SIZE)
    study.run("nnunet-ext convert download -d 7 --folds nnunet")
    study.run(
        "nnUNetv2_plan_and_preprocess -d 7 --verify_dataset_integrity -c 3d_fullres -np 1 -npfp 1",
        nnUNet_n_proc_DA="1",
    )
    study.run(
        f"nnunet-ext plan 7 --name quick --epochs 3 --iterations {STEPS // 3} --patch-size 32 32 32 "
        "--batch-size 2 --learning-rate 0.002 --seed 0 --no-mirroring --widths 8 16 16 32 32 --swin-width 12"
    )
    quick = study.root / "nnUNet_preprocessed" / DATASET / "quick.json"
    plans = json.loads(quick.read_text())
    unet = plans["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]
    unet["features_per_stage"] = [width // 4 for width in unet["features_per_stage"]]
    quick.write_text(json.dumps(plans))
    unseen = write_phantoms(study.root / "unseen", 1, size=SIZE, first=100) / "BraTS2021_00100"
    (study.root / "new_cases").mkdir()
    for channel, token in enumerate(("t1", "t1ce", "t2", "flair")):
        image = sitk.ReadImage(unseen / f"BraTS2021_00100_{token}.nii.gz")
        sitk.WriteImage(image, study.root / f"new_cases/new_{channel:04d}.nii.gz")
        sitk.WriteImage(sitk.DICOMOrient(image, "AIR"), study.root / f"new_cases/turned_{channel:04d}.nii.gz")
    return study


@pytest.fixture(scope="module")
def trained(study):
    study.run_side_by_side(f"{train(trainer)} --npz" for trainer in (ECAT, TACA, UNET))
    return study


@pytest.fixture(scope="module")
def five_folds(trained):
    """Fold 1 is stopped by a signal, and continued."""
    process = trained.start(train(TACA, 1))
    while process.poll() is None and not (trained.fold(TACA, 1) / "checkpoint_best.pth").exists():
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    trained.stopped = process.communicate()[0], process.returncode
    trained.continued = trained.run(f"{train(TACA, 1)} --c")
    trained.run_side_by_side(train(TACA, fold) for fold in (2, 3, 4))
    return trained


@pytest.fixture(scope="module")
def predicted(five_folds):
    """E-CATBraTS predicts from a zip that was installed into an empty results folder."""
    study, elsewhere = five_folds, {"nnUNet_results": str(five_folds.root / "elsewhere")}
    study.run(predict(TACA, "taca", "0 1 2 3 4"))
    study.run(f"nnUNetv2_export_model_to_zip -d 7 -o model.zip -c 3d_fullres -tr {ECAT} -p quick -f 0")
    study.run("nnUNetv2_install_pretrained_model_from_zip model.zip", **elsewhere)
    study.run(predict(ECAT, "ecat", "0"), **elsewhere)
    return study


@pytest.mark.parametrize("trainer", [TACA, ECAT])
def test_both_networks_segment_phantoms_that_they_did_not_train_on(trained, trainer):
    assert trained.whole_tumour_dice(trainer) > 0.8
    assert len(list(trained.fold(trainer).glob("validation/*.npz"))) == 2


def test_validation_alone_gives_the_same_score_and_the_best_checkpoint_s_is_not_compared(trained):
    score = trained.whole_tumour_dice(ECAT)
    shutil.rmtree(trained.fold(ECAT) / "validation")
    trained.run(f"{train(ECAT)} --val --val_best")
    assert "--val_best" in trained.run("nnunet-ext compare 7", status=1)
    assert "Epoch 0" not in trained.run(f"{train(ECAT)} --val --npz")
    assert trained.whole_tumour_dice(ECAT) == score


def test_a_stopped_fold_continues_and_all_five_finish(five_folds):
    output, status = five_folds.stopped
    assert status == 128 + signal.SIGTERM, output
    assert "Epoch 0" not in five_folds.continued
    for fold in range(5):
        assert json.loads((five_folds.fold(TACA, fold) / "run.json").read_text())["steps"] == STEPS
        assert five_folds.whole_tumour_dice(TACA, fold) > 0.8


def test_a_signal_to_every_process_of_a_job_saves_without_a_traceback(study):
    study.run("nnunet-ext plan 7 --name long --from quick --epochs 1000 --iterations 2")
    results = study.root / "signalled"
    process = study.start(f"{train(UNET)} -p long", nnUNet_n_proc_DA="1", nnUNet_results=str(results))
    while process.poll() is None and not any(results.rglob("checkpoint_best.pth")):
        time.sleep(0.02)
    for member in (process, *psutil.Process(process.pid).children(recursive=True)):
        member.send_signal(signal.SIGUSR1)
    output = process.communicate(timeout=60)[0]  # it returns once no process holds the pipe
    assert process.returncode == 128 + signal.SIGUSR1, output
    assert "Add --c to go on" in output.splitlines()[-1]
    assert "Traceback" not in output


@pytest.mark.parametrize("folder", ["taca", "ecat"])
def test_a_new_case_is_predicted_alike_in_any_orientation(predicted, folder):
    assert predicted.dice_on_the_new_case(folder) > 0.8
    turned = sitk.ReadImage(predicted.root / folder / "turned.nii.gz")
    assert (
        turned.GetDirection()
        == sitk.ReadImage(predicted.root / "new_cases/turned_0000.nii.gz").GetDirection()
    )
    assert np.array_equal(sitk.GetArrayFromImage(sitk.DICOMOrient(turned, "LPS")), predicted.mask(folder))


def test_selection_ensembling_and_postprocessing(predicted):
    study = predicted
    study.run(
        f"nnUNetv2_find_best_configuration 7 -c 3d_fullres -p quick -tr {TACA} {ECAT} {UNET} -f 0 -np 1"
    )
    selection = json.loads(
        (study.root / "nnUNet_results" / DATASET / "inference_information.json").read_text()
    )
    assert len(selection["all_results"]) == 3 + 3  # the models and their pairs

    study.run("nnUNetv2_ensemble -i taca ecat -o both -np 1")
    assert study.dice_on_the_new_case("both") > 0.8
    shutil.copy(selection["best_model_or_ensemble"]["postprocessing_file"], study.root / "steps.pkl")
    study.run(
        "nnUNetv2_apply_postprocessing -i both -o final -pp_pkl_file steps.pkl -np 1 "
        "-plans_json taca/plans.json -dataset_json taca/dataset.json"
    )
    assert study.dice_on_the_new_case("final") > 0.8


def test_run_finds_the_work_done_and_compares(trained):
    before = (trained.fold(TACA) / "checkpoint_final.pth").stat().st_mtime_ns
    output = trained.run(f"nnunet-ext run 7 --trainers {UNET} {TACA} {ECAT} --folds 0 -p quick -o report")
    assert (trained.fold(TACA) / "checkpoint_final.pth").stat().st_mtime_ns == before
    assert "Report:" in output
    assert "ECATBraTS" in (trained.root / "report/summary.md").read_text()
