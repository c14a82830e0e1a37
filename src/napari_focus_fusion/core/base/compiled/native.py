"""Calling a kernel's machine code directly, which spares the command numba's start-up.

numba gives a compiled function the C signature ``int32 f(result*, exception**, ...)``. In the
place of the dots, a tuple is spelled out item by item, and an array as ``owner, parent, size,
itemsize, data, *shape, *strides``. `link` refuses code whose parameters are not those.
"""

import ctypes
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

LANES = 16
"""The float32 values in the vectors of `lanes.py`."""

_POINTER, _INTEGER = ("ptr", ctypes.c_void_p), ("i64", ctypes.c_int64)
_NUMBERS = {
    bool: ("i8", ctypes.c_int8),
    int: _INTEGER,
    np.int64: _INTEGER,
    float: ("double", ctypes.c_double),
    np.float64: ("double", ctypes.c_double),
    np.float32: ("float", ctypes.c_float),
}
_libraries: list[Any] = []
"""Linked code stays in memory as long as it is listed here."""


class MachineCode(NamedTuple):
    """An object file, the name of the kernel in it, and LLVM's types of its parameters."""

    symbol: str
    parameters: str
    code: bytes


class _Exception(ctypes.Structure):
    _fields_ = (("pickled", ctypes.c_void_p), ("size", ctypes.c_int32))


def form_of(value: Any) -> Any:
    """All that machine code depends on, of an argument or a tuple of them."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return value.dtype, value.ndim, order, flags.writeable
    return tuple(map(form_of, value)) if type(value) is tuple else type(value)


def parameters_for(value: Any) -> list[tuple[str, Any]]:
    """The LLVM and C types that an argument is spelled out in. KeyError if it is unusual."""
    if isinstance(value, np.ndarray):
        return [_POINTER, _POINTER, _INTEGER, _INTEGER, _POINTER, *[_INTEGER] * 2 * value.ndim]
    if type(value) is tuple:
        return [parameter for item in value for parameter in parameters_for(item)]
    return [_NUMBERS[type(value)]]


def link(compiled: MachineCode, parameters: list[tuple[str, Any]]) -> Callable[..., None]:
    """A function that runs the code without the GIL. RuntimeError if the code does not fit."""
    from llvmlite.binding import JITLibraryBuilder

    names, c_types = zip(_POINTER, _POINTER, *parameters, strict=True)
    if compiled.parameters != " ".join(names):
        raise RuntimeError(f"{compiled.symbol} takes other parameters.")
    builder = JITLibraryBuilder().add_object_img(compiled.code).add_current_process()
    for name, address in _allocator().items():
        builder.import_symbol(name, address)
    library = builder.export_symbol(compiled.symbol).link(_linker(), uuid4().hex)
    _libraries.append(library)
    function = ctypes.CFUNCTYPE(ctypes.c_int32, *c_types)(library[compiled.symbol])

    def call(*arguments: Any) -> None:
        result, error = ctypes.c_void_p(), ctypes.POINTER(_Exception)()
        values = [ctypes.byref(result), ctypes.byref(error)]
        _spell_out(arguments, values)
        if function(*values) > 0:
            kind, details, _ = pickle.loads(ctypes.string_at(error[0].pickled, error[0].size))
            raise kind(*details or ())

    return call


def _spell_out(arguments: tuple[Any, ...], values: list[Any]) -> None:
    for each in arguments:
        if isinstance(each, np.ndarray):
            values += None, None, each.size, each.itemsize, each.ctypes.data
            values += each.shape + each.strides
        elif type(each) is tuple:
            _spell_out(each, values)
        else:
            values.append(each)


def numba_folder() -> Path:
    """Where numba is installed, found without importing it."""
    spec = find_spec("numba")
    assert spec is not None
    return Path(str(spec.origin)).parent


@cache
def _linker() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(suppress_errors=True)


@cache
def _allocator() -> dict[str, int]:
    """The C functions with which kernels make arrays, from the one small module that has them."""
    name = "numba.core.runtime._nrt_python"
    if (module := sys.modules.get(name)) is None:
        spec = PathFinder.find_spec(name, [str(numba_folder() / "core" / "runtime")])
        assert spec is not None
        module = module_from_spec(spec)
        module.memsys_use_cpython_allocator()  # As numba will, if it is imported later.
    return {f"NRT_{name}": address for name, address in module.c_helpers.items()}
