"""Outputs, losses and their gradients over a block, with rows in the lanes."""

from collections.abc import Iterator
from math import prod
from operator import mul
from typing import Any, NamedTuple

from numbann.kernels import betting, formulas
from numbann.kernels.cpu.compiling.pointers import Double, Integer
from numbann.kernels.cpu.compiling.routines import family, inline_routine, routine
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.elementary import bound, over
from numbann.kernels.cpu.vector.simd import DOUBLE, Pointer, Value, Variable, constant, loop, select
from numbann.kernels.model import Model
from numbann.kernels.records import Doubles, Reals

# The variants of the routines here. A softmax of two has one of its own.
TWO_CLASSES = "two_classes"
VARIANTS = {f"{output}_{loss}": head for (output, loss), head in formulas.HEADS.items()}
VARIANTS[TWO_CLASSES] = formulas.HEADS["softmax", "cross_entropy"]

PLAIN = 4  # registers in a plain strip
# Plain strips of a softmax multiply their totals, each at most the number of outputs, and take one
# logarithm for the block. These limits and `most_registers` keep that product within float32.
MOST_REGISTERS, MOST_PLAIN_OUTPUTS = 96, 15
HEADROOM = 128

Outcome = tuple[Value, Value]  # the rows' losses, and the weights of the rows that are right


def most_registers(outputs: int) -> int:
    """That a block's rows may fill."""
    return MOST_REGISTERS if outputs <= 2 else MOST_REGISTERS // 3


def head_variant(model: Model) -> str:
    two = model.head.targets.are_classes and model.sizes[-1] == 2
    return TWO_CLASSES if two else f"{model.output}_{model.loss}"


class Logits(NamedTuple):
    """The last layer's z (outputs x rows) with the rows' targets and weights."""

    z: Reals
    y: Reals
    weight: Reals  # 0 in the padding
    weighted: Integer  # if not, each row's is 1
    stride: Integer  # from one line of z or y to the next
    outputs: Integer
    rows: Integer
    parameter: Double  # of the loss


class Strip:
    """One vector of the rows. A plain one has no padding, and every weight in it is 1."""

    def __init__(self, logits: Logits, row: Value, lanes: int, totals: Any = None) -> None:
        self.logits, self.row, self.lanes, self.totals = logits, row, lanes, totals
        self.plain = totals is not None
        self.kind, self.rules = logits.z.kind, over(logits.z.kind, formulas)

    def units(self, first: int = 0) -> Iterator[Value]:
        return loop(first, self.logits.outputs)

    def load(self, at: Pointer, unit: Value | int = 0) -> Value:
        line: Pointer = at + self.logits.stride * unit
        return (line + self.row).load(self.lanes)

    def replace(self, unit: Value | int, value: Value) -> None:
        (self.logits.z + self.row + self.logits.stride * unit).store(value)

    def full(self, number: float) -> Value:
        return constant(number, self.kind, self.lanes)

    def weight(self) -> Value:
        return self.full(1) if self.plain else self.load(self.logits.weight)

    def weighted(self, value: Value) -> Value:
        """A row of no weight gives 0, even if this value of it is not finite."""
        return value if self.plain else select(self.weight() > 0.0, value * self.weight(), 0.0)


def plain_rows(logits: Logits) -> Value:
    """How many of the rows can go in plain strips."""
    unfit = (logits.weighted != 0) | (logits.outputs > MOST_PLAIN_OUTPUTS)
    return select(unfit, 0, logits.rows & -(PLAIN * logits.z.lanes))


def strips(logits: Logits, totals: Variable | None = None, wide: int = 2) -> Iterator[Strip]:
    """Given a product of `totals` to keep, as many as can be are plain."""
    start, lanes = simd.index(0), logits.z.lanes
    if totals is not None:
        start, size = plain_rows(logits), PLAIN * lanes
        yield from (Strip(logits, row, size, totals) for row in loop(0, start, size))
    for row, size in simd.padded_vectors(logits.rows - start, lanes, wide):
        yield Strip(logits, start + row, size)


class Tally:
    """A sum over a block's rows, in float64.

    Converting costs more than adding, so each lane of the plain strips first adds up in the model's
    dtype, scaled down so that it cannot overflow.
    """

    def __init__(self, logits: Logits) -> None:
        self.register, self.lanes = logits.z.lanes, logits.z.view(DOUBLE).lanes
        self.total = Variable(constant(0, DOUBLE, self.lanes))
        self.plain = Variable(constant(0, logits.z.kind, self.register))
        self.has_plain = False

    def add(self, value: Value) -> None:
        if value.lanes == PLAIN * self.register:
            self.has_plain = True
            for k in range(0, value.lanes, self.register):
                self.plain.value += value.shuffle(range(k, k + self.register)) * (1 / HEADROOM)
        else:
            self.total.value += value.to(DOUBLE).narrowed(self.lanes)

    def sum(self) -> Value:
        if not self.has_plain:
            return self.total.value.sum()
        plain = self.plain.value.to(DOUBLE).narrowed(self.lanes) * HEADROOM
        return (self.total.value + plain).sum()


def softmax_terms(s: Strip, label: Value | None) -> tuple[Value, Value, Value, Value]:
    """Replace z by its terms. Returns their total, the top z, its unit, and the label's z."""
    top, of_label = (Variable(s.load(s.logits.z)) for _ in range(2))
    winner, total = (Variable(s.full(0)) for _ in range(2))
    for unit in s.units(1):
        z, number = s.load(s.logits.z, unit), unit.to(s.kind)
        winner.value = select(z > top.value, number, winner.value)
        top.value = simd.maximum(z, top.value)
        if label is not None:
            of_label.value = select(label == number, z, of_label.value)
    for unit in s.units():
        term = s.rules.softmax_term(s.load(s.logits.z, unit), top.value)
        total.value += term
        s.replace(unit, term)
    return total.value, top.value, winner.value, of_label.value


def softmax_losses(s: Strip, of_label: Value, top: Value, total: Value) -> Any:
    if s.plain:
        size = s.lanes // PLAIN
        s.totals.value *= prod(total.shuffle(range(k, k + size)) for k in range(0, s.lanes, size))
    return s.rules.softmax_loss(of_label, top, s.full(1) if s.plain else total)


def softmax_rows(s: Strip, with_gradient: bool) -> Outcome:
    label = s.load(s.logits.y)
    total, top, winner, of_label = softmax_terms(s, label)
    if with_gradient:
        share = s.full(1) / total
        for unit in s.units():
            probability = s.load(s.logits.z, unit) * share
            gradient = s.rules.softmax_loss_gradient(probability, label == unit.to(s.kind))
            s.replace(unit, s.weighted(gradient))
    return softmax_losses(s, of_label, top, total), select(winner == label, s.weight(), 0.0)


def two_class_rows(s: Strip, with_gradient: bool) -> Outcome:
    """A softmax of two is the sigmoid of their difference, and its top term is 1."""
    label, first, second = s.load(s.logits.y), s.load(s.logits.z), s.load(s.logits.z, 1)
    z = second - first
    if with_gradient:
        gradient = s.weighted(s.rules.logistic_loss_gradient(z, label))
        s.replace(0, -gradient)
        s.replace(1, gradient)
    total = s.rules.softmax_term(-abs(z), 0) + 1.0
    hit = select(s.rules.sigmoid_is_right(z, label), s.weight(), 0.0)
    of_label, top = select(label > 0.5, second, first), simd.maximum(first, second)
    return softmax_losses(s, of_label, top, total), hit


def unit_rows(head: formulas.Head, s: Strip, with_gradient: bool) -> Outcome:
    """For a head whose outputs each have a target of their own."""
    total, hit = Variable(s.full(0)), Variable(s.weight())
    parameter = [s.logits.parameter.to(s.kind)] if head.parameter else []
    for unit in s.units():
        z, y = s.load(s.logits.z, unit), s.load(s.logits.y, unit)
        total.value += bound(s.kind, head.loss)(z, y, *parameter)
        hit.value = select(s.rules.sigmoid_is_right(z, y), hit.value, 0.0)
        if with_gradient:
            s.replace(unit, s.weighted(bound(s.kind, head.gradient)(z, y, *parameter)))
    return total.value, hit.value


def outcome(variant: str, s: Strip, with_gradient: bool) -> Outcome:
    if variant == TWO_CLASSES:
        return two_class_rows(s, with_gradient)
    if VARIANTS[variant].targets.are_classes:
        return softmax_rows(s, with_gradient)
    return unit_rows(VARIANTS[variant], s, with_gradient)


def sums(variant: str, logits: Logits, with_gradient: bool) -> tuple[Value, Value]:
    head, kind = VARIANTS[variant], logits.z.kind
    losses, hits = Tally(logits), Tally(logits)
    totals = None if with_gradient else Variable(constant(1, kind, logits.z.lanes))
    for s in strips(logits, totals):
        loss, hit = outcome(variant, s, with_gradient)
        losses.add(s.weighted(loss))
        if head.classifies:
            hits.add(hit)
    if head.targets.are_classes and totals is not None:
        with simd.when(plain_rows(logits) > 0):
            losses.add(over(kind, formulas).softmax_loss(0, 0, totals.value))
    return losses.sum(), hits.sum()


@family
def score_logits(variant: str, logits: Logits) -> tuple[Double, Double]:
    """The weighted sums of the loss and of the rows that are right. Spoils a softmax's z."""
    return sums(variant, logits, with_gradient=False)


@family
def logit_gradient(variant: str, logits: Logits) -> Double:
    """The weighted sum of the loss. Replaces z by that sum's gradient."""
    return sums(variant, logits, with_gradient=True)[0]


@family
def bet_on_losses(
    variant: str, logits: Logits, break_even: Double, wealth: Doubles
) -> tuple[Double, Double]:
    """Multiply the wealth under each stake by its gains. Returns the summed loss and all wealth.

    The padding bets too, on a loss of 0, and gains can underflow. Both only lower the wealth. Gains
    overflow only beyond 1e38, which those of a candidate that can win reach with a chance of 1e-38.
    """
    kind, lanes, rules = logits.z.kind, logits.z.lanes, over(logits.z.kind, betting)
    total, per_loss = Tally(logits), (constant(1, DOUBLE) / break_even).to(kind)
    gains = [Variable(constant(1, kind, lanes)) for _ in betting.STAKES]
    for s in strips(logits, wide=PLAIN):
        if variant == TWO_CLASSES:  # as a sigmoid's, whose logarithm is less work
            losses = s.rules.logistic_loss(s.load(logits.z, 1) - s.load(logits.z), s.load(logits.y))
        else:
            losses, _ = outcome(variant, s, with_gradient=False)
        losses = s.weighted(losses)
        total.add(losses)
        for gain, stake in zip(gains, betting.STAKES, strict=True):
            gain.value *= rules.gain(losses * per_loss, stake).narrowed(lanes, mul)
    for index, gain in enumerate(gains):
        wealth[index] *= gain.value.narrowed(1, mul).sum().to(DOUBLE)
    return total.sum(), simd.pairwise_sum([wealth[index] for index in range(len(gains))])


def write_two_probabilities(s: Strip) -> None:
    """The top term is 1, which saves an exponential and changes no bit."""
    first, second = s.load(s.logits.z), s.load(s.logits.z, 1)
    top, other = simd.maximum(second, first), select(second > first, first, second)
    top_term, other_term = (top - top) + 1.0, s.rules.softmax_term(other, top)  # NaN stays NaN
    share = s.full(1) / (top_term + other_term)
    s.replace(0, select(second > first, other_term, top_term) * share)
    s.replace(1, select(second > first, top_term, other_term) * share)


@family
def apply_output(variant: str, logits: Logits) -> None:
    """Replace z by the outputs."""
    head = VARIANTS[variant]
    for s in strips(logits):
        if variant == TWO_CLASSES:
            write_two_probabilities(s)
            continue
        share = s.full(1) / softmax_terms(s, None)[0] if head.targets.are_classes else None
        for unit in s.units():
            z = s.load(logits.z, unit)
            s.replace(unit, bound(s.kind, head.output.function)(z) if share is None else z * share)


@family
def output_gradient(variant: str, logits: Logits) -> Double:
    """As `logit_gradient`, when y is the gradient at the outputs. There is no loss to return."""
    head = VARIANTS[variant]
    function, slope = (bound(logits.z.kind, each) for each in head.output)
    for s in strips(logits):
        if head.targets.are_classes:
            share, mean = s.full(1) / softmax_terms(s, None)[0], Variable(s.full(0))
            for unit in s.units():
                mean.value += s.load(logits.z, unit) * share * s.load(logits.y, unit)
        for unit in s.units():
            z, d_output = s.load(logits.z, unit), s.load(logits.y, unit)
            if head.targets.are_classes:
                s.replace(unit, s.weighted(slope(z * share, d_output, mean.value)))
            else:
                s.replace(unit, s.weighted(d_output * slope(z, function(z))))
    return constant(0, DOUBLE)


@routine
def through_softmax(logits: Logits) -> None:
    """Multiply z by the Jacobian of a softmax, whose outputs are y."""
    for s in strips(logits):
        mean = Variable(s.full(0))
        for unit in s.units():
            mean.value += s.load(logits.y, unit) * s.load(logits.z, unit)
        for unit in s.units():
            probability, change = s.load(logits.y, unit), s.load(logits.z, unit)
            s.replace(unit, s.rules.softmax_gradient(probability, change, mean.value))


@routine
def weigh_errors(logits: Logits, error_weights: Pointer) -> Double:
    """The weighted sum of squared errors, once z has been replaced by the outputs."""
    errors = Tally(logits)
    for s in strips(logits):
        for unit in s.units():
            error = s.load(logits.z, unit) - s.load(logits.y, unit)
            errors.add(s.weighted(error * error * error_weights[unit]))
    return errors.sum()


@inline_routine
def pad_weights(weight: Pointer, are_given: Value, rows: Value) -> None:
    """Set the weights after the rows to 0, and unless they are given, the others to 1."""
    lanes, given = weight.lanes, are_given != 0
    for row in loop(select(given, rows & -lanes, simd.index(0)), rows, lanes):
        values = select(given, (weight + row).load(lanes), 1.0)
        (weight + row).store(select(simd.first_lanes(rows - row, lanes), values, 0.0))
