"""nnU-Net's own loader under the baseline."""

import multiprocessing
import os
import random
import shutil
import signal
import time
from functools import partial

import numpy as np
import pytest
import torch
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_ext.devices import memory_limit
from nnunet_ext.trainers.unet import BaselineUNetTrainer
from nnunet_ext.training.checkpoints import LATEST, read_progress
from nnunet_ext.training.schedule import Progress
from tests.training.tools import DATASET, make_trainer, ready


def loaders(name="BaselineUNetTrainer", first=0, **options):
    trainer = ready(name, **options)
    trainer.progress = Progress(first)
    return trainer.get_dataloaders()


def images(pair, count):
    found = torch.stack([next(pair[0])["data"] for _ in range(count)])
    for loader in pair:
        getattr(loader, "close", lambda: None)()
    return found


def test_the_baseline_s_batches_are_nnunet_s():
    drawn = []
    for pair in (loaders(), loaders(nnUNetTrainer)):
        for seed in (np.random.seed, torch.manual_seed, random.seed):
            seed(0)
        drawn.append([next(loader) for loader in pair for _ in range(10)])
    for ours, stock in zip(*drawn, strict=True):
        torch.testing.assert_close(ours["data"], stock["data"], atol=1e-4, rtol=0)  # the blur's two methods
        torch.testing.assert_close(ours["target"], stock["target"], atol=0, rtol=0)


@pytest.mark.parametrize(("memory", "chosen", "expected"), [(1e9, None, 3), (1e3, None, 1), (1e3, "3", 3)])
def test_workers_are_sized_from_memory_unless_their_number_is_set(memory, chosen, expected, monkeypatch):
    monkeypatch.setattr("nnunet_ext.trainers.budgeted.get_allowed_n_proc_DA", lambda: 3)
    monkeypatch.setattr("nnunet_ext.training.workers.memory_limit", lambda: memory)
    monkeypatch.setenv("nnUNet_n_proc_DA", chosen) if chosen else monkeypatch.delenv("nnUNet_n_proc_DA")
    pair = loaders()
    images(pair, 1)
    assert pair[0].num_processes == expected


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/slurm/job/step/task",
            {
                "slurm/memory.max": "9000",
                "slurm/job/memory.max": "5000",
                "slurm/job/step/memory.max": "7000",
                "slurm/job/step/task/memory.max": "max",
            },
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_job_s_memory_is_its_tightest_group_s(line, files, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"1:cpu:/\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory_limit(tmp_path) == 5000


def test_a_seed_fixes_the_batches_whatever_the_workers_do(monkeypatch):
    monkeypatch.setattr("batchgeneratorsv2.transforms.noise.gaussian_blur.time", lambda: 1 / 0)
    generate = nnUNetDataLoader.generate_train_batch
    monkeypatch.setattr("nnunet_ext.trainers.budgeted.get_allowed_n_proc_DA", lambda: workers)
    workers = 0
    alone = images(loaders(seed=3), 20)
    assert len(alone.flatten(1).unique(dim=0)) == 20
    assert not torch.equal(images(loaders(seed=4), 1), alone[:1])

    def unevenly(loader):
        time.sleep(torch.initial_seed() % 4 / 100)  # by the batch's own seed, and without drawing from it
        return generate(loader)

    monkeypatch.setattr(nnUNetDataLoader, "generate_train_batch", unevenly)
    workers = 3
    assert torch.equal(images(loaders(seed=3, first=5), 15), alone[5:])


def test_workers_run_a_transform_that_cannot_be_pickled_and_leave_python_s_defaults(monkeypatch):
    class Mine(BaselineUNetTrainer):
        @staticmethod
        def get_training_transforms(*arguments, **options):
            return lambda image, segmentation: {
                "image": torch.full_like(image, 7),
                "segmentation": [segmentation],
            }

    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    before = multiprocessing.get_start_method()
    assert images(loaders(Mine), 1).unique().tolist() == [7]
    assert multiprocessing.get_start_method() == before


def out_of_shared_memory():
    raise RuntimeError("unable to write to file </torch_1_2_3>: No space left on device (28)")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), r"exit status -9\).*nnUNet_n_proc_DA"),
        (lambda: np.empty(2**60, np.uint8), "Memory ran out.*Unable to allocate.*nnUNet_n_proc_DA"),
        (out_of_shared_memory, "--shm-size"),
    ],
)
def test_a_worker_that_fails_is_explained_and_costs_no_step(fault, message, monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "1")
    trainer, generate = make_trainer("BaselineUNetTrainer", epochs=1), nnUNetDataLoader.generate_train_batch
    step, trained = trainer.train_step, multiprocessing.RawValue("b", 0)

    def noted_step(batch):
        trained.value = 1
        return step(batch)

    def failing(loader):
        return fault() if trained.value and len(loader.indices) == 4 else generate(loader)

    trainer.train_step = noted_step
    monkeypatch.setattr(nnUNetDataLoader, "generate_train_batch", failing)
    others = set(multiprocessing.active_children())
    with pytest.raises(SystemExit, match=message):
        trainer.run_training()
    assert read_progress(trainer.fold_folder / LATEST)["steps"] == trainer.progress.steps > 0
    assert set(multiprocessing.active_children()) <= others


@pytest.mark.parametrize("name", ["BaselineUNetTrainer", "TacaRNetTrainer"])
def test_damaged_preprocessed_data_ends_with_the_remedy(name, preprocessed, tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_preprocessed", str(shutil.copytree(preprocessed, tmp_path / "copy")))
    for path in (tmp_path / "copy" / DATASET).glob("*/*.b2nd"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SystemExit, match="nnUNetv2_preprocess again"):
        make_trainer(name).run_training()


def test_a_job_computes_with_no_more_threads_than_it_has_cores(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {4, 5, 6}, raising=False)
    for asked, given in ((128, 3), (1, 1)):
        torch.set_num_threads(asked)
        make_trainer("BaselineUNetTrainer")
        assert torch.get_num_threads() == given
