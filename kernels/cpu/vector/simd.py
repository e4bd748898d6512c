"""The SIMD layer: Python operators and control flow that emit LLVM vector code.

A routine (see `compiling.routines`) runs once, at compile time, on `Value`s. Python's own loops and
`if`s therefore unroll and specialise, while `loop`, `when` and `cases` happen at run time. Scalars
and Python numbers spread over the lanes of any vector that they meet. A vector may be several
registers wide, and LLVM splits it.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numbann.kernels.cpu.vector import target

FLAG, BYTE, WORD, INDEX = (ir.IntType(bits) for bits in (1, 8, 32, 64))
SINGLE, DOUBLE, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()

Operator = Callable[["Value", Any], "Value"]

_builders: list[Any] = []  # Numba compiles under one lock


def builder() -> Any:
    return _builders[-1]


@contextmanager
def emitting(into: Any) -> Iterator[None]:
    _builders.append(into)
    try:
        yield
    finally:
        _builders.pop()


def bytes_of(kind: Any) -> int:
    return 4 if kind == SINGLE else 8 if kind == DOUBLE else int(kind.width) // 8


def vector_of(kind: Any, lanes: int) -> Any:
    """Zero lanes stands for a scalar."""
    return ir.VectorType(kind, lanes) if lanes else kind


def call(name: str, result: Any, *arguments: "Value") -> "Value":
    """Call an LLVM intrinsic or a C function."""
    raw = [argument.raw for argument in arguments]
    signature = ir.FunctionType(result, [value.type for value in raw])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return Value(builder().call(function, raw))


def call_at(address: "Value", *arguments: "Value") -> None:
    """Call the routine at an address. It returns nothing, for which Numba has a pointer."""
    raw = [argument.raw for argument in arguments]
    signature = ir.FunctionType(BYTE.as_pointer(), [value.type for value in raw])
    builder().call(builder().inttoptr(address.raw, signature.as_pointer()), raw)


def suffix(kind: Any) -> str:
    """How an intrinsic's name spells a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return str(kind.intrinsic_name)


def constant(number: float | Iterable[float], kind: Any, lanes: int = 0) -> "Value":
    if isinstance(number, Iterable):
        items = [ir.Constant(kind, item) for item in number]
        return Value(ir.Constant(ir.VectorType(kind, len(items)), items))
    return constant([number] * lanes, kind) if lanes else Value(ir.Constant(kind, number))


def alike(*values: Any) -> list["Value"]:
    """The values with one type and one number of lanes."""
    model = max((v for v in values if isinstance(v, Value)), key=lambda value: value.lanes)
    return [
        v.spread(model.lanes) if isinstance(v, Value) else constant(v, model.kind, model.lanes)
        for v in values
    ]


def _operator(real: str, index: str, word: str = "", swap: bool = False) -> Operator:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = (value.raw for value in alike(*((other, self) if swap else (self, other))))
        if self.is_real:  # contraction only: the other fast-math flags assume there is no NaN
            return Value(getattr(builder(), real)(a, b, flags=["contract"]))
        return Value(getattr(builder(), word if word and self.kind == WORD else index)(a, b))

    return apply


def _comparison(symbol: str) -> Operator:
    def apply(self: "Value", other: Any) -> "Value":
        name = "icmp_signed" if self.kind == INDEX else "icmp_unsigned"
        if self.is_real:
            name = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        return Value(getattr(builder(), name)(symbol, *(v.raw for v in alike(self, other))))

    return apply


class Value:
    """A scalar or a vector of reals, signed 64-bit indices, unsigned 32-bit words or flags."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.kind = raw.type.element if self.lanes else raw.type
        self.is_real = self.kind in (SINGLE, DOUBLE)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__ = _operator("fdiv", "")
    __and__, __or__, __xor__ = _operator("", "and_"), _operator("", "or_"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a Value is only known at run time: use `where` or `when`")

    def __neg__(self) -> "Value":
        return Value(builder().fneg(self.raw))

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.through("fabs")

    def through(self, intrinsic: str) -> "Value":
        return call(f"llvm.{intrinsic}.{suffix(self.raw.type)}", self.raw.type, self)

    def fenced(self) -> "Value":
        """The same value, from an origin that LLVM may not look into.

        It would turn the store of a selection back to its origin into a masked store, which takes
        ten times as long on some processors.
        """
        return self.through("arithmetic.fence")

    def spread(self, lanes: int) -> "Value":
        """A scalar in every lane. A vector stays as it is."""
        if self.lanes or not lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.kind, 1), None)
        return Value(builder().insert_element(empty, self.raw, WORD(0))).shuffle([0] * lanes)

    def shuffle(self, picks: Iterable[int], other: "Value | None" = None) -> "Value":
        """Lanes picked from this vector followed by `other`."""
        second = self if other is None else other
        return Value(builder().shuffle_vector(self.raw, second.raw, constant(picks, WORD).raw))

    def to(self, kind: Any) -> "Value":
        """Convert. A word that becomes a real must be below 2**31."""
        if kind == self.kind:
            return self
        grows = bytes_of(kind) > bytes_of(self.kind)
        if kind in (SINGLE, DOUBLE):
            name = "sitofp" if not self.is_real else "fpext" if grows else "fptrunc"
        else:
            name = "zext" if grows else "trunc"
        return Value(getattr(builder(), name)(self.raw, vector_of(kind, self.lanes)))

    def view(self, kind: Any) -> "Value":
        """The same bits as another type of the same size."""
        return Value(builder().bitcast(self.raw, vector_of(kind, self.lanes)))

    def narrowed(self, lanes: int, combine: Operator = operator.add) -> "Value":
        """Combine the halves, and the halves of that, down to this many lanes."""
        if self.lanes <= lanes:
            return self
        half = self.lanes // 2
        low, high = self.shuffle(range(half)), self.shuffle(range(half, 2 * half))
        return combine(low, high).narrowed(lanes, combine)

    def sum(self) -> "Value":
        return Value(builder().extract_element(self.narrowed(1).raw, WORD(0)))

    def any(self) -> "Value":
        """Whether a vector of flags has one that is set."""
        return Value(builder().bitcast(self.raw, ir.IntType(self.lanes))) != 0


def index(number: Value | int) -> Value:
    return number if isinstance(number, Value) else constant(number, INDEX)


def select(condition: Value, yes: Any, no: Any) -> Value:
    yes, no = (value.spread(condition.lanes) for value in alike(yes, no))
    return Value(builder().select(condition.raw, yes.raw, no.raw))


def minimum(a: Any, b: Any) -> Value:
    """NaN in `b` passes through, here and in `maximum`."""
    return select(a < b, a, b)


def maximum(a: Any, b: Any) -> Value:
    return select(a > b, a, b)


def join(parts: Sequence[Value]) -> Value:
    """One vector from a power of two of them."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def pairwise_sum(values: Sequence[Value]) -> Value:
    half = len(values) // 2
    return pairwise_sum(values[:half]) + pairwise_sum(values[half:]) if half else values[0]


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask of the lanes below `count`, which may be out of their range."""
    return constant(range(lanes), WORD) < minimum(maximum(count, 0), lanes).to(WORD)


class Pointer:
    """The address of an element. It may be null, and need not be aligned."""

    def __init__(self, raw: Any, kind: Any) -> None:
        self.raw, self.kind = raw, kind
        self.lanes = target.REGISTER_BYTES // bytes_of(kind)  # in one register

    def __add__(self, count: Value | int) -> "Pointer":
        return Pointer(builder().gep(self.raw, [index(count).raw]), self.kind)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load(0)

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        (self + offset).store(value)

    @property
    def exists(self) -> Value:
        return Value(cgutils.is_not_null(builder(), self.raw))

    def view(self, kind: Any) -> "Pointer":
        return Pointer(self._to(kind).raw, kind)

    def _to(self, kind: Any) -> Value:
        return Value(builder().bitcast(self.raw, kind.as_pointer()))

    def load(self, lanes: int, mask: Value | None = None) -> Value:
        """Lanes outside the mask are not read, and come as 0."""
        kind = vector_of(self.kind, lanes)
        if mask is None:
            return Value(builder().load(self._to(kind).raw, align=1))
        arguments = self._to(kind), constant(1, WORD), mask, constant(0, self.kind, lanes)
        return call(f"llvm.masked.load.{suffix(kind)}.p0", kind, *arguments)

    def store(self, value: Value, mask: Value | None = None) -> None:
        kind = value.raw.type
        if mask is None:
            builder().store(value.raw, self._to(kind).raw, align=1)
        else:
            arguments = value, self._to(kind), constant(1, WORD), mask
            call(f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), *arguments)

    def prefetch(self) -> None:
        read, keep, data = (constant(number, WORD) for number in (0, 2, 1))
        call("llvm.prefetch.p0", ir.VoidType(), self._to(BYTE), read, keep, data)


def stack(size: Value, alignment: int) -> Value:
    """The address of this many more bytes of the stack, which last until the function returns."""
    memory = builder().alloca(BYTE, size.raw)
    memory.align = alignment
    return Value(memory)


class Variable:
    """A value that a `loop` or a branch may change. It lives in registers."""

    def __init__(self, first: Value) -> None:
        self._slot = cgutils.alloca_once_value(builder(), first.raw)

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        builder().store(new.raw, self._slot)


def loop(start: Value | int, stop: Value | int, stride: Value | int = 1) -> Iterator[Value]:
    """A run-time `range` with a positive stride, which LLVM leaves as written."""
    code, counter, stop = builder(), Variable(index(start)), index(stop)
    body, after = code.append_basic_block("loop"), code.append_basic_block("after")
    code.cbranch((counter.value < stop).raw, body, after)
    code.position_at_end(body)
    yield counter.value
    counter.value += stride
    back = code.cbranch((counter.value < stop).raw, body, after)
    module = code.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", WORD(1)]),
    ]
    node = ir.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *hints)  # a loop's metadata starts with itself
    back.set_metadata("llvm.loop", node)
    code.position_at_end(after)


def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    """A run-time `while`: yields once, for the code of its body."""
    code = builder()
    body, after = code.append_basic_block("while"), code.append_basic_block("after")
    code.cbranch(condition().raw, body, after)
    code.position_at_end(body)
    yield
    code.cbranch(condition().raw, body, after)
    code.position_at_end(after)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.raw):
        yield


def branches(*conditions: Value) -> Iterator[int]:
    """A run-time `if`, `elif`, ..., `else`: yields 0, 1, ... for the code of each branch."""
    code = builder()
    after = code.append_basic_block("after")
    for number, condition in enumerate(conditions):
        taken, other = code.append_basic_block("if"), code.append_basic_block("else")
        code.cbranch(condition.raw, taken, other)
        code.position_at_end(taken)
        yield number
        code.branch(after)
        code.position_at_end(other)
    yield len(conditions)
    code.branch(after)
    code.position_at_end(after)


def either(condition: Value) -> Iterator[bool]:
    """Yields True and then False, for the code of the two sides of a run-time `if`."""
    return (number == 0 for number in branches(condition))


def cases(code: Value, options: Iterable[Any]) -> Iterator[Any]:
    """Yields each option, for the code that runs when `code` is its position."""
    options = list(options)
    return (options[k] for k in branches(*(code == k for k in range(len(options) - 1))))


def vectors(count: Value, lanes: int, wide: int = 1) -> Iterator[tuple[Value, int, Value | None]]:
    """Offsets, lanes and masks that cover exactly `count` elements, the last vector masked.

    As far as possible they are `wide` times as long, so that chains of slow operations overlap.
    """
    start: Any = 0
    for size in sorted({wide * lanes, lanes}, reverse=True):
        for offset in loop(start, count & -size, size):
            yield offset, size, None
        start = count & -size
    with when(start < count):
        yield start, lanes, first_lanes(count - start, lanes)


def padded_vectors(count: Value, lanes: int, wide: int = 2) -> Iterator[tuple[Value, int]]:
    """As `vectors`, for memory that is padded to whole vectors."""
    whole = (count + (lanes - 1)) & -(wide * lanes)
    yield from ((offset, wide * lanes) for offset in loop(0, whole, wide * lanes))
    yield from ((offset, lanes) for offset in loop(whole, count, lanes))
