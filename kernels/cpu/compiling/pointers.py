"""Numba types for pointers to numbers and to records, and the annotations that stand for them.

A pointer costs nothing to pass and stays in a register. Given to a kernel, an ndarray or a record
becomes a pointer to its memory, and None a null one. Nothing checks an index.
"""

import ctypes
import operator
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.simd import INDEX
from numbann.kernels.records import DATA_OFFSET, PointerTo, Record, c_type

# For the fields of named tuples, which a pass sees as numbers and a routine as `simd.Value`s.
Integer = Annotated[Any, int]
Double = Annotated[Any, float]


class NumberPointer(types.CPointer):  # type: ignore[misc]
    """Has `pointer[index]`, `pointer + count` and `if pointer`."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


class RecordPointer(types.Type):  # type: ignore[misc]
    """Has `record.field`, `records[index]` and `if record`. `real` is the model's number type."""

    def __init__(self, kind: type[Record], real: Any) -> None:
        self.kind, self.real = kind, real
        super().__init__(f"{kind.__module__}.{kind.__name__}({real})")

    def field_type(self, name: str) -> Any:
        return numba_type(self.kind.hints[name], self.real) if name in self.kind.hints else None

    def holds_object(self, name: str) -> bool:
        return c_type(self.kind.hints[name]) is ctypes.py_object and not self.kind.is_scratch


register_model(NumberPointer)(models.PointerModel)
register_model(RecordPointer)(models.OpaqueModel)


def numba_type(hint: Any, real: Any) -> Any:
    """What an annotation means in code that is compiled for this number type."""
    if get_origin(hint) is Annotated:
        return numba_type(hint.__metadata__[0], real)
    if get_origin(hint) is tuple:
        return types.Tuple([numba_type(each, real) for each in get_args(hint)])
    if isinstance(hint, PointerTo):
        if hint.item is None:
            return NumberPointer(real)
        if issubclass(hint.item, Record):
            return RecordPointer(hint.item, real)
        return NumberPointer(from_dtype(hint.item))
    if issubclass(hint, Record):
        return RecordPointer(hint, real)
    if issubclass(hint, tuple):
        fields = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([numba_type(each, real) for each in fields], hint)
    return {
        type(None): types.void,
        bool: types.int64,
        int: types.int64,
        float: types.float64,
        str: types.int64,  # the name of a routine's variant, for which callers give its address
        simd.Value: types.int64,
        simd.Pointer: NumberPointer(real),
    }[hint]


# From Python


def memory_of(context: Any, code: Any, target: Any, kind: Any) -> Any:
    """The address of an ndarray's or a record's memory. None, or no object, gives a null one."""
    pointer, none = context.get_value_type(kind), context.get_python_api(code).borrow_none()
    result = cgutils.alloca_once_value(code, pointer(None))
    exists = code.and_(cgutils.is_not_null(code, target), code.icmp_unsigned("!=", target, none))
    with code.if_then(exists, likely=True):
        data = code.gep(target, [INDEX(DATA_OFFSET)])
        code.store(code.load(code.bitcast(data, pointer.as_pointer())), result)
    return code.load(result)


@unbox(NumberPointer)
@unbox(RecordPointer)
def unbox_pointer(kind: Any, target: Any, c: Any) -> Any:
    return NativeValue(memory_of(c.context, c.builder, target, kind))


# Operators


@type_callable(operator.add)
def type_add(_: Any) -> Any:
    return lambda at, count: at if isinstance(at, NumberPointer) else None


@lower_builtin(operator.add, NumberPointer, types.Integer)
def add(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    count = context.cast(code, arguments[1], signature.args[1], types.int64)
    return code.gep(arguments[0], [count])


@type_callable(operator.getitem)
def type_getitem(_: Any) -> Any:
    return lambda first, index: first if isinstance(first, RecordPointer) else None


@lower_builtin(operator.getitem, RecordPointer, types.Integer)
def getitem(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(code, arguments[1], signature.args[1], types.int64)
    return code.gep(arguments[0], [code.mul(index, INDEX(signature.args[0].kind.size))])


@type_callable(bool)
def type_bool(_: Any) -> Any:
    return lambda at: types.boolean if isinstance(at, NumberPointer | RecordPointer) else None


@lower_builtin(bool, NumberPointer)
@lower_builtin(bool, RecordPointer)
def is_not_null(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.is_not_null(code, arguments[0])


@lower_cast(types.none, NumberPointer)
@lower_cast(types.none, RecordPointer)
def null(context: Any, code: Any, given: Any, wanted: Any, value: Any) -> Any:
    return context.get_constant_null(wanted)


@lower_cast(types.Array, NumberPointer)
def array_data(context: Any, code: Any, given: Any, wanted: Any, array: Any) -> Any:
    if wanted.dtype not in (given.dtype, types.uint8):
        raise TypeError(f"expected a {wanted}, not an {given}")
    data = context.make_array(given)(context, code, array).data
    return code.bitcast(data, context.get_value_type(wanted))


@lower_cast(RecordPointer, RecordPointer)
def as_base_class(context: Any, code: Any, given: Any, wanted: Any, record: Any) -> Any:
    if not issubclass(given.kind, wanted.kind):
        raise TypeError(f"expected a {wanted}, not a {given}")
    return record


# Fields


def field_address(context: Any, code: Any, kind: RecordPointer, record: Any, name: str) -> Any:
    address = code.gep(record, [INDEX(getattr(kind.kind, name).offset)])
    return code.bitcast(address, context.get_value_type(kind.field_type(name)).as_pointer())


@infer_getattr
class FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = RecordPointer

    def generic_resolve(self, kind: RecordPointer, name: str) -> Any:
        return kind.field_type(name)


@lower_getattr_generic(RecordPointer)
def get_field(context: Any, code: Any, kind: RecordPointer, record: Any, name: str) -> Any:
    value = code.load(field_address(context, code, kind, record, name))
    if not kind.holds_object(name):
        return value
    return memory_of(context, code, code.bitcast(value, cgutils.voidptr_t), kind.field_type(name))


@lower_setattr_generic(RecordPointer)
def set_field(context: Any, code: Any, signature: Any, arguments: Any, name: str) -> None:
    (kind, given), (record, value) = signature.args, arguments
    if kind.holds_object(name):
        raise TypeError(f"only Python can set the pointer {kind.kind.__name__}.{name}")
    value = context.cast(code, value, given, kind.field_type(name))
    code.store(value, field_address(context, code, kind, record, name))


@intrinsic(prefer_literal=True)
def field(_: Any, record: Any, name: Any) -> Any:
    """`field(record, "name")` is a pointer to that field, for an atomic operation."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        return field_address(context, code, record, arguments[0], name.literal_value)

    return NumberPointer(record.field_type(name.literal_value))(record, name), emit
