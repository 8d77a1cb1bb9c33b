"""nnU-Net's own loader, augmentation and worker processes, made repeatable and made to say why they fail."""

import math
import multiprocessing
import os
import random
import signal
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from batchgenerators.dataloading.nondet_multi_threaded_augmenter import NonDetMultiThreadedAugmenter
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform

from dataset_conversion.errors import InputError
from nnunet_ext.devices import memory_limit
from nnunet_ext.training.failures import lacks_memory
from nnunet_ext.training.signals import STOP_SIGNALS
from nnunet_ext.training.step import Batch

_VARIABLE = "nnUNet_n_proc_DA"
_FEWER = f"Ask for more, or use fewer workers (export {_VARIABLE}=2; 0 for none), and add --c."


@contextmanager
def without_workers() -> Iterator[None]:
    """Inside, nnU-Net's `get_dataloaders` starts no process."""
    before = os.environ.get(_VARIABLE)
    os.environ[_VARIABLE] = "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VARIABLE]
        else:
            os.environ[_VARIABLE] = before


@contextmanager
def _forking() -> Iterator[None]:
    """Inside, processes are forked where Python would ask its fork server.

    A stop signal to the whole job ends that server. And nnU-Net unloads a user's trainer module once it has
    found it, so the transforms defined there cannot be sent to one.
    """
    before = multiprocessing.get_start_method(allow_none=True)
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


def affordable_workers(wanted: int, loader: Any, channels: int, ranks: int) -> int:
    """As many as fit into half of the job's memory, unless the user has set their number."""
    if _VARIABLE in os.environ:
        return wanted
    # A worker holds the block that it rotates and the batch that it fills, each about three times.
    voxels = math.prod(loader.patch_size) + loader.batch_size * math.prod(loader.final_patch_size)
    each = 3 * 4 * (channels + 1) * voxels
    return int(min(wanted, max(1, memory_limit() / (2 * ranks * each))))


def loading_fault(error: BaseException) -> InputError:
    """What to tell the user of an error in reading or augmenting a batch."""
    cause = traceback.format_exception_only(error)[-1].strip()
    if "shared memory" in cause or "</torch_" in cause:
        return InputError(f"Shared memory (/dev/shm; Docker's --shm-size) ran out ({cause}). {_FEWER}")
    if lacks_memory(error):
        return InputError(f"Memory ran out while making a batch ({cause}). {_FEWER}")
    return InputError(
        f"Making a batch failed ({cause}). If the preprocessed data is damaged or gone, "
        "run nnUNetv2_preprocess again, without derived plans, and add --c."
    )


class NumberedBatches:
    """The batches of one of nnU-Net's loaders. With a seed, each depends only on that and its number.

    Copies in worker processes share the count, so whichever worker is free makes the next batch.
    """

    def __init__(self, loader: Any, seed: Sequence[int] | None, first: int) -> None:
        self.loader, self.seed, self.first = loader, seed, first
        self.transforms = loader.transforms  # nnU-Net lists them in debug.json
        with _forking():
            self._next = multiprocessing.Value("q", first)
        self._in_worker = False
        for transform in self.transforms.transforms if seed else ():
            blur = getattr(transform, "transform", None)
            if isinstance(blur, GaussianBlurTransform):
                blur.benchmark = False  # or timing decides between two methods that round differently

    def set_thread_id(self, number: int) -> None:
        """Called in each worker as it starts. The trainer ends its workers itself, once it has saved."""
        self._in_worker = True
        for stop in STOP_SIGNALS:
            signal.signal(stop, signal.SIG_IGN)
        # A worker that SIGTERM ended outright might hold a lock that the trainer then waits for.
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def __iter__(self) -> NumberedBatches:
        return self

    def __next__(self) -> Batch:
        with self._next.get_lock():
            number = self._next.value
            self._next.value += 1
        if self.seed:
            seeds = np.random.SeedSequence([*self.seed, number]).generate_state(3).tolist()
            np.random.seed(seeds[0])
            random.seed(seeds[1])
            torch.default_generator.manual_seed(seeds[2])
        if not self._in_worker:
            return next(self.loader)
        try:
            batch = next(self.loader)
            # The queue would do this too, but on failure it drops the batch and tells nobody.
            for tensor in (batch["data"], *batch["target"]):
                tensor.share_memory_()
        except Exception as error:
            return {"fault": str(loading_fault(error)), "traceback": traceback.format_exc()}
        return batch | {"number": number}


class Workers(NonDetMultiThreadedAugmenter):
    """nnU-Net's pool of workers. Seeded batches come out in the order of their numbers."""

    initialized: bool
    _processes: list[multiprocessing.Process]

    def __init__(self, batches: NumberedBatches, processes: int, cached: int, *, pin_memory: bool) -> None:
        super().__init__(batches, None, processes, cached, pin_memory=pin_memory, wait_time=0.002)
        self._due = batches.first
        self._early: dict[int, Batch] = {}
        with _forking():
            self._start()
        self._started = list(self._processes)  # the base class forgets them when one dies

    def __next__(self) -> Batch:
        if not self.generator.seed:
            return self._any_batch()
        while self._due not in self._early:
            batch = self._any_batch()
            self._early[batch["number"]] = batch
        self._due += 1
        return self._early.pop(self._due - 1)

    def close(self) -> None:
        """At once: nobody needs the batches that are being made."""
        if self.initialized:
            self.abort_event.set()
            self.results_loop_thread.join(1)
            for process in self._started:
                process.kill()
                process.join()
            self.initialized = False
            self._processes = []  # the base class must not touch their locks or their queue again

    def _any_batch(self) -> Batch:
        try:
            batch = super().__next__()
        except RuntimeError:
            statuses = [process.exitcode for process in self._started if process.exitcode]
            raise InputError(
                f"An augmentation worker has died (exit status {', '.join(map(str, statuses)) or 0}). "
                f"Status -9 usually means that memory ran out, and -7 shared memory (/dev/shm). {_FEWER}"
            ) from None
        if "fault" in batch:
            raise InputError(batch["fault"]) from RuntimeError(batch["traceback"])
        return batch
