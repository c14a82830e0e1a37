"""The first run after installing, which must compile."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from ..core.base import compiling
from ..core.base.run import default_workers

HELPER = "from napari_focus_fusion.core.engine.warming import warm_last_steps; warm_last_steps()"


@contextmanager
def help_with_compiling() -> Iterator[None]:
    """If kernels must compile, say so, and have a second process compile the last ones meanwhile.

    numba compiles on one thread at a time.
    """

    @cache
    def begin() -> None:
        notice = "Compiling for this computer. This happens once; later runs start faster."
        print(notice, file=sys.stderr)
        if default_workers() > 1:
            command, nowhere = [sys.executable, "-P", "-c", HELPER], subprocess.DEVNULL
            with suppress(OSError):
                helper = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
                cleanup.callback(helper.wait)
                cleanup.callback(helper.kill)

    with ExitStack() as cleanup:
        compiling.LISTENERS.append(begin)
        cleanup.callback(compiling.LISTENERS.remove, begin)
        yield
