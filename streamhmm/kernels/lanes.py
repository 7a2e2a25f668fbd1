"""Eight float64 values as one numba type, so that vector code reads like scalar code.

LLVM's own vectoriser gives up on loops as short as a small model's. Written out, the same code
becomes AVX-512, AVX2 or NEON, whichever the machine has. Arithmetic takes numbers on either side.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamhmm.arrays import Floats

LANES = 8
MAX_STATES = 4096

# These exist only inside kernels.
Lanes = Any
Scratch = Any

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_LONGS = ir.VectorType(ir.IntType(64), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_INT = ir.IntType(32)
_MANTISSA_BITS, _BIAS = 52, 1023


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line. A load that straddles two takes twice as long."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES)
    skip = -spare.__array_interface__["data"][0] // 8 % LANES
    return spare[skip : skip + size].reshape(shape)


def _all(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * LANES)


def _shuffle(builder: Any, value: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, LANES), order))


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INT(0)), [0] * LANES)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _as_lanes(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == _LANES else _repeat(builder, context.cast(builder, value, kind, types.f8))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _operation(emit: Callable[..., Any], returns: Any = _LANES) -> Callable[..., Any]:
    """Make `emit(builder, *vectors)` a function of lanes and numbers."""

    def stub(*operands: Lanes) -> Any:
        raise NotImplementedError("only kernels can call this")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_lanes(context, builder, signature.args, values))

    type_callable(stub)(lambda _: lambda a, b=None, c=None, d=None: returns)
    lower_builtin(stub, types.VarArg(types.Any))(lower)
    return stub


def _define_operator(function: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_as_lanes(context, builder, signature.args, values))

    type_callable(function)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    for pair in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(function, *pair)(lower)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return _if_greater(builder, a, b, a, b)


def _any_greater(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _across(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        for distance in (4, 2, 1):
            partners = _shuffle(builder, value, [lane ^ distance for lane in range(LANES)])
            value = combine(builder, value, partners)
        return value

    return _operation(emit)


def _scale(builder: Any, value: Any, exponent: Any) -> Any:
    if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]:
        every_lane, usual_rounding = ir.IntType(8)(255), _INT(4)
        operands = value, exponent, value, every_lane, usual_rounding
        return _call(builder, "llvm.x86.avx512.mask.scalef.pd.512", _DOUBLES, *operands)
    # Adding 2**52 leaves the whole number in the low bits, which then move to the exponent field.
    clamped = _larger(builder, exponent, _all(_DOUBLES, -_BIAS))
    biased = builder.bitcast(builder.fadd(clamped, _all(_DOUBLES, 2.0**52 + _BIAS)), _LONGS)
    power = builder.bitcast(builder.shl(biased, _all(_LONGS, _MANTISSA_BITS)), _DOUBLES)
    return builder.fmul(value, power)


def _exponent_of(builder: Any, value: Any) -> Any:
    field = builder.lshr(builder.bitcast(value, _LONGS), _all(_LONGS, _MANTISSA_BITS))
    offset = builder.or_(field, builder.bitcast(_all(_DOUBLES, 2.0**52), _LONGS))
    return builder.fsub(builder.bitcast(offset, _DOUBLES), _all(_DOUBLES, 2.0**52 + _BIAS))


splat = _operation(lambda builder, value: value)
first_lane = _operation(lambda builder, value: builder.extract_element(value, _INT(0)), types.f8)
rounded = _operation(lambda builder, value: _call(builder, "llvm.rint.v8f64", _DOUBLES, value))
multiply_add = _operation(
    lambda builder, *abc: _call(builder, "llvm.fmuladd.v8f64", _DOUBLES, *abc)
)
if_greater = _operation(_if_greater)  # (a, b, then, otherwise)
larger = _operation(_larger)  # the second, if the first is NaN
smaller = _operation(lambda builder, a, b: _if_greater(builder, b, a, a, b))
any_greater = _operation(_any_greater, types.boolean)
max_across = _across(_larger)  # in every lane
sum_across = _across(lambda builder, a, b: builder.fadd(a, b))
scale = _operation(_scale)  # value * 2 ** exponent, for a whole exponent from -inf to 1023
exponent_of = _operation(_exponent_of)  # floor(log2) of a positive number


def _address(context: Any, builder: Any, kind: Any, values: Any, vector: Any) -> Any:
    """Where `array.flat[index]` is. Like all indexing in kernels, this checks no bounds."""
    array, index = values[:2]
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(array, [index]), vector.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", ir.Constant(_LONGS, list(range(LANES))), _repeat(builder, count)
    )


def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, _DOUBLES), align=8)

    return _LANES(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values, _DOUBLES), align=8)

    return types.void(array, types.intp, _LANES), emit


def _load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, values, _DOUBLES)
        operands = address, _INT(8), _first(builder, values[2]), _all(_DOUBLES, 0.0)
        return _call(builder, "llvm.masked.load.v8f64.p0", _DOUBLES, *operands)

    return _LANES(array, types.intp, types.intp), emit


def _store_some(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        value, name = values[3], "llvm.masked.store.v8f64.p0"
        if array.dtype == types.uint16:
            value = builder.trunc(builder.fptosi(value, ir.VectorType(_INT, LANES)), _SHORTS)
            name = "llvm.masked.store.v8i16.p0"
        address = _address(context, builder, array, values, value.type)
        _call(builder, name, ir.VoidType(), value, address, _INT(2), _first(builder, values[2]))

    return types.void(array, types.intp, types.intp, _LANES), emit


def _move(_: Any, source: Any, at: Any, target: Any, to: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        origin = _address(context, builder, source, values, _INT)
        goal = _address(context, builder, target, values[2:], _INT)
        cgutils.raw_memmove(builder, goal, origin, values[4], source.dtype.bitwidth // 8)

    return types.void(source, types.intp, target, types.intp, types.intp), emit


def _within_groups(_: Any, lanes: Any, index: Any, group: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source, index, group = values
        result = source
        for lane in map(index.type, range(LANES)):
            chosen = builder.add(builder.and_(lane, builder.neg(group)), index)
            result = builder.insert_element(result, builder.extract_element(source, chosen), lane)
        return result

    return _LANES(_LANES, types.intp, types.intp), emit


def _scratch(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        # The spare part keeps two rows from sharing their low address bits, which stalls loads.
        with builder.goto_entry_block():
            row = builder.alloca(ir.ArrayType(_DOUBLES, MAX_STATES // LANES + 9))
        return builder.bitcast(row, ir.DoubleType().as_pointer())

    return types.CPointer(types.f8)(), emit


scratch = intrinsic(_scratch)  # a row of states on the stack; in registers, if loops unroll
load = intrinsic(_load)
store = intrinsic(_store)
load_some = intrinsic(_load_some)  # the first `count` lanes, then zeros
store_some = intrinsic(_store_some)  # the first `count` lanes, into float64 or uint16
move = intrinsic(_move)  # `count` items of one array's to another's, which may overlap
within_groups = intrinsic(_within_groups)  # each group of lanes takes its `index`th
