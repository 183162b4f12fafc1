"""A kernel's types, read from its annotations, and the convention for calling its machine code.

The entry point is a C function. It takes `Signature.parameters` and then the kernel's arguments:
numbers as C numbers, and arrays and tuples as Python objects. If an object is not exactly of its
parameter's class and dtype, or has the wrong layout, it only returns `INVALID_ARGUMENT`.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

ENTRY_NAME = "kernel_entry"
INVALID_ARGUMENT = -(2**63)  # exact both as an int64 and as a float; no kernel may return it


class ArrayType(NamedTuple):
    """The type of an array parameter."""

    cls: type  # compiled code reads the first two fields by position
    dtype: np.dtype[Any]
    ndim: int
    read_only: bool


class TupleType(NamedTuple):
    """The type of a NamedTuple parameter."""

    cls: type  # compiled code reads both fields by position
    fields: tuple[Parameter, ...]


type Parameter = type[int] | type[float] | ArrayType | TupleType


class Signature(NamedTuple):
    """A kernel's parameter and result types."""

    parameters: tuple[Parameter, ...]
    result: type[int] | type[float] | None

    def bind_entry(self, address: int) -> Callable[..., Any]:
        """Return a callable for the entry point at `address`, which releases the GIL.

        A kernel without a result returns 0.
        """
        scalar_types: dict[object, Any] = {int: ctypes.c_int64, float: ctypes.c_double}
        parameters = [scalar_types.get(kind, ctypes.py_object) for kind in self.parameters]
        result = scalar_types[self.result or int]
        prototype = ctypes.CFUNCTYPE(result, ctypes.py_object, *parameters)
        return partial(prototype(address), self.parameters)


def parse_signature(function: Callable[..., Any]) -> Signature:
    """Return the signature that the annotations of `function` declare."""
    *parameters, result = function.__annotations__.values()
    return Signature(tuple(map(_parse_annotation, parameters)), result)


def coerce_argument(kind: Parameter, value: Any) -> Any:
    """Return a view of `value` that the entry point accepts as `kind`, or raise `TypeError`.

    This admits subclasses of `ndarray`, and dtypes that equal the expected one but are another
    object, as they are after unpickling.
    """
    if isinstance(kind, type):
        return value
    if not isinstance(value, kind.cls):
        raise TypeError(f"expected {kind.cls.__name__}, not {type(value).__name__}")
    if isinstance(kind, TupleType):
        return kind.cls(*map(coerce_argument, kind.fields, value, strict=True))  # type: ignore[call-overload]
    array = np.asarray(value)
    if (array.dtype, array.ndim) != (kind.dtype, kind.ndim):
        raise TypeError(f"expected {kind.ndim}-D {kind.dtype}, not {array.ndim}-D {array.dtype}")
    if not array.flags.c_contiguous:
        raise TypeError("expected a C-contiguous array")
    if not (kind.read_only or array.flags.writeable):
        raise TypeError("expected a writable array")
    return array.view(kind.dtype)


def _parse_annotation(annotation: Any) -> Parameter:
    if annotation in (int, float):
        return annotation
    if isinstance(annotation, type):
        fields = map(_parse_annotation, annotation.__annotations__.values())
        return TupleType(annotation, tuple(fields))
    dtype, ndim, *read_only = annotation.__metadata__
    return ArrayType(np.ndarray, dtype, ndim, bool(read_only))
