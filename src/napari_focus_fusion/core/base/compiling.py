"""Whether a kernel is being compiled, for those who wait. Asking does not load the compiler."""

from collections.abc import Callable

LISTENERS: list[Callable[[], None]] = []
"""Called, on any thread, whenever a kernel begins to compile."""

UNDER_WAY: list[object] = []
"""The kernels that are being compiled now, on any thread. The compiler keeps the list."""

NOTICE = "The first run after installing also compiles its code, which takes some seconds."
