"""Kills, damage, a full disk and other failures of a training, through nnU-Net's own `--c` logic."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as stock

from dataset_conversion import atomic
from nnunet_ext.training import loop, signals
from nnunet_ext.training.checkpoints import BEST, FINAL, LATEST, PREVIOUS, read_progress
from nnunet_ext.training.record import add_to_record, read_record
from tests.training.tools import DATASET, before_step, make_plans, make_trainer
from tests.waiting import wait_until

OPTIONS = {"epochs": 1, "iterations": 6, "seed": 1}


@pytest.fixture(autouse=True)
def save_after_every_step(monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_AFTER_SECONDS", 0)


def launch(flag="", **options):
    """As nnUNetv2_train does, up to the training."""
    trainer = make_trainer("BaselineUNetTrainer", resume=flag == "--c", **OPTIONS | options)
    maybe_load_checkpoint(trainer, flag == "--c", flag == "--val")
    return trainer


def train(flag="", **options):
    trainer = launch(flag, **options)
    trainer.run_training()
    return trainer


def failing_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.fixture
def fold():
    """Of a training that crashed after three steps. It has no best checkpoint."""
    trainer = before_step(launch(), 3, failing_with(ZeroDivisionError()))
    with pytest.raises(ZeroDivisionError):
        trainer.run_training()
    (trainer.fold_folder / BEST).unlink()
    return trainer.fold_folder


def steps(path):
    return read_progress(path)["steps"]


def same_weights(*folds):
    first, second = (torch.load(fold / FINAL, weights_only=False)["network_weights"] for fold in folds)
    return all(torch.equal(first[key], second[key]) for key in first)


def in_child(work):
    def on_one_thread():  # a forked process cannot use its parent's threads
        os.setsid()
        torch.set_num_threads(1)
        work()

    child = multiprocessing.get_context("fork").Process(target=on_one_thread)
    child.start()
    return child


def wait_for(condition, child):
    wait_until(lambda: not child.is_alive() or condition(), poll=0.0005)


def test_kills_at_any_moment_change_nothing_in_the_result(monkeypatch, tmp_path):
    whole = launch(iterations=12).fold_folder
    in_child(lambda: train(iterations=12)).join()
    monkeypatch.setenv("nnUNet_results", str(tmp_path / "killed"))
    fold, chance, saved, statuses = launch().fold_folder, random.Random(0), 0, set()
    for in_a_save in (True, False, True, False):
        known = set(fold.glob("*.partial"))
        child = in_child(lambda: train("--c", iterations=12))
        wait_for(lambda known=known: set(fold.glob("checkpoint*.partial")) - known, child)
        time.sleep(0 if in_a_save else chance.uniform(0.05, 0.2))
        child.kill()
        child.join()
        statuses.add(child.exitcode)
        before, saved = saved, max(map(steps, fold.glob("*.pth")), default=0)
        assert saved >= before
    assert statuses - {0} == {-signal.SIGKILL}  # a late kill may find the training finished, but not failed
    in_child(lambda: train("--c", iterations=12)).join()
    assert same_weights(fold, whole)
    assert not list(fold.glob("*.partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_all_processes_saves_and_leaves_no_worker(number, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_AFTER_SECONDS", 1000)
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    child = in_child(lambda: before_step(launch(), 1, lambda: os.killpg(0, number)).run_training())
    child.join()
    assert child.exitcode == 128 + number
    assert steps(launch().fold_folder / LATEST) == 2
    with pytest.raises(ProcessLookupError):
        os.killpg(child.pid, 0)


def test_a_signal_after_the_last_step_still_stops_before_the_long_validation():
    trainer = launch(iterations=1)
    trainer.on_validation_epoch_start = lambda: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        trainer.run_training()
    assert steps(train("--c", iterations=1).fold_folder / FINAL) == 1


def test_a_signal_during_the_final_save_waits_for_it():
    trainer = launch(iterations=1)
    end = trainer.on_train_end
    trainer.on_train_end = lambda: (signal.raise_signal(signal.SIGINT), end())
    with pytest.raises(SystemExit, match="130"):
        trainer.run_training()
    assert steps(trainer.fold_folder / FINAL) == 1


def test_a_plot_that_fails_does_not_cost_the_final_checkpoint():
    trainer = launch(iterations=1)
    trainer.logger.local_logger.plot_now = failing_with(MemoryError())
    with pytest.raises(SystemExit, match="Out of memory"):
        trainer.run_training()
    assert steps(trainer.fold_folder / FINAL) == 1


def test_one_ctrl_c_that_arrives_twice_is_not_a_second(monkeypatch):
    request = signals.StopRequest()
    monkeypatch.setattr(signals, "_ECHO_SECONDS", 1000)
    with request:
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        assert request.number == signal.SIGINT
        monkeypatch.setattr(signals, "_ECHO_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def flip_bits(content):
    middle = len(content) // 2
    return (
        content[:middle]
        + bytes(byte ^ 1 for byte in content[middle : middle + 500])
        + content[middle + 500 :]
    )


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-1000], flip_bits])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(fold, damage, capsys):
    (fold / LATEST).write_bytes(damage((fold / LATEST).read_bytes()))
    assert launch("--c").progress.steps == 2
    assert f"{fold / LATEST} is missing or damaged" in capsys.readouterr().out
    assert (fold / "checkpoint_latest.damaged").exists()
    train("--c")  # with nothing left that nnU-Net itself would load
    assert "from checkpoint_previous.pth, after 2 steps" in capsys.readouterr().out
    assert (steps(fold / FINAL), steps(fold / PREVIOUS)) == (6, 6)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (zipfile, "_EndRecData", OSError(errno.ESTALE, "Stale file handle")),
        (zipfile.ZipFile, "testzip", OSError(errno.EIO, "Input/output error")),
        (torch, "load", ModuleNotFoundError("No module named 'numpy._core'")),
    ],
)
def test_a_fault_of_the_system_is_not_taken_for_damage(fold, owner, name, error, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"cannot be read.*Try again"):
        patch.setattr(owner, name, failing_with(error))
        launch("--c")
    assert launch("--c").progress.steps == 3


def test_the_best_checkpoint_is_continued_if_it_is_the_newest(fold):
    (fold / LATEST).rename(fold / BEST)
    (fold / PREVIOUS).rename(fold / LATEST)
    trainer = launch("--c")
    assert trainer.progress.steps == 3
    trainer.load_checkpoint(str(fold / LATEST))  # as --val_best, which must get the file that it names
    assert trainer.progress.steps == 2


def test_damage_never_starts_a_fold_again_or_is_validated(fold):
    for name in (FINAL, LATEST, PREVIOUS):
        (fold / name).write_bytes(b"PK")
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"checkpoint_previous\.pth is missing or damaged.*backup"):
            launch("--c")
    with pytest.raises(SystemExit, match=r"checkpoint_final\.pth is missing or damaged.*--c"):
        launch("--val")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
@pytest.mark.parametrize("name", [LATEST, "run.json", "../plans.json"])
def test_a_full_disk_is_named_and_costs_no_file(fold, name, monkeypatch):
    trainer, before = launch("--c"), (fold / name).read_bytes()
    monkeypatch.setattr(atomic, "_draft_of", lambda path: path.with_name(f"{path.name}.partial"))
    (fold / f"{name}.partial").symlink_to("/dev/full")
    with pytest.raises(SystemExit, match=r"is full \(No space left on device\).*--c"):
        trainer.run_training()
    assert (fold / name).read_bytes() == before
    assert steps(train("--c").fold_folder / FINAL) == 6


def test_two_processes_cannot_work_in_one_fold(fold):
    refused = []

    def second_process():
        for flag in ("", "--c"):
            with pytest.raises(SystemExit, match="Another process"):
                train(flag)
            refused.append(flag)

    before_step(launch("--c"), 3, second_process).run_training()
    assert refused == ["", "--c"]
    with FileLock(fold / "fold.lock", timeout=0), pytest.raises(SystemExit, match="Another process"):
        launch("--val")


def test_a_run_is_recorded_from_its_start(fold):
    record = json.loads((fold / "run.json").read_text())
    assert record["versions"]["nnunetv2"].startswith("2.8")
    assert (record["settings"]["seed"], record["device"], record["precision"]) == (1, "cpu", "float32")
    assert sorted(record["training_cases"] + record["validation_cases"]) == [f"case{n}" for n in range(5)]


@pytest.mark.parametrize("flag", ["--c", "--val"])
def test_other_folds_or_settings_are_refused_before_anything_is_loaded(
    fold, flag, preprocessed, tmp_path, monkeypatch
):
    shutil.copy(fold / LATEST, fold / FINAL)
    with pytest.raises(SystemExit, match="other plans"):
        launch(flag, residual=True)
    with pytest.raises(SystemExit, match="other labels"):
        launch(flag, labels="labels")
    monkeypatch.setenv("nnUNet_preprocessed", str(shutil.copytree(preprocessed, tmp_path / "copy")))
    splits = tmp_path / "copy" / DATASET / "splits_final.json"
    splits.write_text(json.dumps(json.loads(splits.read_text())[::-1]))
    with pytest.raises(SystemExit, match="other folds"):
        launch(flag)


@pytest.mark.parametrize("weights_deleted", [False, True])
def test_a_further_fold_is_refused_once_an_earlier_one_has_other_cases(fold, weights_deleted):
    earlier = fold.rename(fold.with_name("fold_1"))  # as if the folds had been drawn anew since
    if weights_deleted:
        (earlier / "validation").mkdir()
        for checkpoint in earlier.glob("*.pth"):
            checkpoint.unlink()
    with pytest.raises(SystemExit, match="fold_1 was trained under other folds"):
        train()


def test_training_on_all_cases_does_not_depend_on_the_folds(fold):
    fold.rename(fold.with_name("fold_1"))
    train(fold="all")
    assert (fold.with_name("fold_all") / FINAL).exists()


def test_a_run_that_goes_on_under_another_version_records_both(fold):
    add_to_record(fold, {"versions": {"torch": "1.0"}})
    train("--c")
    assert read_record(fold)["versions"]["torch"] == f"1.0 and {version('torch')}"


def test_a_checkpoint_is_refused_under_other_plans_whatever_the_shared_file_says(fold):
    (fold.parent / "plans.json").write_text(json.dumps(make_plans(**OPTIONS | {"epochs": 9})))
    with pytest.raises(SystemExit, match=r"checkpoint_latest\.pth was trained with other plans"):
        launch("--c", epochs=9)


def test_a_validated_fold_without_weights_still_holds_the_plans(fold):
    shutil.rmtree(fold)
    (fold.with_name("fold_1") / "validation").mkdir(parents=True)
    with pytest.raises(SystemExit, match="other plans"):
        train(epochs=9)


def test_plans_that_are_out_of_date_are_not_validated_with(preprocessed):
    origin = make_plans()
    origin["configurations"]["3d_fullres"]["spacing"] = [2.0, 1.0, 1.0]
    (preprocessed / DATASET / "coarser.json").write_text(json.dumps(origin))
    trainer = launch()
    trainer.plans_manager.plans["derived_from"] = "coarser"
    with pytest.raises(SystemExit, match="planned again"):
        trainer.perform_actual_validation()


def test_a_model_goes_on_after_its_dataset_is_renamed(fold, preprocessed, tmp_path, monkeypatch):
    name = "Dataset002_Moved"
    shutil.copytree(preprocessed / DATASET, tmp_path / "moved" / name)
    fold.parents[1].rename(fold.parents[2] / name)
    monkeypatch.setenv("nnUNet_preprocessed", str(tmp_path / "moved"))
    monkeypatch.setattr("tests.training.tools.DATASET", name)
    assert launch("--c").progress.steps == 3


def test_the_record_has_every_device_that_trained_and_no_other(fold):
    path = fold / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"device": "A100"}))
    train("--c")
    assert json.loads(path.read_text())["device"] == "A100 and cpu"
    before = [file.stat().st_mtime_ns for file in (path, fold / FINAL)]
    assert train("--c").progress.steps == 6
    assert [file.stat().st_mtime_ns for file in (path, fold / FINAL)] == before


def test_divergence_is_noticed_in_epochs_of_one_step(capsys):
    trainer = launch()
    trainer.train_step = lambda batch: {"loss": torch.tensor(torch.nan)}
    with pytest.raises(SystemExit, match=r"diverged.*FastUNetTrainer"):
        trainer.run_training()
    assert "Skipped 1 of 1 steps" in capsys.readouterr().out
    assert trainer.progress.steps == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "Out of memory.*allocate.*--patch-size"),
        (failing_with(torch.OutOfMemoryError("CUDA out of memory.")), "Out of memory.*CUDA.*--patch-size"),
        (lambda: torch.compile(lambda x: -x, backend=failing_with(OSError()))(torch.ones(1)), "compile=f"),
    ],
)
def test_a_step_that_fails_ends_with_what_to_change(fault, message):
    with pytest.raises(SystemExit, match=message):
        before_step(launch(), 0, fault).run_training()


def test_a_dead_export_worker_leads_to_validating_alone(monkeypatch):
    died = failing_with(RuntimeError("Some background workers are no longer alive"))
    monkeypatch.setattr(stock.nnUNetTrainer, "perform_actual_validation", died)
    with pytest.raises(SystemExit, match=r"nnUNet_def_n_proc=1.*--val"):
        launch().perform_actual_validation()
