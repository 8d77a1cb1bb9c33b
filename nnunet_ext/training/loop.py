"""nnU-Net's epochs, run against a budget and open to interruption."""

import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import distributed
from tqdm import tqdm

from dataset_conversion.errors import InputError
from nnunet_ext.training.checkpoints import diverged
from nnunet_ext.training.schedule import Progress
from nnunet_ext.training.signals import StopRequest
from nnunet_ext.training.step import Batch, split_batch
from nnunet_ext.training.workers import loading_fault

if TYPE_CHECKING:
    from nnunet_ext.trainers.budgeted import BudgetedTrainer

# At the end of an epoch, and an epoch that runs this long is closed early. So saves lie at most twice this
# and one epoch's validation apart, which is under ten minutes.
_SAVE_AFTER_SECONDS = 240


class TrainingLoop:
    """Calls a started trainer's hooks in nnU-Net's order, and advances its `progress`."""

    def __init__(self, trainer: BudgetedTrainer) -> None:
        self.trainer = trainer
        self._stop = StopRequest()
        tqdm.set_lock(threading.RLock())  # its own needs a helper process, which SIGUSR1 to the job would end
        self._warmed_up = False
        self._lost_steps = 0
        # The ranks talk on the host, since an exchange through the GPUs would wait for their queues.
        self._hosts: Any = distributed.new_group(backend="gloo") if trainer.is_ddp else None

    def run(self, finish: Callable[[], None]) -> None:
        """Train until the budget is spent, then `finish`. On a signal, save and end the process."""
        trainer, saved_at = self.trainer, time.monotonic()
        with self._stop:
            try:
                while trainer.budget.spent(trainer.progress) < 1:
                    self.run_epoch()
                    if time.monotonic() - saved_at >= _SAVE_AFTER_SECONDS:
                        trainer.save_latest()
                        saved_at = time.monotonic()
                self._stop_if_asked()
            except InterruptedError, RuntimeError:  # the signal may have ended another rank first
                if not self._stop.number:
                    raise
                self._save_to_go_on()
            else:
                finish()
        if self._stop.number:
            raise SystemExit(128 + self._stop.number)

    def run_epoch(self) -> None:
        trainer = self.trainer
        trainer.on_epoch_start()
        trainer.on_train_epoch_start()
        losses = self._train_until_epoch_ends()
        finite = losses[np.isfinite(losses)]
        if skipped := len(losses) - len(finite):
            trainer.print_to_log_file(
                f"Skipped {skipped} of {len(losses)} steps: their values were not finite."
            )
        self._lost_steps = 0 if len(finite) else self._lost_steps + len(losses)
        if self._lost_steps > 1:
            raise diverged()
        trainer.on_train_epoch_end([{"loss": float(finite.mean()) if len(finite) else math.nan}])
        with torch.no_grad():
            trainer.on_validation_epoch_start()
            batches = self._validation_batches(max(1, len(losses) // 5))  # nnU-Net's ratio
            parts = (part for batch in batches for part in split_batch(batch, trainer.passes_per_step()))
            trainer.on_validation_epoch_end([trainer.validation_step(part) for part in parts])
        trainer.on_epoch_end()

    def _train_until_epoch_ends(self) -> np.ndarray:
        """Step until the epoch is full, the budget is spent or a checkpoint is due. Returns the losses."""
        trainer, budget, before = self.trainer, self.trainer.budget, self.trainer.progress
        losses, waiting, busy = [], 0.0, 0.0
        remaining = budget.iterations - before.steps % budget.iterations
        for _ in tqdm(range(remaining), unit="step", leave=False, disable=trainer.local_rank > 0 or None):
            start = time.perf_counter()
            batch = self._next_batch(trainer.dataloader_train)
            loaded = time.perf_counter()
            trainer.lr_scheduler.step()
            losses.append(trainer.train_step(batch)["loss"])
            if self._warmed_up:  # the first step is start-up: it compiles and tunes kernels
                waiting += loaded - start
                busy += time.perf_counter() - start
            self._warmed_up = True
            # Ranks must agree on the time, or they would use different rates and stop at different steps.
            seconds, stop = self._largest(busy, self._stop.number)
            trainer.progress = Progress(before.steps + len(losses), before.seconds + seconds)
            if stop:
                self._stop.number = int(stop)
                raise InterruptedError
            if budget.spent(trainer.progress) >= 1 or seconds >= _SAVE_AFTER_SECONDS:
                break
        trainer.print_to_log_file(
            f"{trainer.progress.steps} steps in {trainer.progress.seconds:.0f} s,",
            f"{budget.spent(trainer.progress):.1%} of the budget.",
            f"Getting batches took {waiting / max(busy, 1e-9):.0%} of this epoch's training.",
        )
        return torch.stack(losses).cpu().numpy()

    def _validation_batches(self, count: int) -> Iterator[Batch]:
        for _ in range(count):
            self._stop_if_asked()
            yield self._next_batch(self.trainer.dataloader_val)

    def _next_batch(self, loader: Iterator[Batch]) -> Batch:
        """Between two steps the weights are sound, so a loader that fails costs no training."""
        try:
            return next(loader)
        except Exception as error:
            if self._stop.number:  # the signal has also ended the workers
                raise InterruptedError from None
            self.trainer.print_to_log_file(traceback.format_exc(), also_print_to_console=False)
            self._save_to_go_on()
            raise (error if isinstance(error, InputError) else loading_fault(error)) from None

    def _stop_if_asked(self) -> None:
        if stop := self._largest(self._stop.number)[0]:
            self._stop.number = int(stop)
            raise InterruptedError

    def _save_to_go_on(self) -> None:
        trainer = self.trainer
        if trainer.progress.steps and not trainer.disable_checkpointing:
            trainer.save_latest()
            trainer.print_to_log_file(f"Saved after {trainer.progress.steps} steps. Add --c to go on.")

    def _largest(self, *values: float) -> list[float]:
        """Each value's largest over the ranks."""
        if not self.trainer.is_ddp:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(shared, distributed.ReduceOp.MAX, self._hosts)
        return shared.tolist()
