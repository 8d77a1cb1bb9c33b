"""Work on all cores, with a progress bar."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import track

from dataset_conversion.errors import InputError


def available_cores() -> int:
    return os.process_cpu_count() or 1


def attempt_all[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], description: str, workers: int | None = None
) -> list[Result | InputError]:
    """The result of `work` for each item, or the fault in its input, so that all faults are told at once."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return work(item)
        except InputError as error:
            return type(error)(str(error))  # a new one, since a traceback would keep the case's voxels alive

    console = Console(stderr=True)
    # Threads suffice: decompression, hashing and NumPy all release the interpreter's lock.
    pool = ThreadPoolExecutor(workers or available_cores())
    try:
        results = pool.map(attempt, items)
        hidden = not (items and console.is_terminal)
        return list(track(results, description, len(items), console=console, transient=True, disable=hidden))
    finally:
        pool.shutdown(cancel_futures=True)
