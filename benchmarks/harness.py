"""Fair timing: warm-up, alternating order, medians, and one table."""

import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table


def alternating(names: Sequence[str], rounds: int) -> list[str]:
    """Every name once a round, in an order that reverses from round to round."""
    return [name for index in range(rounds) for name in (names[::-1] if index % 2 else names)]


def median_seconds(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 3,
    warmups: int = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Warm each contender up, then time them in alternating order."""
    for work in contenders.values():
        for _ in range(warmups):
            work()
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for name in alternating(list(contenders), rounds):
        start = clock()
        contenders[name]()
        seconds[name].append(clock() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def report(title: str, rows: Sequence[Mapping[str, object]], json_path: Path | None = None) -> None:
    """Print `rows` as a table, and write them as JSON if a path is given."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = Table(*columns, title=title)
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells))
    Console(width=150, markup=False).print(table)
    if json_path:
        json_path.write_text(json.dumps({"title": title, "rows": list(rows)}, indent=2))
