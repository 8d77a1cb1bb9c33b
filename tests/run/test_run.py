import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dataset_conversion.errors import InputError
from nnunet_ext.experiments.runner import run_experiment
from nnunet_ext.programs import logs, program

A, B = "BaselineUNetTrainer", "TacaRNetTrainer"


def training(trainer, fold, stage="", plans="nnUNetPlans"):
    return " ".join(
        f"nnUNetv2_train 7 3d_fullres {fold} -tr {trainer} -p {plans} --npz {stage} -device cpu".split()
    )


def fold_folder(lab):
    return lab.results / f"{A}__nnUNetPlans__3d_fullres" / "fold_0"


def test_from_a_raw_dataset_to_the_report_and_then_nothing_again(lab):
    output = lab.run(f"7 --trainers {A} {B}")
    plan, preprocess, *trainings = lab.calls()
    assert plan.startswith("nnUNetv2_plan_and_preprocess -d 7 --no_pp")
    assert preprocess.startswith("nnUNetv2_preprocess -d 7 -plans_name nnUNetPlans -c 3d_fullres")
    assert trainings == [training(A, 0), training(B, 0), training(A, 1), training(B, 1)]
    assert "No detectable difference.\nReport: " in output

    lab.run(f"Dataset007_Fake --trainers {A},{B} --folds 0,1 --baseline {B}")
    assert lab.calls() == []
    assert [options["baseline"] for _, options in lab.compared] == [None, B]


def test_dry_run_prints_what_a_run_then_does(lab):
    *commands, last = lab.run(f"7 --trainers {A} {B} {A} --folds 1 --dry-run").splitlines()
    assert last == "nnunet-ext compare 7"
    assert not (lab.calls() or lab.compared or lab.data.exists() or lab.results.exists())
    lab.run(f"7 --trainers {A} {B} {A} --folds 1")
    assert [f"{lab.root}/{call}" for call in lab.calls()] == commands
    assert len(commands) == 4


@pytest.mark.parametrize(
    ("lost", "stage"),
    [
        (["validation/summary.json"], "--val"),
        (["validation/case_2.npz"], "--val"),
        (["validation/case_4.nii.gz"], "--val"),
        (["validation/summary.json", "checkpoint_final.pth"], ""),
        (["checkpoint_final.pth", "validation/case_2.npz"], None),
    ],
)
def test_only_what_is_missing_is_done(lab, lost, stage):
    lab.prepare()
    run_experiment(7, [A], [0])
    lab.calls()
    for name in lost:
        (fold_folder(lab) / name).unlink()
    run_experiment(7, [A], [0])
    assert lab.calls() == ([] if stage is None else [training(A, 0, stage)])


def test_a_validation_older_than_the_weights_is_repeated(lab):
    lab.prepare()
    run_experiment(7, [A], [0])
    os.utime(fold_folder(lab) / "validation" / "summary.json", (0, 0))
    run_experiment(7, [A], [0])
    assert lab.calls()[-1] == training(A, 0, "--val")


@pytest.mark.parametrize(
    ("order", "shown", "stage"),
    [
        ("crash", "MemoryError: the [real] cause", "--c"),
        ("die", "memory ran out", ""),
        ("quit", "status 0", ""),
    ],
)
def test_a_failure_shows_its_cause_spares_the_others_and_resumes(lab, capsys, order, shown, stage):
    lab.prepare()
    lab.order(f"{A}.0", order)
    with pytest.raises(InputError, match=f"(?s)1 of 2 jobs failed: {A} fold 0.*report.html"):
        run_experiment(7, [A, B], [0])
    assert shown in capsys.readouterr().out
    assert lab.calls() == [training(A, 0), training(B, 0)]
    run_experiment(7, [A, B], [0])
    assert lab.calls() == [training(A, 0, stage)]


def test_augmenting_in_process_does_not_break_the_planner(lab, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    run_experiment(7, [A], [0])
    assert lab.calls("nnUNet_n_proc_DA") == ["1", "1", "0"]


@pytest.mark.parametrize(("cores", "chosen", "expected"), [(2, None, "2"), (64, None, "8"), (2, "5", "5")])
def test_validation_starts_no_more_workers_than_cores_unless_told(lab, monkeypatch, cores, chosen, expected):
    monkeypatch.setattr("nnunet_ext.experiments.process.available_cores", lambda: cores)
    monkeypatch.delenv("nnUNet_def_n_proc", raising=False)
    if chosen:
        monkeypatch.setenv("nnUNet_def_n_proc", chosen)
    lab.prepare()
    run_experiment(7, [A], [0])
    assert lab.calls("nnUNet_def_n_proc")[-1] == expected


def test_a_failed_preparation_ends_the_run(lab, capsys):
    (lab.root / "nnUNet_preprocessed").write_text("a file, where the folder should be")
    with pytest.raises(InputError, match="could not plan"):
        run_experiment(7, [A])
    assert "NotADirectoryError" in capsys.readouterr().out
    assert len(lab.calls()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_trainer_saves_and_a_second_run_keeps_off_it(lab, capsys, number):
    lab.prepare()
    lab.order(f"{A}.0", "hang")

    def meddle():
        lab.wait_for_hang()
        try:
            assert logs.stage(next(lab.results.glob("logs/*.log"))) == "Epoch 3"
            with pytest.raises(InputError, match="1 of 1 jobs failed"):
                run_experiment(7, [A], [0])
        finally:
            os.kill(os.getpid(), number)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        meddling = pool.submit(meddle)
        run_experiment(7, [A], [0, 1])
    signal.signal(signal.SIGINT, before)
    meddling.result()
    assert "Another `nnunet-ext run`" in capsys.readouterr().out
    run_experiment(7, [A], [0])
    assert lab.calls() == [training(A, 0), training(A, 0, "--c")]


@pytest.mark.parametrize(
    ("free", "expected"), [([1, 0.1, 0.9], ["3", "6", "6", "6"]), ([0.2, 0.5, 0.1], ["5", "5", "5", "5"])]
)
def test_one_job_on_each_free_gpu(lab, monkeypatch, free, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5, 6")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # as with too old a driver
    assert "-device cpu" in lab.run(f"7 --trainers {A} --dry-run")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("nnunet_ext.experiments.local.free_share", free.__getitem__)
    lab.prepare()
    if len(set(expected)) > 1:  # the first job holds its GPU, so the other three must take the second
        lab.order(f"{A}.0", "outlast 4")
    assert "-device cuda" in lab.run(f"7 --trainers {A} --dry-run")
    run_experiment(7, [A, B])
    assert sorted(lab.calls("CUDA_VISIBLE_DEVICES")) == expected


def test_derived_plans_are_preprocessed_under_their_parent(lab):
    lab.prepare(Short={"minutes": 5})
    (lab.data / "nnUNetPlans_3d_fullres" / "case_0.pkl").unlink()
    lab.run(f"7 --trainers {A} --folds 0 -p Short")
    preprocess, train = lab.calls()
    assert "-plans_name nnUNetPlans " in preprocess
    assert train == training(A, 0, plans="Short")

    shutil.rmtree(lab.data / "nnUNetPlans_3d_fullres")
    (lab.data / "nnUNetPlans.json").unlink()
    with pytest.raises(InputError, match="nnUNetv2_plan_and_preprocess -d 7"):
        lab.run(f"7 --trainers {A} -p Short")


def test_residual_encoder_plans_reuse_the_data(lab):
    lab.prepare()
    lab.run("7 --trainers nnUNetTrainer --folds 0 -p nnUNetResEncUNetMPlans")
    plan, train = lab.calls()
    assert "--no_pp" in plan and "-pl nnUNetPlannerResEncM" in plan
    assert train == training("nnUNetTrainer", 0, plans="nnUNetResEncUNetMPlans")


def test_a_dataset_without_folds_gets_nnunets_five(lab):
    (lab.raw / "splits_final.json").unlink()
    run_experiment(7, [A])
    splits = json.loads((lab.data / "splits_final.json").read_text())
    assert [split["val"] for split in splits] == [[f"case_{number}"] for number in (0, 4, 3, 1, 2)]
    assert lab.calls()[2:] == [training(A, fold) for fold in range(5)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"7 --trainers {A} tacaRNetTrainer", f"Did you mean {B}"),
        (f"7 --trainers {A} np", "Unknown trainer 'np'"),
        ("7 --trainers", "at least one trainer"),
        (f"7 --trainers {A} nnUNetTrainer -p Short", "nnUNetTrainer would ignore the budget"),
        ("7 --trainers nnUNetTrainer_5epochs -p Paper", "would ignore the budget"),
        (f"7 --trainers {A} --folds 0 2", "no fold 2"),
        (f"7 --trainers {A} --folds all", "takes numbers"),
        (f"7 --trainers {A} -p Missing", "nnunet-ext plan 7 --name Missing"),
        (f"7 --trainers {A} -p ../Short.json", "not the path"),
        (f"8 --trainers {A}", "no dataset 8"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(lab, line, message):
    lab.prepare(Short={"minutes": 5}, Paper={"recipe": "paper"})
    with pytest.raises(InputError, match=message):
        lab.run(line)
    assert not lab.calls() and not lab.results.exists()


def test_folds_of_one_model_never_get_different_settings(lab):
    lab.prepare(Short={"minutes": 5})
    run_experiment(7, [A], [0], "Short")
    lab.prepare(Short={"minutes": 50})
    with pytest.raises(InputError, match=r"other settings \(minutes\)"):
        run_experiment(7, [A], [1], "Short")


@pytest.mark.parametrize("finished", [True, False])
def test_weights_are_never_validated_under_other_folds(lab, finished):
    lab.prepare()
    run_experiment(7, [A], [0])
    if not finished:
        shutil.rmtree(fold_folder(lab) / "validation")
    splits = lab.data / "splits_final.json"
    splits.write_text(json.dumps(json.loads(splits.read_text())[::-1]))
    lab.calls()
    with pytest.raises(InputError, match="trained under other folds"):
        run_experiment(7, [A], [0])
    assert not lab.calls()


def test_a_fold_that_compare_takes_for_unfinished_is_not_done(lab):
    lab.prepare()
    run_experiment(7, [A], [0])
    with next(fold_folder(lab).glob("training_log_*.txt")).open("a") as log:
        print("2040-01-01 00:00:02: Epoch 0", file=log)
    run_experiment(7, [A], [0])
    assert lab.calls()[-1] == training(A, 0, "--val")


def test_a_copied_fold_without_its_final_weights_is_not_trained_again(lab):
    lab.prepare()
    run_experiment(7, [A], [0])
    (fold_folder(lab) / "checkpoint_final.pth").rename(fold_folder(lab) / "checkpoint_best.pth")
    os.utime(fold_folder(lab) / "validation" / "summary.json", (0, 0))
    lab.calls()
    run_experiment(7, [A], [0])
    assert not lab.calls()


def test_a_dataset_that_changed_after_planning_is_refused(lab):
    lab.prepare()
    (lab.raw / "dataset.json").write_text(json.dumps({"numTraining": 6, "file_ending": ".nii.gz"}))
    with pytest.raises(InputError, match="other cases"):
        run_experiment(7, [A])


def test_programs_come_from_this_environment(tmp_path, monkeypatch):
    for name in ("nnUNetv2_train", "nnUNetv2_nothing"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert str(Path(sys.executable).parent) in Path(program("nnUNetv2_train")).read_text()
    with pytest.raises(InputError, match="pip install"):
        program("nnUNetv2_nothing")
