"""Outputs, losses and their gradients over a block, with rows in the lanes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types

from numbann.kernels import formulas
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.activations import PASS_REGISTERS
from numbann.kernels.cpu.compiler import returning, routine
from numbann.kernels.cpu.elementary import over
from numbann.kernels.cpu.simd import DOUBLE, FLAG, Pointer, Value, Variable, constant, loop, select

NAMED_HEADS = [(output, *names) for (output, _), names in formulas.HEADS.items()]


class Head(NamedTuple):
    """The last layer's z, and the rows' targets and weights, in lines that are `step` apart."""

    code: Any
    z: Any
    y: Any
    weight: Any  # 0 in the padding
    step: Any
    outputs: Any
    rows: Any


class Strip:
    """One vector of a head's rows."""

    def __init__(self, head: Head, row: Value) -> None:
        self.head, self.row, self.kind = head, row, head.z.kind
        self.lanes, self.rules = PASS_REGISTERS * head.z.lanes, over(self.kind, formulas)

    def units(self, first: int = 0) -> Iterator[Value]:
        return loop(first, self.head.outputs)

    def load(self, at: Pointer, unit: Value | int = 0) -> Value:
        return (at + (self.row + self.head.step * unit)).load(self.lanes)

    def replace(self, unit: Value, value: Value) -> None:
        (self.head.z + self.head.step * unit + self.row).store(value)

    def zero(self) -> Variable:
        return Variable(constant(0, self.kind, self.lanes))

    def weighted(self, value: Value) -> Value:
        """A row of no weight counts for nothing, even if its value is not finite."""
        weight = self.load(self.head.weight)
        return select(weight > 0.0, value * weight, 0.0)


def strips(head: Head) -> Iterator[Strip]:
    return (Strip(head, row) for row in loop(0, head.rows, PASS_REGISTERS * head.z.lanes))


class Tally:
    """A sum over rows, in float64."""

    def __init__(self, head: Head) -> None:
        self.lanes = head.z.lanes // 2 if head.z.kind != DOUBLE else head.z.lanes
        self.total = Variable(constant(0, DOUBLE, self.lanes))

    def add(self, value: Value) -> None:
        wide = value.to(DOUBLE)
        parts = [wide.shuffle(range(k, k + self.lanes)) for k in range(0, wide.lanes, self.lanes)]
        self.total.value += sum(parts[1:], parts[0])


def softmax_terms(s: Strip, label: Value | None) -> tuple[Value, Value, Value, Value]:
    """Replace z by its terms. Returns their total, the top z, its unit, and the label's z."""
    top, winner, total = Variable(s.load(s.head.z)), s.zero(), s.zero()
    of_label = Variable(top.value)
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


def softmax_rows(s: Strip, with_gradient: bool) -> tuple[Value, Value]:
    label = s.load(s.head.y)
    total, top, winner, of_label = softmax_terms(s, label)
    if with_gradient:
        share = constant(1, s.kind) / total
        for unit in s.units():
            probability = s.load(s.head.z, unit) * share
            gradient = s.rules.softmax_loss_gradient(probability, label == unit.to(s.kind))
            s.replace(unit, s.weighted(gradient))
    return s.rules.softmax_loss(of_label, top, total), winner == label


def unit_rows(s: Strip, loss: str, gradient: str | None) -> tuple[Value, Value]:
    total, right = s.zero(), Variable(constant(1, FLAG, s.lanes))
    for unit in s.units():
        z, y = s.load(s.head.z, unit), s.load(s.head.y, unit)
        total.value += getattr(s.rules, loss)(z, y)
        right.value &= s.rules.sigmoid_is_right(z, y)
        if gradient is not None:
            s.replace(unit, s.weighted(getattr(s.rules, gradient)(z, y)))
    return total.value, right.value


def sums(head: Head, with_gradient: bool) -> tuple[Value, Value]:
    losses, hits = Tally(head), Tally(head)
    for output, _, loss, gradient in simd.cases(head.code, NAMED_HEADS):
        for s in strips(head):
            if output == "softmax":
                value, right = softmax_rows(s, with_gradient)
            else:
                value, right = unit_rows(s, loss, gradient if with_gradient else None)
            losses.add(s.weighted(value))
            if output in ("softmax", "sigmoid"):
                hits.add(select(right, s.load(head.weight), 0.0))
    return losses.total.value.sum(), hits.total.value.sum()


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
            share = constant(1, s.kind) / softmax_terms(s, None)[0] if output == "softmax" else None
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
    return errors.total.value.sum()


@routine
def pad_weights(weight: Pointer, given: Value, rows: Value) -> None:
    """Set the weights after the rows to 0, and unless they are given, the others to 1."""
    lanes = PASS_REGISTERS * weight.lanes
    for row in loop(simd.select(given, rows & -lanes, simd.index(0)), rows, lanes):
        values = select(given, (weight + row).load(lanes), 1.0)
        (weight + row).store(select(simd.first_lanes(rows - row, lanes), values, 0.0))
