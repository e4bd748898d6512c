"""Device code: reads the table of int32 that describes a network. `layout` writes it.

The table is a `Net`, then its layers, then three layers for each `merging.Merge`.
Offsets are into `Block.space`. Offsets and strides are stored in quads (fours of values): that
tells the compiler that they are aligned.
"""

from typing import Any, NamedTuple

from numbann.kernels.primitives import Real


class Net(NamedTuple):
    table: Any
    start: int  # of its first layer in the table
    loss_parameter: Real
    depth: int  # this and the rest are in the table
    merges: int
    head: int
    n_inputs: int
    n_outputs: int
    tile: int  # the rows of a whole tile
    stride: int  # from one unit's rows to the next one's
    weights: int  # how many of the padded parameters are weights; the biases follow them
    size: int  # of the padded parameters, which the inputs follow
    outputs: int


class Dense(NamedTuple):
    fan_in: int
    fan_out: int
    activation: int
    bias: int
    first_unit: int  # counted through all layers, for dropout
    stride: int  # from one row of W to the next
    weights: int
    biases: int
    inputs: int
    outputs: int
    deltas: int  # in training: the units' slopes, and then the loss's gradient at their z


NET_FIELDS, DENSE_FIELDS = len(Net._fields) - 3, len(Dense._fields)


def read_net(table: Any, i: int, loss_parameter: Real) -> Net:
    """Each stage calls this anew, which costs less than holding a `Net` in registers."""
    return Net(
        table,
        i + NET_FIELDS,
        loss_parameter,
        table[i],
        table[i + 1],
        table[i + 2],
        table[i + 3],
        table[i + 4],
        table[i + 5],
        4 * table[i + 6],
        4 * table[i + 7],
        4 * table[i + 8],
        4 * table[i + 9],
    )


def read_layer(net: Net, index: int) -> Dense:
    table, i = net.table, net.start + index * DENSE_FIELDS
    return Dense(
        table[i],
        table[i + 1],
        table[i + 2],
        table[i + 3],
        table[i + 4],
        4 * table[i + 5],
        4 * table[i + 6],
        4 * table[i + 7],
        4 * table[i + 8],
        4 * table[i + 9],
        4 * table[i + 10],
    )
