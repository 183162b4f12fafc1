"""Implements the operations of `simd` for Numba, as LLVM vector instructions for any CPU.

No operation is reordered, and only `multiply_add` is fused, so a vector and a scalar loop give the
same floats.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

from quantize.kernels import simd
from quantize.kernels.simd import BYTE_LANES, LANES

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INT32, INT64 = ir.IntType(32), ir.IntType(64)
INTS = ir.VectorType(INT32, LANES)


class Vector(types.Type):
    """The Numba type of a vector of `LANES` elements."""

    def __init__(self, element: ir.Type) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@extending.register_model(Vector)
class VectorModel(extending.models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(vector.element, LANES))


VALUES, WORDS, MASK = Vector(ir.FloatType()), Vector(INT32), Vector(ir.IntType(1))


def _define_op(
    function: Any, result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]
) -> None:
    """Compile `function` as `emit(builder, *arguments)`, casting scalars to their parameters."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, actual_types: tuple[Any, ...], _: Any) -> Any:
            pairs = list(zip(actual_types, parameters, strict=False))
            if any(
                Vector in (type(actual), type(kind)) and actual != kind for actual, kind in pairs
            ):
                return None
            resolved = (actual if kind is types.Array else kind for actual, kind in pairs)
            return signature(result, *resolved)

    @extending.lower_builtin(function, *parameters)
    def lower(context: Any, builder: Any, call_signature: Any, arguments: Any) -> Any:
        if parameters[0] is types.Array:
            row, start, *rest = arguments
            address = _get_vector_pointer(context, builder, call_signature.args[0], row, start)
            arguments = [address, *rest]
        emitted = emit(builder, *arguments)
        return context.get_dummy_value() if result == types.none else emitted


def _get_vector_pointer(context: Any, builder: Any, row_type: Any, row: Any, start: Any) -> Any:
    """Return the address of `row[start]` as a vector pointer, and the vector's type."""
    array = context.make_array(row_type)(context, builder, row)
    if context.enable_boundscheck:
        for index in (start, builder.add(start, INT64(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = ir.VectorType(context.get_data_type(row_type.dtype), LANES)
    return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer()), vector


def _emit_load(builder: Any, address: Any) -> Any:
    pointer, vector = address
    values = builder.load(pointer, align=4, typ=vector)
    return values if vector == FLOATS else builder.sitofp(values, FLOATS)


def _emit_shuffle(builder: Any, values: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(values, values, ir.VectorType(INT32, len(order))(order))


def _emit_splat(builder: Any, value: Any, lane_count: int = LANES) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, INT32(0))
    return _emit_shuffle(builder, vector, [0] * lane_count)


def _emit_load_words(builder: Any, address: Any) -> Any:
    return builder.load(address[0], align=4, typ=INTS)


def _emit_store_words(builder: Any, address: Any, words: Any) -> None:
    pointer, vector = address
    builder.store(builder.trunc(words, vector), pointer, align=1)


def _emit_count_equal(builder: Any, address: Any, value: Any) -> Any:
    row = builder.load(address[0], align=1, typ=ir.VectorType(value.type, BYTE_LANES))
    is_equal = builder.icmp_unsigned("==", row, _emit_splat(builder, value, BYTE_LANES))
    return builder.ctpop(builder.bitcast(is_equal, INT64))


def _with_scalar(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return an emitter of the binary operation `emit` whose right operand is a scalar."""
    return lambda builder, words, value: emit(builder, words, _emit_splat(builder, value))


def _emit_unsigned_less(builder: Any, left: Any, right: Any) -> Any:
    return builder.icmp_unsigned("<", left, right)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _make_intrinsic(name: str) -> Callable[..., Any]:
    """Return an emitter that calls the LLVM intrinsic `name` on float vectors."""

    def emit(builder: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, operands)

    return emit


def _make_reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Return an emitter that reduces all lanes by `combine`, at strides of 8, 4, 2 and 1."""

    def emit(builder: Any, values: Any) -> Any:
        for level in reversed(range(LANES.bit_length() - 1)):
            partners = _emit_shuffle(builder, values, [i ^ (1 << level) for i in range(LANES)])
            values = combine(builder, values, partners)
        return builder.extract_element(values, INT32(0))

    return emit


def _make_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _emit_bitmask(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), INT64)


def _emit_store(builder: Any, address: Any, values: Any) -> None:
    builder.store(values, address[0], align=4)


def _emit_lowest_bit(builder: Any, value: Any) -> Any:
    return builder.cttz(value, cgutils.false_bit)


def _emit_highest_bit(builder: Any, value: Any) -> Any:
    return builder.sub(INT64(63), builder.ctlz(value, cgutils.false_bit))


PAIR = (VALUES, VALUES)
ELEMENT = (types.Array, types.int64)  # a row and an index into it
_define_op(operator.add, VALUES, PAIR, ir.IRBuilder.fadd)
_define_op(operator.sub, VALUES, PAIR, ir.IRBuilder.fsub)
_define_op(operator.mul, VALUES, PAIR, ir.IRBuilder.fmul)
_define_op(operator.truediv, VALUES, PAIR, ir.IRBuilder.fdiv)
_define_op(operator.lt, MASK, PAIR, _make_comparison("<"))
_define_op(operator.le, MASK, PAIR, _make_comparison("<="))
_define_op(operator.ne, MASK, PAIR, _make_comparison("!="))
_define_op(simd.splat, VALUES, (types.float32,), _emit_splat)
_define_op(simd.load, VALUES, ELEMENT, _emit_load)
_define_op(simd.store, types.none, (*ELEMENT, VALUES), _emit_store)
_define_op(simd.where, VALUES, (MASK, *PAIR), ir.IRBuilder.select)
_define_op(simd.minimum, VALUES, PAIR, _emit_minimum)
_define_op(simd.absolute, VALUES, (VALUES,), _make_intrinsic("fabs"))
_define_op(simd.multiply_add, VALUES, (VALUES, *PAIR), _make_intrinsic("fmuladd"))
_define_op(simd.reduce_min, types.float32, (VALUES,), _make_reduction(_emit_minimum))
_define_op(simd.reduce_sum, types.float32, (VALUES,), _make_reduction(ir.IRBuilder.fadd))
_define_op(simd.extract_lane, types.float32, (VALUES, types.int64), ir.IRBuilder.extract_element)
_define_op(simd.to_bitmask, types.int64, (MASK,), _emit_bitmask)
_define_op(simd.find_lowest_bit, types.int64, (types.int64,), _emit_lowest_bit)
_define_op(simd.find_highest_bit, types.int64, (types.int64,), _emit_highest_bit)
_define_op(operator.or_, WORDS, (WORDS, WORDS), ir.IRBuilder.or_)
_define_op(operator.and_, WORDS, (WORDS, types.uint32), _with_scalar(ir.IRBuilder.and_))
_define_op(operator.lshift, WORDS, (WORDS, types.uint32), _with_scalar(ir.IRBuilder.shl))
_define_op(operator.rshift, WORDS, (WORDS, types.uint32), _with_scalar(ir.IRBuilder.lshr))
_define_op(operator.lt, MASK, (WORDS, types.uint32), _with_scalar(_emit_unsigned_less))
_define_op(simd.splat_word, WORDS, (types.uint32,), _emit_splat)
_define_op(simd.load_words, WORDS, ELEMENT, _emit_load_words)
_define_op(simd.store_words, types.none, (*ELEMENT, WORDS), _emit_store_words)
_define_op(simd.count_equal, types.int64, (*ELEMENT, types.uint8), _emit_count_equal)
_define_op(simd.where_words, WORDS, (MASK, WORDS, WORDS), ir.IRBuilder.select)
_define_op(simd.to_floats, VALUES, (WORDS,), partial(ir.IRBuilder.sitofp, typ=FLOATS))
_define_op(simd.to_words, WORDS, (VALUES,), partial(ir.IRBuilder.fptosi, typ=INTS))
