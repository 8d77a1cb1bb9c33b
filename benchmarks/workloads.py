"""The work that `benchmarks.speed` times. Each function sets it up and returns what to call."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from dataset_conversion.locations import dataset_folder
from nnunet_ext.programs import program
from nnunet_ext.trainers import TRAINERS
from nnunet_ext.training.loop import TrainingLoop
from nnunet_ext.training.schedule import Progress
lazy from benchmarks.plain_ecatbrats import PlainECATBraTSTrainer

Work = Callable[[int], object]  # does the work so many times


@dataclass(frozen=True)
class Contender:
    trainer: str
    dataset: str
    device: str
    patch_size: tuple[int, int, int] = (128, 128, 128)
    batch_size: int = 2
    channels: int | None = None  # the dataset's first ones
    classes: int | None = None  # plain labels, in place of the dataset's regions
    settings: dict = field(default_factory=dict)

    def build(self) -> nnUNetTrainer:
        """The trainer, as `nnUNetv2_train` sets it up."""
        if self.trainer == "PlainECATBraTSTrainer":
            trainer_class = PlainECATBraTSTrainer
        else:
            trainer_class = (TRAINERS | {"nnUNetTrainer": nnUNetTrainer})[self.trainer]
        folder = dataset_folder("nnUNet_preprocessed", self.dataset)
        plans, dataset = (
            json.loads((folder / f"{name}.json").read_bytes()) for name in ("nnUNetPlans", "dataset")
        )
        plans["configurations"]["3d_fullres"].update(
            patch_size=list(self.patch_size), batch_size=self.batch_size
        )
        dataset["channel_names"] = dict(list(dataset["channel_names"].items())[: self.channels])
        if self.classes:
            dataset["labels"] = {"background": 0} | {str(n): n for n in range(1, self.classes)}
            del dataset["regions_class_order"]
        plans.update(continue_training=False, nnunet_ext=self.settings)
        torch.set_num_threads(1 if self.device == "cuda" else os.cpu_count())
        torch.backends.cudnn.benchmark = True
        trainer = trainer_class(plans, "3d_fullres", 0, dataset, torch.device(self.device))
        trainer.initialize()
        return trainer


def batches(contender: Contender) -> Work:
    """One augmented batch. nnU-Net's is made in this process, so it is spared its workers' copies."""
    os.environ["nnUNet_n_proc_DA"] = "0"
    loader = contender.build().get_dataloaders()[0]
    torch.set_num_threads(1)  # idle threads spin, which would count as CPU time
    return _repeated(lambda: next(loader))


def training_step(contender: Contender) -> Work:
    """Forward, loss, backward and update, on a batch that is already on the device."""
    trainer, batch = _trainer_and_batch(contender)
    return _repeated(lambda: trainer.train_step(batch))


def forward_pass(contender: Contender) -> Work:
    trainer, batch = _trainer_and_batch(contender)
    if contender.trainer != "PlainECATBraTSTrainer":
        trainer.set_deep_supervision_enabled(False)
    network = trainer.network.eval()

    def forward() -> None:
        with torch.no_grad(), torch.autocast("cuda", enabled=contender.device == "cuda"):
            network(batch["data"])

    return _repeated(forward)


def epoch(contender: Contender) -> Work:
    """One epoch of so many steps: loading, a fifth as many validation steps, logging and checkpoints."""
    trainer = contender.build()
    trainer.on_train_start()
    if contender.trainer in TRAINERS:
        loop = TrainingLoop(trainer)

        def our_epoch(steps: int) -> None:
            trainer.budget, trainer.progress = replace(trainer.budget, iterations=steps), Progress()
            while trainer.progress.steps < steps:  # a slow epoch is closed early, for a checkpoint
                loop.run_epoch()

        return our_epoch

    def stock_epoch(steps: int) -> None:  # the body of nnU-Net's `run_training`
        trainer.on_epoch_start()
        trainer.on_train_epoch_start()
        trainer.on_train_epoch_end([trainer.train_step(next(trainer.dataloader_train)) for _ in range(steps)])
        with torch.no_grad():
            trainer.on_validation_epoch_start()
            results = [
                trainer.validation_step(next(trainer.dataloader_val)) for _ in range(max(1, steps // 5))
            ]
            trainer.on_validation_epoch_end(results)
        trainer.on_epoch_end()

    return stock_epoch


def prediction(contender: Contender, *, mirroring: bool, folds: int = 1) -> Work:
    """The whole `nnUNetv2_predict` process for one case. Untrained weights take as long as any."""
    trainer = contender.build()
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    for name, content in (("plans", trainer.plans_manager.plans), ("dataset", trainer.dataset_json)):
        Path(trainer.output_folder_base, f"{name}.json").write_text(json.dumps(content))
    for fold in range(1, folds):
        Path(trainer.output_folder_base, f"fold_{fold}").symlink_to(trainer.output_folder)
    folder = Path(tempfile.mkdtemp(dir=trainer.output_folder))
    images = sorted((dataset_folder("nnUNet_raw", contender.dataset) / "imagesTr").iterdir())
    for image in images[: trainer.num_input_channels]:
        (folder / image.name).symlink_to(image)
    command = [
        program("nnUNetv2_predict"),
        "-d",
        contender.dataset,
        "-c",
        "3d_fullres",
        "-f",
        *map(str, range(folds)),
    ]
    command += ["-tr", contender.trainer, "-device", contender.device, "-i", folder, "-o", folder / "masks"]
    command += [] if mirroring else ["--disable_tta"]
    return _repeated(lambda: subprocess.run(command, check=True, capture_output=True))


def _repeated(once: Callable[[], object]) -> Work:
    def work(times: int) -> None:
        for _ in range(times):
            once()

    return work


def _trainer_and_batch(contender: Contender) -> tuple[nnUNetTrainer, dict]:
    os.environ["nnUNet_n_proc_DA"] = "0"
    trainer = contender.build()
    batch = next(trainer.get_dataloaders()[0])
    images = batch["data"][:, : contender.channels].to(trainer.device).contiguous()
    targets = [target.to(trainer.device) for target in batch["target"]]
    return trainer, {"data": images, "target": targets}
