"""Vectors for numba: one 64-bit value for each of LANES independent numbers.

A *row* is one limb of all those numbers, side by side in memory. A *number* is a pointer to
consecutive rows, least significant first. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hushgrid_protocol.paillier.target import LANES, LIMB, MAX_SIZE

# These exist only inside compiled code.
Lanes: TypeAlias = Any
Pointer: TypeAlias = Any

I32, I64 = ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(I64, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


lanes_type = _LanesType("Lanes")
_number_type = types.CPointer(numba.from_dtype(LIMB))
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_OPTIONS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

# For code that only kernels call. It is cached as part of them, and may not allocate.
routine: _Decorator = numba.njit(error_model="numpy", **_OPTIONS)
inlined: _Decorator = numba.njit(error_model="numpy", forceinline=True, **_OPTIONS)


def instruction(result: Any) -> _Decorator:
    """Make `emit(builder, *values)` callable from kernels, without its first argument.

    `result` is the numba type returned, or a function from the arguments' types to it.
    """

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if result is types.void else value

        def typer(context: Any, *given: Any) -> Any:
            kinds = [types.unliteral(kind) for kind in given]
            returned = result if isinstance(result, types.Type) else result(*kinds)
            return returned(types.StarArgTuple.from_types(kinds)), lower

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        defined: Callable[..., Any] = intrinsic(typer)
        return defined

    return define


def constant(value: int) -> Any:
    return VECTOR([value] * LANES)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(order))


def emit_splat(builder: Any, value: Any) -> Any:
    if value.type.width < 64:
        value = builder.zext(value, I64)
    single = builder.insert_element(VECTOR(None), value, I32(0))
    return shuffle(builder, single, single, [0] * LANES)


def emit_at(builder: Any, number: Any, row: Any) -> Any:
    row = I64(row) if isinstance(row, int) else row
    return builder.gep(number, [builder.mul(row, I64(LANES))])


def emit_load(builder: Any, number: Any, row: Any) -> Any:
    stored = ir.VectorType(number.type.pointee, LANES)
    address = builder.bitcast(emit_at(builder, number, row), stored.as_pointer())
    return builder.zext(builder.load(address, align=4), VECTOR)


def emit_store(builder: Any, number: Any, row: Any, value: Any) -> None:
    stored = ir.VectorType(number.type.pointee, LANES)
    address = builder.bitcast(emit_at(builder, number, row), stored.as_pointer())
    builder.store(builder.trunc(value, stored), address, align=4)


splat = instruction(lanes_type)(emit_splat)
at = instruction(lambda number, row: number)(emit_at)
load = instruction(lanes_type)(emit_load)
store = instruction(types.void)(emit_store)


@instruction(lanes_type)
def lane_numbers(builder: Any) -> Any:
    return VECTOR(list(range(LANES)))


@instruction(lanes_type)
def where_equal(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.icmp_unsigned("==", left, right), then, otherwise)


@instruction(_number_type)
def absent(builder: Any) -> Any:
    """A number that is left out."""
    return ir.IntType(8 * LIMB.itemsize).as_pointer()(None)


@instruction(types.boolean)
def given(builder: Any, number: Any) -> Any:
    return cgutils.is_not_null(builder, number)


@intrinsic  # type: ignore[untyped-decorator]
def address(context: Any, array: Any, offset: Any) -> Any:
    """Point at an element of a contiguous array, counted as if the array were flat."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, values[0]).data, values[1:])

    return types.CPointer(array.dtype)(array, types.intp), lower


def _stack(element: Any, unit: int) -> Any:
    def reserve(context: Any, count: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            with builder.goto_entry_block():
                space = builder.alloca(ir.IntType(element.bitwidth), count.literal_value * unit)
            space.align = 64
            return space

        if isinstance(count, types.IntegerLiteral):
            return types.CPointer(element)(count), lower
        return None

    return intrinsic(prefer_literal=True)(reserve)


# Uninitialised stack space until the calling function returns. The count must be a constant.
numbers = _stack(_number_type.dtype, MAX_SIZE * LANES)
wide_numbers = _stack(types.int64, MAX_SIZE * LANES)
wide_rows = _stack(types.int64, LANES)


def _define_operator(symbol: Any, name: str) -> None:
    """The right side may be a plain integer. Arithmetic wraps, and shifts are unsigned."""

    def typer(left: Any, right: Any) -> Any:
        return lanes_type if left == lanes_type else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        right = right if right.type == VECTOR else emit_splat(builder, right)
        return getattr(builder, name)(left, right)

    type_callable(symbol)(lambda context: typer)
    lower_builtin(symbol, _LanesType, types.Any)(lower)


for _symbol, _name in {
    operator.add: "add", operator.sub: "sub", operator.and_: "and_", operator.or_: "or_",
    operator.lshift: "shl", operator.rshift: "lshr",
}.items():  # fmt: skip
    _define_operator(_symbol, _name)
