"""Outputs, losses and their gradients over a block, with rows in the lanes."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

from numba import types

from numbann.kernels import formulas
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.compiler import returning, routine
from numbann.kernels.cpu.elementary import over
from numbann.kernels.cpu.simd import DOUBLE, Pointer, Value, Variable, constant, loop, select

NAMED_HEADS = [(output, *names) for (output, _), names in formulas.HEADS.items()]
PLAIN = 4  # registers in a plain strip
# Plain strips of a softmax multiply their totals, each at most the number of outputs, and take one
# logarithm for the block. These limits and `most_registers` keep that product within float32.
MOST_REGISTERS, MOST_PLAIN_OUTPUTS = 96, 15
HEADROOM = 128

Outcome = tuple[Value, Value]  # the rows' losses, and the weights of the rows that are right


def most_registers(outputs: int) -> int:
    """That a block's rows may fill."""
    return MOST_REGISTERS if outputs <= 2 else MOST_REGISTERS // 3


class Head(NamedTuple):
    """The last layer's z, and the rows' targets and weights, in lines that are `step` apart."""

    code: Any
    z: Pointer
    y: Pointer
    weight: Pointer  # 0 in the padding
    weighted: Any  # if not, each row's is 1
    step: Any
    outputs: Any
    rows: Any


class Strip:
    """One vector of a head's rows. A plain one has no padding, and every weight in it is 1."""

    def __init__(self, head: Head, row: Value, lanes: int, totals: Any = None) -> None:
        self.head, self.row, self.lanes, self.totals = head, row, lanes, totals
        self.plain = totals is not None
        self.kind, self.rules = head.z.kind, over(head.z.kind, formulas)

    def units(self, first: int = 0) -> Iterator[Value]:
        return loop(first, self.head.outputs)

    def load(self, at: Pointer, unit: Value | int = 0) -> Value:
        line: Pointer = at + self.head.step * unit
        return (line + self.row).load(self.lanes)

    def replace(self, unit: Value | int, value: Value) -> None:
        (self.head.z + self.row + self.head.step * unit).store(value)

    def full(self, number: float) -> Value:
        return constant(number, self.kind, self.lanes)

    def weight(self) -> Value:
        return self.full(1) if self.plain else self.load(self.head.weight)

    def weighted(self, value: Value) -> Value:
        """A row of no weight gives 0, even if this value of it is not finite."""
        return value if self.plain else select(self.weight() > 0.0, value * self.weight(), 0.0)


def strips(head: Head, totals: Variable | None = None) -> Iterator[Strip]:
    """Given a product of `totals` to keep, as many as can be are plain."""
    start, lanes = simd.index(0), head.z.lanes
    if totals is not None:
        size = PLAIN * lanes
        start = select(
            head.weighted | (head.outputs > MOST_PLAIN_OUTPUTS), start, head.rows & -size
        )
        yield from (Strip(head, row, size, totals) for row in loop(0, start, size))
    for row, size in simd.padded_vectors(head.rows - start, lanes):
        yield Strip(head, start + row, size)


class Tally:
    """A sum over a block's rows, in float64.

    Converting costs more than adding, so each lane of the plain strips first adds up in the model's
    dtype, scaled down so that it cannot overflow.
    """

    def __init__(self, head: Head) -> None:
        self.register, self.lanes = head.z.lanes, head.z.view(DOUBLE).lanes
        self.total = Variable(constant(0, DOUBLE, self.lanes))
        self.plain = Variable(constant(0, head.z.kind, self.register))

    def add(self, value: Value) -> None:
        if value.lanes == PLAIN * self.register:
            for k in range(0, value.lanes, self.register):
                self.plain.value += value.shuffle(range(k, k + self.register)) * (1 / HEADROOM)
        else:
            self.total.value += value.to(DOUBLE).narrowed(self.lanes)

    def sum(self) -> Value:
        plain = self.plain.value.to(DOUBLE).narrowed(self.lanes) * HEADROOM
        return (self.total.value + plain).sum()


def softmax_terms(s: Strip, label: Value | None) -> tuple[Value, Value, Value, Value]:
    """Replace z by its terms. Returns their total, the top z, its unit, and the label's z."""
    top, of_label = (Variable(s.load(s.head.z)) for _ in range(2))
    winner, total = (Variable(s.full(0)) for _ in range(2))
    for unit in s.units(1):
        z, number = s.load(s.head.z, unit), unit.to(s.kind)
        winner.value = select(z > top.value, number, winner.value)
        top.value = simd.maximum(z, top.value)
        if label is not None:
            of_label.value = select(label == number, z, of_label.value)
    for unit in s.units():
        term = s.rules.softmax_term(s.load(s.head.z, unit), top.value)
        total.value += term
        s.replace(unit, term)
    return total.value, top.value, winner.value, of_label.value


def softmax_losses(s: Strip, of_label: Value, top: Value, total: Value) -> Any:
    if s.plain:
        size = s.lanes // PLAIN
        s.totals.value *= prod(total.shuffle(range(k, k + size)) for k in range(0, s.lanes, size))
    return s.rules.softmax_loss(of_label, top, s.full(1) if s.plain else total)


def softmax_rows(s: Strip, with_gradient: bool) -> Outcome:
    label = s.load(s.head.y)
    total, top, winner, of_label = softmax_terms(s, label)
    if with_gradient:
        share = s.full(1) / total
        for unit in s.units():
            probability = s.load(s.head.z, unit) * share
            gradient = s.rules.softmax_loss_gradient(probability, label == unit.to(s.kind))
            s.replace(unit, s.weighted(gradient))
    return softmax_losses(s, of_label, top, total), select(winner == label, s.weight(), 0.0)


def two_class_rows(s: Strip, with_gradient: bool) -> Outcome:
    """A softmax of two is the sigmoid of their difference, and its top term is 1."""
    label, first, second = s.load(s.head.y), s.load(s.head.z), s.load(s.head.z, 1)
    z = second - first
    if with_gradient:
        gradient = s.weighted(s.rules.logistic_loss_gradient(z, label))
        s.replace(0, -gradient)
        s.replace(1, gradient)
    total = s.rules.softmax_term(-abs(z), 0) + 1.0
    hit = select(s.rules.sigmoid_is_right(z, label), s.weight(), 0.0)
    of_label, top = select(label > 0.5, second, first), simd.maximum(first, second)
    return softmax_losses(s, of_label, top, total), hit


def unit_rows(s: Strip, loss: str, gradient: str, with_gradient: bool) -> Outcome:
    total, hit = Variable(s.full(0)), Variable(s.weight())
    for unit in s.units():
        z, y = s.load(s.head.z, unit), s.load(s.head.y, unit)
        total.value += getattr(s.rules, loss)(z, y)
        hit.value = select(s.rules.sigmoid_is_right(z, y), hit.value, 0.0)
        if with_gradient:
            s.replace(unit, s.weighted(getattr(s.rules, gradient)(z, y)))
    return total.value, hit.value


def sums(head: Head, with_gradient: bool) -> tuple[Value, Value]:
    losses, hits, kind = Tally(head), Tally(head), head.z.kind

    totals = None if with_gradient else Variable(constant(1, kind, head.z.lanes))

    def add_up(rows: Callable[..., Outcome], classifies: bool, *names: str) -> None:
        for s in strips(head, totals):
            loss, hit = rows(s, *names, with_gradient)
            losses.add(s.weighted(loss))
            if classifies:
                hits.add(hit)

    for output, _, loss, gradient in simd.cases(head.code, NAMED_HEADS):
        if output != "softmax":
            add_up(unit_rows, output == "sigmoid", loss, gradient)
            continue
        for two in simd.either(head.outputs == 2):
            add_up(two_class_rows if two else softmax_rows, True)
        if totals is not None:
            losses.add(over(kind, formulas).softmax_loss(0, 0, totals.value))
    return losses.sum(), hits.sum()


@returning(types.float64, types.float64)
def measure(head: Head) -> tuple[Value, Value]:
    """The weighted sums of the loss and of the rows that are right. Spoils a softmax's z."""
    return sums(head, with_gradient=False)


@returning(types.float64)
def differentiate(head: Head) -> Value:
    """The weighted sum of the loss. Replaces z by that sum's gradient."""
    return sums(head, with_gradient=True)[0]


@routine
def finish_outputs(head: Head) -> None:
    """Replace z by the outputs."""
    for output, function, *_ in simd.cases(head.code, NAMED_HEADS):
        if output == "identity":
            continue
        for s in strips(head):
            share = s.full(1) / softmax_terms(s, None)[0] if output == "softmax" else None
            for unit in s.units():
                z = s.load(head.z, unit)
                s.replace(unit, getattr(s.rules, function)(z) if share is None else z * share)


@returning(types.float64)
def weigh_errors(head: Head, error_weights: Pointer) -> Value:
    """The weighted sum of squared errors, once z has been replaced by the outputs."""
    errors = Tally(head)
    for s in strips(head):
        for unit in s.units():
            error = s.load(head.z, unit) - s.load(head.y, unit)
            errors.add(s.weighted(error * error * error_weights[unit]))
    return errors.sum()


@routine
def pad_weights(weight: Pointer, given: Value, rows: Value) -> None:
    """Set the weights after the rows to 0, and unless they are given, the others to 1."""
    lanes = weight.lanes
    for row in loop(select(given, rows & -lanes, simd.index(0)), rows, lanes):
        values = select(given, (weight + row).load(lanes), 1.0)
        (weight + row).store(select(simd.first_lanes(rows - row, lanes), values, 0.0))
