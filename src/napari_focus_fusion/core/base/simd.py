"""Sixteen float32 values that numba kernels treat as one number.

numba vectorises simple loops, but cannot keep a tile of sums in registers, which a fast matrix
product needs. This type is LLVM's ``<16 x float>``: one AVX-512 register, two of AVX2 or four
of NEON. It has ``+``, ``-`` and ``*`` and the functions below, inside kernels only. Every lane
is rounded alike, so a value does not depend on its place.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16

# Its type hints keep the first parameter, which is numba's own and which callers do not pass.
intrinsic: Callable[[Any], Any] = extending.intrinsic

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_PAIRS = [place // 2 + place % 2 * LANES for place in range(2 * LANES)]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Where the first two arguments, an array and a tuple of indexes, point."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    given = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from ``array[index]`` on. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_lanes(array, index), generate) if _holds_lanes(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write 16 values from ``array[index]`` on. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return (types.none(array, index, _lanes), generate) if _holds_lanes(array) else None


def _shuffle(builder: Any, first: Any, second: Any, picks: Iterable[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(picks))
    return builder.shuffle_vector(first, second, mask)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, single, single, [0] * LANES)

    return _lanes(types.float32), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, in one instruction where the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _lanes(_lanes, _lanes, _lanes), generate


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of two Lanes, from one that emits its instructions."""

    def function(_: Any, a: Any, b: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda _, builder, __, arguments: emit(builder, *arguments)

    return intrinsic(function)


def _define_operator(symbol: Any, function: Any) -> None:
    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # numba wants both signatures to be the same
        return (lambda a, b: function(a, b)) if a == b == _lanes else None


_define_operator(operator.add, _binary(ir.IRBuilder.fadd))
_define_operator(operator.sub, _binary(ir.IRBuilder.fsub))
_define_operator(operator.mul, _binary(ir.IRBuilder.fmul))

minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

# Each of these picks 16 of the 32 values of a followed by b.
evens = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(0, 2 * LANES, 2)))
odds = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(1, 2 * LANES, 2)))
first_pairs = _binary(lambda builder, a, b: _shuffle(builder, a, b, _PAIRS[:LANES]))
last_pairs = _binary(lambda builder, a, b: _shuffle(builder, a, b, _PAIRS[LANES:]))
from_second = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(1, LANES + 1)))
from_last = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(LANES - 1, 2 * LANES - 1)))
