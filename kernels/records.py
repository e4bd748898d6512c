"""Records: C structures with named, typed fields, which Python and compiled code both use."""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
    get_type_hints,
)

import numpy as np

NUMBERS = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}
# An ndarray and a ctypes object both have the address of their memory right after their header.
DATA_OFFSET = object.__basicsize__


def address_of(array: np.ndarray[Any, Any]) -> int:
    """As `array.ctypes.data`, which takes several times as long."""
    return ctypes.c_size_t.from_address(id(array) + DATA_OFFSET).value


class PointerTo(NamedTuple):
    """Marks a pointer. Python gives an array for it, or None for a null pointer."""

    item: Any  # a NumPy scalar type, a class of record, or None for the model's dtype


Reals = Annotated[Any, PointerTo(None)]
Doubles = Annotated[Any, PointerTo(np.float64)]
Integers = Annotated[Any, PointerTo(np.int64)]
Indices = Annotated[Any, PointerTo(np.int32)]
Bytes = Annotated[Any, PointerTo(np.uint8)]


class Record(ctypes.Structure):
    """Declare a subclass as a dataclass is declared, under `@record`.

    A field is an int, a bool, a float, a named tuple of floats, a pointer such as `Reals`, or a
    pointer to another record.
    To Python a pointer field is the array or the record, which it keeps alive.
    """

    hints: ClassVar[dict[str, Any]] = {}
    defaults: ClassVar[dict[str, Any]] = {}  # those that are not zero
    size: ClassVar[int] = 0  # in bytes; a class sets it to be padded
    is_scratch: ClassVar[bool] = False  # only compiled code uses it, so its pointers are addresses
    blank: ClassVar[Callable[[], Self]]  # the defaults, several times as quickly as the constructor


def points_to_record(hint: Any) -> bool:
    (mark,) = getattr(hint, "__metadata__", [hint])
    item = mark.item if isinstance(mark, PointerTo) else mark
    return isinstance(item, type) and issubclass(item, Record)


def c_type(hint: Any) -> Any:
    """An array is stored as its Python object, which is far quicker than finding its address."""
    (mark,) = getattr(hint, "__metadata__", [hint])
    if mark is not hint and not isinstance(mark, PointerTo):  # a named tuple of floats
        return ctypes.c_double * len(mark._fields)
    return NUMBERS.get(hint) or (ctypes.c_void_p if points_to_record(hint) else ctypes.py_object)


class RecordField:
    """Stores a record's address. With no `__get__`, Python reads the record from `__dict__`."""

    def __init__(self, name: str, address: Any) -> None:
        self.name, self.offset, self.store = name, address.offset, address.__set__

    def __set__(self, owner: Record, target: Record | None) -> None:
        self.store(owner, 0 if target is None else ctypes.addressof(target))
        owner.__dict__[self.name] = target


Kind = TypeVar("Kind", bound=Record)


@dataclass_transform(kw_only_default=True)
def record(kind: type[Kind]) -> type[Kind]:
    """Lay out the annotated fields in their order, after those of the base class."""
    hints = get_type_hints(kind, include_extras=True)
    own = {name: hints[name] for name in inspect.get_annotations(kind)}
    kind.hints = kind.hints | own
    kind.defaults = kind.defaults | {name: vars(kind)[name] for name in own if vars(kind).get(name)}
    fields: list[Any] = [(name, c_type(hint)) for name, hint in own.items()]
    if (
        padding := kind.size - sum(ctypes.sizeof(c_type(each)) for each in kind.hints.values())
    ) > 0:
        fields.append(("padding", ctypes.c_char * padding))
    kind._fields_ = fields
    kind.size = ctypes.sizeof(kind)
    for name in (name for name, hint in own.items() if points_to_record(hint)):
        setattr(kind, name, RecordField(name, getattr(kind, name)))

    template, names = kind.from_buffer_copy(bytes(kind.size)), set(kind.hints)
    Record.__init__(template, **kind.defaults)
    kind.blank = staticmethod(partial(kind.from_buffer_copy, bytes(template)))

    def from_defaults(_: type[Kind], **given: Any) -> Kind:
        if not names.issuperset(given):  # ctypes would take them as plain attributes
            raise TypeError(f"{kind.__name__} has no field {given.keys() - names}")
        return kind.blank()

    kind.__new__ = from_defaults  # type: ignore[assignment, method-assign]
    return kind


def contiguous(records: Sequence[Record]) -> Any:
    """Copies of records of one class side by side, which compiled code can index."""
    if not records:
        return None
    array = (type(records[0]) * len(records))(*records)
    vars(array)["originals"] = records  # which keep alive what the copies point to
    return array
