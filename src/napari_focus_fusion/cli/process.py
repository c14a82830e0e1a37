"""One run of the command, from start-up to its exit status."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from ..core.base.errors import FusionError
from .messages import plain_warnings, say

FAILED = 1
INTERRUPTED = 130


def program() -> NoReturn:
    """Be the `focus-fusion` command."""
    raise SystemExit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status.

    Without `arguments` it takes the process's own, and sets the process up for this one job.
    """
    if arguments is not None:
        return _run(arguments)
    # Work is shared out by our own threads. BLAS would only start idle ones beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("tifffile", "imagecodecs"):  # We report the oddities of files in our own words.
        logging.getLogger(name).addHandler(logging.NullHandler())
    # Being killed, or losing the terminal, cleans up as Ctrl-C does. nohup ignores the latter.
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    status = _run(sys.argv[1:])
    if status == INTERRUPTED:
        os._exit(status)  # partial files are gone, and Python would wait for busy threads
    return status


def _stop(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal and its shell each send one
    raise KeyboardInterrupt


def _run(arguments: Sequence[str]) -> int:
    try:
        from .commands import focus_fusion  # Here, so that Ctrl-C while it loads is handled.

        with plain_warnings():
            status = focus_fusion.main(list(arguments), "focus-fusion", standalone_mode=False) or 0
    except click.ClickException as mistake:
        mistake.show()
        return mistake.exit_code
    except (KeyboardInterrupt, click.Abort):
        status = INTERRUPTED
    except (FusionError, OSError) as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            return INTERRUPTED  # click ends the line of ^C, but the terminal is gone
        say("Error: ", error)
        return FAILED
    except MemoryError:
        say("Error: Out of memory. Try --workers 1, or save the stack as tiled TIFF or OME-Zarr.")
        return FAILED
    if status == INTERRUPTED:
        with suppress(OSError):  # the terminal may be gone
            say("Stopped. No unfinished file was left.")
    return status
