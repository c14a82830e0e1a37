"""Timing whole processes, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OURS = Path(sys.executable).with_name("focus-fusion")


def run(command: list) -> tuple[float, float]:
    """The wall time in seconds and the peak resident memory in MB of one command (Linux)."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise SystemExit(f"{command[0]} failed:\n{output.read().decode()}")
    return seconds, usage.ru_maxrss * 1024 / 1e6
