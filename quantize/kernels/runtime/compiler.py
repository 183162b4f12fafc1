"""Compiles a kernel and its entry point with Numba. Imported only on a cache miss.

The entry point checks and unpacks a call's arguments by reading CPython's and NumPy's structs, as
their C macros do. That takes nanoseconds, whereas reading each array's dtype, flags and address in
Python would take longer than a small kernel runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from quantize.kernels.runtime.ir_compiler import IrCompiler
from quantize.kernels.runtime.loader import create_target_machine
from quantize.kernels.runtime.lowering import INT32, INT64  # importing it also extends Numba
from quantize.kernels.runtime.signature import (
    ENTRY_NAME,
    INVALID_ARGUMENT,
    ArrayType,
    Parameter,
    Signature,
    TupleType,
    parse_signature,
)

type Function = Callable[..., Any]

# Without Numba's runtime there is no reference counting, and allocation does not compile.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
IR_OPTIONS: dict[str, Any] = {
    "pipeline_class": IrCompiler,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
RUNTIME_PREFIXES = ("numba", "NRT_", "Py", "_Py")  # of functions that cached code must not call

SCALAR_TYPES: dict[object, Any] = {int: types.int64, float: types.float64}
EXCEPTION_SYMBOL = "numba_exception"  # undefined: a call remains only if the kernel can raise

# Byte offsets in PyObject, PyTupleObject and PyArrayObject, whose layout is part of NumPy's ABI.
WORD_BYTES = 8
OBJECT_CLASS = object.__basicsize__ - WORD_BYTES
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = (
    object.__basicsize__ + WORD_BYTES * field for field in (0, 1, 2, 5, 6)
)
C_CONTIGUOUS, WRITABLE = 0x1, 0x400  # NumPy's array flags


def compile_object(function: Function, pending_helpers: list[Function]) -> bytes:
    """Return `function` and its entry point as an object file that runs without Numba."""
    compiled = compile_jit(function, pending_helpers, **IR_OPTIONS)
    (body,) = compiled.overloads.values()
    module, machine = llvm.parse_assembly(body.library.get_llvm_str()), create_target_machine()
    entry_module = _build_entry_module(body, parse_signature(function))
    module.link_in(llvm.parse_assembly(str(entry_module)))
    _optimize_module(module, machine)
    for symbol in module.functions:
        if symbol.is_declaration and symbol.name.startswith(RUNTIME_PREFIXES):
            raise TypeError(f"{function.__name__} may raise, or needs Numba for {symbol.name}")
    return machine.emit_object(module)


def compile_jit(function: Function, pending_helpers: list[Function], **options: Any) -> Any:
    """Return `function` as an ordinary Numba function, which can raise.

    Registers and removes each of `pending_helpers`, so that none is registered twice.
    """
    while pending_helpers:
        extending.register_jitable(forceinline=True, **OPTIONS, **IR_OPTIONS)(pending_helpers.pop())
    parameters = tuple(map(_to_numba_type, parse_signature(function).parameters))
    with _enable_jit():
        return numba.njit(parameters, nogil=True, **OPTIONS, **options)(function)


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Override `NUMBA_DISABLE_JIT` for one compilation, and restore it for the caller's own code.

    Kernels cannot be interpreted: they rely on Numba's integer promotion.
    """
    config: Any = numba.config
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = was_disabled


def _optimize_module(module: Any, machine: Any) -> None:
    """Run LLVM's optimizations on `module`, with the level and the vectorizers that Numba uses.

    Once every function but the entry point is private, LLVM can prove that none of them fails. It
    then removes the code that would report an exception, and with it the calls into Numba.
    """
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY_NAME:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


def _build_entry_module(body: Any, signature: Signature) -> Any:
    """Return an LLVM module whose entry point calls `body`, a Numba compilation result.

    The entry point's first parameter points to `signature.parameters`. It is generated directly,
    because compiling it with Numba would optimize the whole body a second time.
    """
    context, result = body.target_context, SCALAR_TYPES[signature.result or int]
    parameters = [SCALAR_TYPES.get(kind, types.voidptr) for kind in signature.parameters]
    parameters.insert(0, types.voidptr)
    module = context.create_module(ENTRY_NAME)
    kind = ir.FunctionType(context.get_value_type(result), map(context.get_value_type, parameters))
    entry = ir.Function(module, kind, ENTRY_NAME)
    builder, (expected, *arguments) = ir.IRBuilder(entry.append_basic_block()), entry.args

    unpacker = _ArgumentUnpacker(context, builder, context.get_constant(result, INVALID_ARGUMENT))
    values = [
        unpacker.unpack(parameter, unpacker.read_item(expected, index), arguments[index])
        for index, parameter in enumerate(signature.parameters)
    ]
    callee, return_type = context.declare_function(module, body.fndesc), body.signature.return_type
    status, value = context.call_conv.call_function(
        builder, callee, return_type, body.signature.args, values
    )
    with builder.if_then(status.is_error):
        builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), EXCEPTION_SYMBOL), [])
    builder.ret(context.cast(builder, value, return_type, result) if signature.result else INT64(0))
    return module


def _to_numba_type(kind: Parameter) -> Any:
    """Return the Numba type of the kernel parameter `kind`."""
    if isinstance(kind, TupleType):
        return types.BaseTuple.from_types([*map(_to_numba_type, kind.fields)], kind.cls)
    if isinstance(kind, ArrayType):
        return types.Array(numba.from_dtype(kind.dtype), kind.ndim, "C", readonly=kind.read_only)
    return SCALAR_TYPES[kind]


class _ArgumentUnpacker:
    """Emits the instructions that check an argument and turn it into the value a kernel takes."""

    def __init__(self, context: Any, builder: Any, error_value: Any) -> None:
        self._context, self._builder, self._error_value = context, builder, error_value

    def unpack(self, kind: Parameter, expected: Any, value: Any) -> Any:
        """Emit code that checks `value` against `kind`, and return the unpacked value.

        `expected` points to `kind` in the calling process, where addresses differ from those at
        compile time.
        """
        if isinstance(kind, type):
            return value
        self._require_equal(self._read(value, OBJECT_CLASS), self.read_item(expected, 0))
        if isinstance(kind, ArrayType):
            return self._unpack_array(kind, self.read_item(expected, 1), value)
        fields = self.read_item(expected, 1)
        items = [
            self.unpack(field, self.read_item(fields, index), self.read_item(value, index))
            for index, field in enumerate(kind.fields)
        ]
        return self._context.make_tuple(self._builder, _to_numba_type(kind), items)

    def read_item(self, tuple_object: Any, index: int) -> Any:
        """Emit a load of the item at `index` of a Python tuple."""
        return self._read(tuple_object, TUPLE_ITEMS + WORD_BYTES * index)

    def _unpack_array(self, kind: ArrayType, dtype: Any, value: Any) -> Any:
        builder = self._builder
        flags = INT32(C_CONTIGUOUS if kind.read_only else C_CONTIGUOUS | WRITABLE)
        self._require_equal(self._read(value, ARRAY_DTYPE), dtype)
        self._require_equal(self._read(value, ARRAY_NDIM, INT32), INT32(kind.ndim))
        self._require_equal(builder.and_(self._read(value, ARRAY_FLAGS, INT32), flags), flags)

        lengths = self._read(value, ARRAY_SHAPE)
        shape = [self._read(lengths, WORD_BYTES * axis, INT64) for axis in range(kind.ndim)]
        strides = [INT64(kind.dtype.itemsize)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = self._context.make_array(_to_numba_type(kind))(self._context, builder)
        data = self._read(value, ARRAY_DATA, array.data.type)
        populate_array(array, data, shape, strides, strides[-1], None)
        return array._getvalue()

    def _read(self, base: Any, offset: int, kind: Any = cgutils.voidptr_t) -> Any:
        address = cgutils.pointer_add(self._builder, base, offset, kind.as_pointer())
        return self._builder.load(address, typ=kind)

    def _require_equal(self, actual: Any, expected: Any) -> None:
        differs = self._builder.icmp_unsigned("!=", actual, expected)
        with self._builder.if_then(differs, likely=False):
            self._builder.ret(self._error_value)
