"""A contender in a process of its own, so that none inherits another's allocator or peak memory."""

import multiprocessing
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field

import psutil
import torch
from torch.profiler import profile

from benchmarks.workloads import Contender, Work


@dataclass(frozen=True)
class Contest:
    """The first trainer is the reference. A sample is the mean over `calls` calls (on the CPU, on CUDA)."""

    work: Callable[[Contender], Work]
    trainers: tuple[str, ...]
    calls: tuple[int, int] = (1, 20)
    warm_up: tuple[int, int] = (1, 5)
    in_child: bool = False  # the memory is then the child's on the host, even with a GPU
    changes: dict = field(default_factory=dict)  # to the `Contender`
    clock: Callable[[], float] = time.perf_counter


class Entrant:
    """Starts setting its work up at once. Each method waits for that, and for its own result."""

    def __init__(self, contest: Contest, contender: Contender) -> None:
        self._results = tempfile.TemporaryDirectory()
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.ready: Future[int] = self._process.submit(_set_up, contest, contender, self._results.name)

    def warm_up(self) -> None:
        self.ready.result()
        self._process.submit(_call, _Stage.warm_up).result()

    def sample(self) -> tuple[float, float]:
        """Seconds per call, and the peak memory in GB."""
        return self._process.submit(_call, _Stage.sample).result()

    def profile(self) -> str:
        return self._process.submit(_call, _Stage.profile).result()

    def close(self) -> None:
        self._process.submit(_call, _Stage.expect_the_end).result()
        for worker in psutil.Process(self.ready.result()).children(recursive=True):
            worker.kill()
        self._process.shutdown()
        self._results.cleanup()


class _Stage:
    """The inside of an entrant's process."""

    current: _Stage

    def __init__(self, contest: Contest, contender: Contender) -> None:
        self.contest, self.cuda = contest, contender.device == "cuda"
        self.work = contest.work(contender)
        if self.cuda and contest.warm_up[1]:
            # Compile now. cuDNN tunes its kernels in `warm_up`, when no one else uses the GPU.
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
                self.work(1)
            torch.cuda.empty_cache()

    def warm_up(self) -> None:
        if calls := self.contest.warm_up[self.cuda]:
            self.work(calls)
        if self.cuda:  # what cuDNN tried out is not needed to run
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def sample(self) -> tuple[float, float]:
        calls, start = self.contest.calls[self.cuda], self.contest.clock()
        self.work(calls)
        if self.cuda:
            torch.cuda.synchronize()
        seconds = (self.contest.clock() - start) / calls
        if self.cuda and not self.contest.in_child:
            return seconds, torch.cuda.max_memory_reserved() / 1e9
        whose = resource.RUSAGE_CHILDREN if self.contest.in_child else resource.RUSAGE_SELF
        return seconds, resource.getrusage(whose).ru_maxrss * 1024 / 1e9

    def expect_the_end(self) -> None:
        threading.excepthook = lambda _: None  # nnU-Net's loader reports the end of its workers as a crash

    def profile(self) -> str:
        with profile(record_shapes=True) as recording:
            self.work(1)
        return recording.key_averages(group_by_input_shape=True).table(
            "self_device_time_total" if self.cuda else "self_cpu_time_total", row_limit=50
        )


def _set_up(contest: Contest, contender: Contender, results: str) -> int:
    multiprocessing.set_start_method(None, force=True)  # nnU-Net's workers start as they do in its programs
    os.environ["nnUNet_results"] = results
    sys.stdout = None
    _Stage.current = _Stage(contest, contender)
    return os.getpid()


def _call(method: Callable[[_Stage], object]) -> object:
    return method(_Stage.current)
