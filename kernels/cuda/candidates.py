"""Device code: brings a candidate into a block's space, drawn or read, and merges its layers."""

from typing import Any, NamedTuple

from numbann.kernels.cuda.block import REAL, at, barrier, block_index, cuda, divide, thread
from numbann.kernels.cuda.table import Net, read_layer
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.generator import GROUP, mirror, normal_pair, uniform_noise
from numbann.kernels.primitives import Real, real, word
from numbann.kernels.records import Indices, Reals


class Candidates(NamedTuple):
    """`operands.Draws`, or with `drawn` 0 a matrix of candidates in `center`."""

    center: Reals
    scale: Reals
    n_params: int
    drawn: int = 0
    key0: int = 0
    key1: int = 0
    start: int = 0
    normal: int = 0
    mirrored: int = 0


def counters(n_params: int) -> int:
    return (n_params + 4 * GROUP - 1) // (4 * GROUP) * GROUP


def parameter_of(counter: int, k: int) -> int:
    return (4 * (counter // GROUP) + k) * GROUP + counter % GROUP


def noise(candidates: Candidates, counter: int, index: int) -> tuple[Real, Real, Real, Real]:
    a, b, c, d = uniform_noise(word(counter), index, word(candidates.key0), word(candidates.key1))
    if candidates.normal:
        a, b = normal_pair(a, b)
        c, d = normal_pair(c, d)
    return a, b, c, d


def load_candidate(space: Any, candidates: Candidates, slots: Indices, member: int) -> None:
    if not candidates.drawn:
        for i in range(thread(), candidates.n_params, THREADS):
            space[at(slots[i])] = candidates.center[member * candidates.n_params + i]
        return
    index, sign = candidates.start + member, real(1)
    if candidates.mirrored:
        index, sign = mirror(index)
    for counter in range(thread(), counters(candidates.n_params), THREADS):
        values = noise(candidates, counter, index)
        for k in range(4):
            i = parameter_of(counter, k)
            if i < candidates.n_params:
                space[at(slots[i])] = candidates.center[i] + candidates.scale[i] * (
                    sign * values[k]
                )


def merge_layers(space: Any, net: Net) -> None:
    """Work out the merged layers. A b is one more line of its W."""
    for index in range(net.depth, net.depth + 3 * net.merges, 3):
        first, second = read_layer(net, index), read_layer(net, index + 1)
        merged = read_layer(net, index + 2)
        barrier()
        for task in range(thread(), (merged.fan_in + merged.bias) * merged.fan_out, THREADS):
            line, column = divide(task, merged.fan_out)
            start, to = first.weights + line * first.stride, merged.weights + line * merged.stride
            total = real(0)
            if line == merged.fan_in:
                start, to, total = first.biases, merged.biases, space[at(second.biases + column)]
            for k in range(first.fan_out):
                total += (
                    space[at(start + k)] * space[at(second.weights + k * second.stride + column)]
                )
            space[at(to + column)] = total


def weigh_noise(candidates: Candidates, weights: Reals, count: int, out: Reals) -> None:
    """Kernel: the sum of `weights[n]` times noise n + 1. A thread takes one counter."""
    totals = cuda.local.array(4, REAL)
    counter = block_index() * THREADS + thread()
    if counter < counters(candidates.n_params):
        for k in range(4):
            totals[k] = real(0)
        for n in range(count):
            values = noise(candidates, counter, n + 1)
            for k in range(4):
                totals[k] += weights[n] * values[k]
        for k in range(4):
            if parameter_of(counter, k) < candidates.n_params:
                out[parameter_of(counter, k)] = totals[k]
