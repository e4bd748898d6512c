"""The optimiser's step over a range of the parameters."""

from typing import Any, NamedTuple

from numba import types

from numbann.kernels import formulas
from numbann.kernels.cpu import simd
from numbann.kernels.cpu.compiler import returning
from numbann.kernels.cpu.elementary import over
from numbann.kernels.cpu.simd import DOUBLE, Pointer, Value, Variable, constant, loop, select
from numbann.kernels.run import ADAM

SMALLEST_EPSILON = {4: 2.0**-126, 8: 2.0**-1022}  # a smaller one would be flushed to 0


class Parameters(NamedTuple):
    """What a step reads and writes. All but the values are padded to whole vectors."""

    values: Pointer
    mean: Pointer  # or the velocity
    square: Pointer
    gradients: Pointer  # one for each shard, padded to `shard_step`
    undo: Pointer  # one of those, which receives the old values
    is_weight: Pointer
    shard_step: Any


class Step(NamedTuple):
    """The numbers of one step, the reals in float64."""

    rule: Any
    nesterov: Any
    shards: Any
    scale: Any  # from the sum of the shards to the mean gradient
    l2: Any
    decay: Any
    rate: Any
    momentum: Any
    gain1: Any
    gain2: Any
    epsilon: Any


@returning(types.float64)
def update(p: Parameters, step: Step, first: Value, stop: Value) -> Value:
    """Returns the sum of the old weights' squares, or NaN if a result is not finite."""
    kind, lanes = p.values.kind, p.values.lanes
    rules, s = over(kind, formulas), Step(*(v.to(kind) if v.is_real else v for v in step))
    s = s._replace(epsilon=simd.maximum(s.epsilon, SMALLEST_EPSILON[simd.bytes_of(kind)]))
    squares, poison = (Variable(constant(0, kind, lanes)) for _ in range(2))
    for adam in simd.either(s.rule == ADAM):
        for offset, _, mask in simd.vectors(stop - first, lanes):
            at = first + offset
            value, mean = (p.values + at).load(lanes, mask), (p.mean + at).load(lanes, mask)
            total = Variable((p.gradients + at).load(lanes, mask))
            for shard in loop(1, s.shards):
                total.value += (p.gradients + p.shard_step * shard + at).load(lanes, mask)
            weight = select((p.is_weight + at).load(lanes) != 0, value, 0.0)
            gradient = rules.penalised(total.value * s.scale, weight, s.l2)
            if adam:
                square = (p.square + at).load(lanes, mask)
                change, mean, square = rules.adam(
                    gradient, mean, square, s.rate, s.gain1, s.gain2, s.epsilon
                )
                (p.square + at).store(square)
            else:
                change, mean = rules.sgd(gradient, mean, s.rate, s.momentum, s.nesterov != 0)
            new = rules.stepped(value, weight, change, s.decay)
            (p.mean + at).store(mean)
            (p.values + at).store(new, mask)
            (p.undo + at).store(value)
            squares.value += weight * weight
            poison.value += (new + square if adam else new) * 0.0
    return (squares.value + poison.value).to(DOUBLE).sum()
