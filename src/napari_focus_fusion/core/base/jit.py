"""The one way in which hot loops are compiled.

Importing numba and loading from its cache take longer than fusing a small stack. So on Linux, a
kernel that takes arrays and numbers and returns None is stored and called as plain machine code,
and numba is imported only to compile it. Every other kernel takes numba's usual way, and so does
any for which this one fails.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cached_property, update_wrapper
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar, cast

from .compiled import native
from .compiled.store import StoredCode

Function = TypeVar("Function", bound=Callable[..., Any])

_choosing = threading.RLock()


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk if possible, and run without the GIL.

    It may call other kernels and the functions of `lanes.py`, by their plain names.
    """
    return cast(Function, Kernel(function))


class Intrinsic(NamedTuple):
    """Stands for a function of `compiled/intrinsics.py`, until a kernel that uses it compiles."""

    name: str


class Kernel:
    """A function that runs as machine code. It takes no keywords."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._ways: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Run the code for arguments of this form."""
        if (form := native.form_of(arguments)) not in self._ways:
            with _choosing:
                if form not in self._ways:
                    self._ways[form] = self._direct(form, arguments) or self._usual
        return self._ways[form](*arguments)

    def _direct(self, form: Hashable, arguments: tuple[Any, ...]) -> Callable[..., None] | None:
        if sys.platform == "linux" and self._function.__annotations__.get("return", ...) is None:
            with suppress(Exception):  # If the fault is the kernel's, the usual way reports it.
                parameters = native.parameters_for(arguments)
                stored = StoredCode(self._function, form, self._sources())
                if (compiled := stored.read()) is None:
                    stored.reserve()
                    from .compiled import compiler

                    stored.write(compiled := compiler.machine_code(self._bare, arguments))
                return native.link(compiled, parameters)
        return None

    @cached_property
    def _usual(self) -> Any:
        from .compiled import compiler

        return compiler.callable_from_python(self._for_numba())

    @cached_property
    def _bare(self) -> Any:
        from .compiled import compiler

        return compiler.bare(self._for_numba())

    def _for_numba(self) -> Callable[..., Any]:
        """The function, with the kernels and intrinsics that it names as numba's own objects."""
        from .compiled import compiler

        names = self._named()
        for name, value in names.items():
            if isinstance(value, Kernel):
                names[name] = value._bare
            elif isinstance(value, Intrinsic):
                names[name] = getattr(compiler.intrinsics, value.name)
        return FunctionType(self._function.__code__, self._function.__globals__ | names)

    def _sources(self) -> bytes:
        """All that goes into the machine code: the file, and what the function names in others."""
        parts = [Path(self._function.__code__.co_filename).read_bytes()]
        named = self._named().values()
        parts += [each._sources() for each in named if isinstance(each, Kernel)]
        parts += [repr(each).encode() for each in named if isinstance(each, int | float | tuple)]
        if any(isinstance(each, Intrinsic) for each in named):
            parts.append(Path(native.__file__).with_name("intrinsics.py").read_bytes())
        return b"".join(parts)

    def _named(self) -> dict[str, Any]:
        known = self._function.__globals__
        return {name: known[name] for name in _names(self._function.__code__) if name in known}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
