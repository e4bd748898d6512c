"""Raw pointers as a Numba type. Passed to a kernel, an ndarray becomes one, and None a null one.

They cost nothing to pass and stay in registers. A read-only array has the same type as any other.
"""

import operator
from typing import Annotated, Any, get_type_hints

from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

from numbann.kernels.cpu.simd import BYTE, INDEX


class PointerType(types.CPointer):  # type: ignore[misc]
    """Adds `pointer + count` and `if pointer` to indexing."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


register_model(PointerType)(models.PointerModel)

# Field types for the named tuples that kernels take. "real" stands for the kernel's dtype.
Integer = Annotated[Any, types.int64]  # as `int`, where a routine sees it as a `simd.Value`
Reals = Annotated[Any, "real"]
Doubles = Annotated[Any, PointerType(types.float64)]
Integers = Annotated[Any, PointerType(types.int64)]
Indices = Annotated[Any, PointerType(types.int32)]
Bytes = Annotated[Any, PointerType(types.uint8)]


def array_of(dtype: Any, dimensions: int = 1) -> Any:
    """For annotating a field that stays an array."""
    return types.Array(from_dtype(dtype), dimensions, "C")


def numba_type(annotation: Any, real: Any) -> Any:
    """The Numba type of a field, or of a named tuple of fields."""
    if annotation is int:
        return types.int64
    if hasattr(annotation, "_fields"):
        fields = get_type_hints(annotation, include_extras=True).values()
        return types.BaseTuple.from_types([numba_type(each, real) for each in fields], annotation)
    (kind,) = annotation.__metadata__
    return PointerType(real) if kind == "real" else kind


def _unbox(kind: Any, array: Any, c: Any) -> Any:
    code, pointer = c.builder, c.context.get_value_type(kind)
    result = cgutils.alloca_once_value(code, pointer(None))
    with code.if_then(code.icmp_unsigned("!=", array, c.pyapi.borrow_none())):
        # NumPy's ABI puts the address of the data right after the object's header.
        field = code.gep(code.bitcast(array, BYTE.as_pointer()), [INDEX(object.__basicsize__)])
        code.store(code.load(code.bitcast(field, pointer.as_pointer())), result)
    return NativeValue(code.load(result))


def _type_add(_: Any) -> Any:
    return lambda at, count: at if isinstance(at, PointerType) else None


def _add(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    count = context.cast(code, arguments[1], signature.args[1], types.int64)
    return code.gep(arguments[0], [count])


def _type_bool(_: Any) -> Any:
    return lambda at: types.boolean if isinstance(at, PointerType) else None


def _bool(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.is_not_null(code, arguments[0])


def _null_like(_: Any, at: Any) -> Any:
    return at(at), lambda context, *_: context.get_constant_null(at)


unbox(PointerType)(_unbox)
type_callable(operator.add)(_type_add)
lower_builtin(operator.add, PointerType, types.Integer)(_add)
type_callable(bool)(_type_bool)
lower_builtin(bool, PointerType)(_bool)
null_like = intrinsic(_null_like)
