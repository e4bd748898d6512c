"""The optimiser's step over a range of the parameters."""

from typing import Any, NamedTuple

from numbann.kernels import formulas
from numbann.kernels.cpu.compiling.pointers import Double, Integer
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.vector import simd
from numbann.kernels.cpu.vector.elementary import convert, over
from numbann.kernels.cpu.vector.simd import DOUBLE, Pointer, Value, Variable, constant, loop, select
from numbann.kernels.records import Bytes, Reals
from numbann.kernels.steps import ADAM, Coefficients, Settings


class Parameters(NamedTuple):
    """What a step reads and writes. All but the values are padded to whole vectors."""

    values: Reals
    mean: Reals  # or the velocity
    square: Reals
    gradients: Reals  # shards x `shard_stride`
    undo: Reals  # one of those, which receives the old values
    is_weight: Bytes  # null if no penalty or decay needs it
    shards: Integer
    shard_stride: Integer


def in_dtype(step: Any, kind: Any) -> Any:
    return step._make(convert(kind, each) for each in step)


@routine
def update(
    p: Parameters, settings: Settings, step: Coefficients, first: Value, stop: Value
) -> Double:
    """Returns the sum of the old weights' squares, or NaN if a result is not finite."""
    kind, lanes = p.values.kind, p.values.lanes
    rules, s = over(kind, formulas), in_dtype(step, kind)
    nesterov = settings.nesterov != 0
    squares, poison = (Variable(constant(0, kind, lanes)) for _ in range(2))
    for adam in simd.either(simd.index(settings.rule) == ADAM):
        for offset, _, mask in simd.vectors(stop - first, lanes):
            at = first + offset
            value, mean = (p.values + at).load(lanes, mask), (p.mean + at).load(lanes, mask)
            total = Variable((p.gradients + at).load(lanes, mask))
            for shard in loop(1, p.shards):
                total.value += (p.gradients + p.shard_stride * shard + at).load(lanes, mask)
            weights = Variable(constant(0, kind, lanes))  # 0 for a bias
            with simd.when(p.is_weight.exists):
                weights.value = select((p.is_weight + at).load(lanes) != 0, value, 0.0)
            weight = weights.value
            gradient = rules.penalised(total.value * s.scale, weight, s.l2)
            if adam:
                square = (p.square + at).load(lanes, mask)
                change, mean, square = rules.adam(
                    gradient, mean, square, s.rate, s.gain1, s.gain2, s.epsilon
                )
                (p.square + at).store(square)
            else:
                change, mean = rules.sgd(gradient, mean, s.rate, s.momentum, nesterov)
            new = rules.stepped(value, weight, change, s.decay)
            (p.mean + at).store(mean)
            (p.values + at).store(new, mask)
            (p.undo + at).store(value)
            squares.value += weight * weight
            poison.value += (new + square if adam else new) * 0.0
    return (squares.value + poison.value).to(DOUBLE).sum()


@routine
def scaled_adam(
    values: Pointer,
    unit: Pointer,
    gradient: Pointer,
    mean: Pointer,
    square: Pointer,
    step: Coefficients,
    count: Value,
) -> None:
    """A step of Adam in which each value moves in its own `unit`."""
    s = in_dtype(step, values.kind)
    for at, lanes, mask in simd.vectors(count, values.lanes):
        value, size, slope, *moments = (
            (each + at).load(lanes, mask) for each in (values, unit, gradient, mean, square)
        )
        change, *moments = over(values.kind, formulas).adam(
            slope * s.scale, *moments, s.rate, s.gain1, s.gain2, s.epsilon
        )
        for each, new in zip(
            (values, mean, square), (value + size * change, *moments), strict=True
        ):
            (each + at).store(new, mask)
