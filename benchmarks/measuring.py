"""How every benchmark times its work and writes its tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

OURS = Path(sys.executable).with_name("focus-fusion")


class Cost(NamedTuple):
    """Wall and CPU time in seconds, and for a whole process its peak resident memory in MB."""

    wall: float
    cpu: float
    memory: float = 0.0

    def __str__(self) -> str:
        return f"{self.wall:.2f} s" + (f", {self.memory:.0f} MB" if self.memory else "")


def timed(action: Callable, *arguments, **keywords) -> Cost:
    """The cost of one call in this process, on all its threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    action(*arguments, **keywords)
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def run(command: list) -> Cost:
    """The cost of one command, start-up included (Linux)."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        if status:
            output.seek(0)
            raise SystemExit(f"{command[0]} failed:\n{output.read().decode()}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def medians(*trials: Callable[[], Cost], repeats: int) -> list[Cost]:
    """The median cost of each trial. They take turns, after a round that only fills caches."""
    rounds = [[trial() for trial in trials] for _ in range(repeats + 1)][1:]
    return [Cost(*map(median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def table_lines(header: Iterable, rows: Iterable[Iterable]) -> Iterator[str]:
    """The lines of a Markdown table."""

    def line(cells: Iterable) -> str:
        return "| " + " | ".join(map(str, cells)) + " |"

    header = list(header)
    yield line(header)
    yield "|---" * len(header) + "|"
    yield from map(line, rows)


def print_table(header: Iterable, rows: Iterable[Iterable]) -> None:
    """Print a Markdown table. Rows from a generator appear as they are measured."""
    for line in table_lines(header, rows):
        print(line, flush=True)
    print()
