"""nnU-Net's trainer with settings, a budget and safe checkpoints. All our trainers build on it."""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from torch import distributed

from dataset_conversion.errors import InputError
from dataset_conversion.parallel import available_cores
from nnunet_ext import __version__
from nnunet_ext.files import write_bytes
from nnunet_ext.training import checkpoints, guards
from nnunet_ext.training.compilation import reason_not_to_compile
from nnunet_ext.training.failures import explained
from nnunet_ext.training.geometry import in_array_order
from nnunet_ext.training.loop import TrainingLoop
from nnunet_ext.training.missing_sequences import drop_sequences
from nnunet_ext.training.plots import OccasionalPlots
from nnunet_ext.training.recipes import Recipe
from nnunet_ext.training.record import add_to_record, read_record, with_earlier
from nnunet_ext.training.schedule import Budget, Progress
from nnunet_ext.training.settings import PLANS_KEY, Settings
from nnunet_ext.training.step import (
    accumulate,
    apply_gradients,
    finite_statistics,
    make_optimiser,
    split_batch,
)
from nnunet_ext.training.workers import (
    NumberedBatches,
    Workers,
    affordable_workers,
    loading_fault,
    without_workers,
)
from nnunet_ext.versions import versions

_VOXELS_PER_PASS = 2 * 128**3  # what nnU-Net's default plans put on one GPU
_DEFAULT_DEVICE = torch.device("cuda")


class BudgetedTrainer(nnUNetTrainer):
    """By itself, stock nnU-Net in network, loss, optimiser, augmentation and arithmetic."""

    fused_optimiser = False

    network: Any
    output_folder_base: str
    optimizer: torch.optim.Optimizer
    grad_scaler: torch.amp.GradScaler | None
    inference_allowed_mirroring_axes: tuple[int, ...] | None

    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int,
        dataset_json: dict,
        device: torch.device = _DEFAULT_DEVICE,
    ) -> None:
        with explained():
            if device.type == "cuda" and not torch.cuda.is_available():
                raise InputError("torch finds no CUDA GPU. To train on the CPU, add: -device cpu")
            self.settings = Settings.from_plans(plans)
            self.recipe = self.choose_recipe(self.settings)
            self.continuing = plans["continue_training"]
            self._apply_recipe_sizes(plans, configuration)
            super().__init__(plans, configuration, fold, dataset_json, device)
        # On the CPU, nnU-Net asks for every core of the machine, even in a job that was given a few.
        torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
        self.fold_folder = Path(self.output_folder)
        self.initial_lr, self.weight_decay = self.recipe.learning_rate, self.recipe.weight_decay
        self.oversample_foreground_percent = self.recipe.foreground_share
        self.logger.local_logger = OccasionalPlots()
        self.progress = Progress()
        self.budget = self._make_budget()
        self.num_epochs, self.num_iterations_per_epoch = self.budget.epochs, self.budget.iterations
        self._weights_from = ""

    @classmethod
    def choose_recipe(cls, settings: Settings) -> Recipe:
        return Recipe()

    def _apply_recipe_sizes(self, plans: dict, configuration: str) -> None:
        """Edit the plans themselves: they are saved with the model, and prediction reads its patch there."""
        sizes = plans["configurations"].get(configuration, {})
        is_2d = len(sizes.get("patch_size", ())) == 2  # left as it is, to be refused
        if self.recipe.patch_size and not self.settings.patch_size and not is_2d:
            sizes["patch_size"] = in_array_order(self.recipe.patch_size, plans)
        if self.recipe.batch_size and not self.settings.batch_size:
            sizes["batch_size"] = self.recipe.batch_size

    def _make_budget(self) -> Budget:
        settings, epochs, iterations = self.settings, self.num_epochs, self.num_iterations_per_epoch
        if self.recipe.passes:
            epochs = self.recipe.passes
            iterations = math.ceil(len(self.do_split()[0]) / self.configuration_manager.batch_size)
        return Budget(
            settings.epochs or epochs,
            settings.iterations or iterations,
            settings.minutes,
            settings.has_budget,
        )

    # The network and its update

    def initialize(self) -> None:
        if self.settings.seed is not None:
            torch.manual_seed(self.settings.seed)
        with explained():
            super().initialize()

    def _do_i_compile(self) -> bool:
        if not super()._do_i_compile():
            return False
        if reason := reason_not_to_compile(self.network, self._ranks()):
            self.print_to_log_file(f"Not compiling: {reason}.")
        return not reason

    def _ranks(self) -> int:
        return distributed.get_world_size() if self.is_ddp else 1

    def bare_network(self) -> Any:
        """The network inside DDP's and torch.compile's wrappers."""
        network = self.network.module if self.is_ddp else self.network
        return getattr(network, "_orig_mod", network)

    def compute_dtype(self) -> torch.dtype:
        return torch.float16 if self.device.type == "cuda" else torch.float32

    def forward_context(self) -> AbstractContextManager[object]:
        return torch.autocast("cuda", enabled=self.device.type == "cuda")

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, _Rate]:
        return make_optimiser(self.network, self.recipe, fused=self.fused_optimiser), _Rate(self)

    def passes_per_step(self) -> int:
        """A planned batch fits the device. One that was set by hand is split, and its gradients summed."""
        sizes = (self.settings.batch_size, self.settings.patch_size, self.recipe.batch_size)
        # nnU-Net's Dice over a whole batch is no sum of parts.
        indivisible = self.configuration_manager.batch_dice and isinstance(self.loss, DeepSupervisionWrapper)
        if indivisible or not any(sizes):
            return 1
        per_pass = max(2, _VOXELS_PER_PASS // math.prod(self.configuration_manager.patch_size))
        # The same number on every rank, even where their shares differ: batch norm synchronises each pass.
        return math.ceil(self.configuration_manager.batch_size / (self._ranks() * per_pass))

    def train_step(self, batch: dict) -> dict:
        self.optimizer.zero_grad(set_to_none=True)
        batch = {
            "data": self._with_sequences_missing(batch["data"].to(self.device, non_blocking=True)),
            "target": [target.to(self.device, non_blocking=True) for target in batch["target"]],
        }
        with finite_statistics(self.network):
            parts = split_batch(batch, self.passes_per_step())
            loss = accumulate(self.network, self.loss, parts, self.grad_scaler, self.forward_context)
        return {"loss": loss.where(apply_gradients(self.optimizer, self.grad_scaler), math.nan)}

    def _with_sequences_missing(self, images: torch.Tensor) -> torch.Tensor:
        probability, seed = self.settings.modality_dropout, self.settings.seed
        if not probability:
            return images
        rng = np.random.default_rng(None if seed is None else [self.progress.steps, self.local_rank, seed])
        return drop_sequences(images, len(self.dataset_json["channel_names"]), probability, rng)

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple:
        augmentation = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        if not self.settings.mirroring:
            self.inference_allowed_mirroring_axes = None
        return augmentation

    def get_dataloaders(self) -> tuple[Any, Any]:
        """nnU-Net's loaders and augmentation, with its numbers of workers and of waiting batches."""
        wanted, seed = get_allowed_n_proc_DA(), self.settings.seed
        try:
            with without_workers():
                stock = super().get_dataloaders()
        except (OSError, RuntimeError, EOFError) as error:  # it reads a first batch
            raise loading_fault(error) from None
        training, validation = (
            NumberedBatches(
                loader.data_loader,
                None if seed is None else (seed, self.local_rank, stream),
                self.progress.steps,
            )
            for stream, loader in enumerate(stock)
        )
        workers = affordable_workers(wanted, training.loader, self.num_input_channels, self._ranks())
        if workers < wanted:
            self.print_to_log_file(f"Memory allows {workers} augmentation workers, not {wanted}.")
        if not workers:
            return training, validation
        pin = self.device.type == "cuda"
        return (
            Workers(training, workers, max(6, workers // 2), pin_memory=pin),
            Workers(validation, max(1, workers // 2), max(3, workers // 4), pin_memory=pin),
        )

    # The loop

    @contextmanager
    def _in_fold(self, *, validating: bool = False) -> Iterator[None]:
        """Work in the fold's folder, alone, and only under the plans and folds that it was trained with."""
        fold = self.fold_folder
        with (
            explained(fold, validating=validating),
            guards.only_process_in(fold) if self.local_rank == 0 else nullcontext(),
        ):
            guards.refuse_other_plans(fold.parent, fold.parent / "plans.json", self.plans_manager.plans)
            guards.refuse_other_labels(fold.parent, self.dataset_json)
            guards.refuse_other_cases(fold, *self.do_split())
            guards.refuse_stale_plans(Path(self.preprocessed_dataset_folder_base), self.plans_manager.plans)
            yield

    def run_training(self) -> None:
        with self._in_fold():
            if self.fold != "all" and not guards.has_checkpoints(self.fold_folder):
                splits = Path(self.preprocessed_dataset_folder_base, "splits_final.json")
                guards.refuse_other_partition(self.fold_folder.parent, splits)
            if not self.continuing:
                guards.refuse_to_restart(self.fold_folder)
            elif not self._weights_from:  # nnU-Net does not know of the previous checkpoint
                self._resume()
            if self._weights_from == checkpoints.FINAL:  # its weights and its record stay as they are
                return
            try:
                self.on_train_start()
                self._record_training()
                TrainingLoop(self).run(self._finish_training)
            finally:
                self._close_workers()
            if self.local_rank == 0:
                self.logger.local_logger.plot_now(self.output_folder)

    def _finish_training(self) -> None:
        self._close_workers()
        self._record_training()
        self.on_train_end()
        self._weights_from = checkpoints.FINAL

    def _close_workers(self) -> None:
        for loader in (self.dataloader_train, self.dataloader_val):
            if isinstance(loader, Workers):
                loader.close()

    def on_train_start(self) -> None:
        """nnU-Net writes straight over the files that all folds share, so it is given another folder."""
        model = self.output_folder_base
        with tempfile.TemporaryDirectory() as drafts:
            self.output_folder_base = drafts
            try:
                super().on_train_start()
            finally:
                self.output_folder_base = model
            for draft in Path(drafts).iterdir() if self.local_rank == 0 else ():
                write_bytes(Path(model, draft.name), draft.read_bytes())
        self._save_debug_information()

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        with self._in_fold(validating=True):
            start = time.perf_counter()
            super().perform_actual_validation(save_probabilities)
            seconds = (time.perf_counter() - start) / len(self.do_split()[1])
            self._record(validation_seconds_per_case=seconds, validated_checkpoint=self._weights_from)

    # What is stored

    def save_latest(self) -> None:
        self.current_epoch -= 1  # `save_checkpoint` counts the current epoch as finished
        self.save_checkpoint(str(self.fold_folder / checkpoints.LATEST))
        self.current_epoch += 1

    def save_checkpoint(self, filename: str) -> None:
        if self.local_rank > 0 or self.disable_checkpointing:
            return
        checkpoint = {
            "network_weights": self.bare_network().state_dict(),
            "optimizer_state": self.optimizer.state_dict(),
            "grad_scaler_state": self.grad_scaler.state_dict() if self.grad_scaler else None,
            "logging": {
                key: log[: self.current_epoch + 1] for key, log in self.logger.get_checkpoint().items()
            },
            "_best_ema": self._best_ema,
            "current_epoch": self.current_epoch + 1,
            "init_args": self.my_init_kwargs,
            "trainer_name": type(self).__name__,
            "inference_allowed_mirroring_axes": self.inference_allowed_mirroring_axes,
            PLANS_KEY: {"version": __version__, "progress": asdict(self.progress)},
        }
        checkpoints.write_checkpoint(checkpoint, Path(filename))

    def load_checkpoint(self, filename: str) -> None:
        """For `--c`, nnU-Net names the first file that exists. The newest whole one is loaded instead."""
        with self._in_fold():
            path = Path(filename)
            if self.continuing and not self._weights_from and path.parent == self.fold_folder:
                self._resume()
            else:
                self._load(path)

    def _resume(self) -> None:
        path = checkpoints.newest_whole(self.fold_folder, self.print_to_log_file, tidy=self.local_rank == 0)
        if path:
            self._load(path)
            self.print_to_log_file(f"Going on from {path.name}, after {self.progress.steps} steps.")

    def _load(self, path: Path) -> None:
        try:
            outline = checkpoints.read_outline(path)
        except checkpoints.DamagedError as error:
            raise InputError(
                f"{error} Restore it, or run nnUNetv2_train with --c to go on from the newest whole one."
            ) from None
        guards.refuse_other_checkpoint(path, outline["plans"], self.plans_manager.plans)
        self.progress = Progress(**outline["progress"])
        super().load_checkpoint(str(path))
        self._weights_from = path.name

    def _record_training(self) -> None:
        training_cases, validation_cases = self.do_split()
        before = read_record(self.fold_folder) if self.progress.steps else {}
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        self._record(
            steps=self.progress.steps,
            training_seconds=self.progress.seconds,
            parameters=sum(parameter.numel() for parameter in self.network.parameters()),
            device=with_earlier(before.get("device"), device),
            precision=with_earlier(before.get("precision"), str(self.compute_dtype()).removeprefix("torch.")),
            versions={
                name: with_earlier(before.get("versions", {}).get(name), now)
                for name, now in versions().items()
            },
            settings=self.settings.model_dump(),
            training_cases=list(training_cases),
            validation_cases=list(validation_cases),
        )

    def _record(self, **facts: Any) -> None:
        if self.local_rank == 0:
            add_to_record(self.fold_folder, facts)


class _Rate:
    """Stands where nnU-Net expects a scheduler. It ignores the epoch, and follows the trainer's progress."""

    def __init__(self, trainer: BudgetedTrainer) -> None:
        self.trainer = trainer

    def step(self, epoch: int | None = None) -> None:
        trainer, recipe = self.trainer, self.trainer.recipe
        factor = recipe.decay(trainer.budget.spent(trainer.progress)) * recipe.pace(trainer.progress.steps)
        for group in trainer.optimizer.param_groups:
            group["lr"] = trainer.initial_lr * factor
