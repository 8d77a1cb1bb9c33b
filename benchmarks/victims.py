"""The real programs, on a few small synthetic phantoms, as processes that can be killed. Linux only."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import get_args

import psutil

from dataset_conversion.locations import Store
from nnunet_ext.experiments.phantom import write_phantoms
from nnunet_ext.programs import program

_PATIENCE_SECONDS = 600
_LEAN = {
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    "nnUNet_def_n_proc": "1",
    "nnUNet_n_proc_DA": "1",
    "PYTHONUNBUFFERED": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


class Lost(Exception):
    """A program did not recover as it should."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Lost(fault)


class Victim:
    def __init__(self, command: str, root: Path, environment: dict[str, str]) -> None:
        name, *arguments = command.split()
        self._log = root / "output.txt"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program(name), *arguments], cwd=root, env=environment, stdout=log, stderr=log
            )

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], poll: float = 0.005) -> bool:
        """Returns whether the program still runs."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and not condition():
            if time.monotonic() > deadline:
                self.kill(children=True)
                raise Lost(f"It hangs:\n{self.output}")
            time.sleep(poll)
        return self.process.poll() is None

    def finish(self, status: int = 0) -> str:
        self.wait_until(lambda: False, 0.05)
        require(self.process.returncode == status, f"Exit status {self.process.returncode}:\n{self.output}")
        return self.output

    def kill(self, *, children: bool) -> None:
        """With its children, as when a node fails, or alone, as when memory runs out. None may stay."""
        os.kill(self.process.pid, signal.SIGSTOP)  # so that it starts no further child
        family = psutil.Process(self.process.pid).children(recursive=True)
        for member in family if children else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + 90
        while any(map(_is_running, family)):
            require(time.monotonic() < deadline, f"Processes were left behind: {family}")
            time.sleep(0.05)


class Site:
    """A folder with a download and nnU-Net's three stores."""

    def __init__(self, root: Path, cases: int = 5) -> None:
        self.root = root
        self.raw, self.preprocessed, self.results = stores = [root / store for store in get_args(Store)]
        for store in stores:
            store.mkdir()
        self._environment = os.environ | _LEAN | {store.name: str(store) for store in stores}
        write_phantoms(root / "download", cases, size=(24, 28, 24))

    def start(self, command: str) -> Victim:
        return Victim(command, self.root, self._environment)

    def run(self, command: str) -> str:
        return self.start(command).finish()

    def prepare(self) -> None:
        """Dataset 1, with the plans `long` and `short`."""
        self.run("nnunet-ext convert download -d 1")
        self.run("nnUNetv2_plan_and_preprocess -d 1 -c 3d_fullres -np 1 -npfp 1")
        tiny = (
            "--iterations 1 --patch-size 16 16 16 --batch-size 1 --widths 4 4 4 4 4 --seed 0 --no-mirroring"
        )
        for name, epochs in (("long", 300), ("short", 40)):
            self.run(f"nnunet-ext plan 1 --name {name} --epochs {epochs} {tiny}")

    def fold(self, trainer: str, plans: str) -> Path:
        (dataset,) = self.preprocessed.iterdir()
        return self.results / dataset.name / f"{trainer}__{plans}__3d_fullres" / "fold_0"


def empty(folder: Path) -> None:
    for path in folder.glob("*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
