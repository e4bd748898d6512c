"""Device code: outputs, losses and their gradients. A thread takes one row of the last tile."""

from typing import Any, NamedTuple

from numbann.kernels.cuda.block import Block, at, quads, thread
from numbann.kernels.cuda.dispatch import (
    SOFTMAX,
    unit_gradient,
    unit_loss,
    unit_output,
    unit_output_slope,
)
from numbann.kernels.cuda.passes import PADDING, Dataset, chosen_row, row_weight
from numbann.kernels.cuda.sums import add_row, get_pair, put_pair
from numbann.kernels.cuda.table import Net
from numbann.kernels.cuda.toolkit import THREADS
from numbann.kernels.formulas import (
    sigmoid_is_right,
    softmax_gradient,
    softmax_loss,
    softmax_loss_gradient,
    softmax_term,
)
from numbann.kernels.primitives import Real, real


class Logits(NamedTuple):
    """One row's last values. `top`, `total` and `winner` are for softmax."""

    space: Any
    start: int
    top: Real
    total: Real
    winner: int


def read_logits(space: Any, net: Net, row: int) -> Logits:
    start = net.outputs + row
    top, total, winner = space[at(start)], real(0), 0
    if net.head == SOFTMAX:
        for unit in range(1, net.n_outputs):
            z = space[at(start + unit * net.stride)]
            if z > top:
                top, winner = z, unit
        for unit in range(net.n_outputs):
            total += softmax_term(space[at(start + unit * net.stride)], top)
    return Logits(space, start, top, total, winner)


def logit(logits: Logits, net: Net, unit: int) -> Real:
    return logits.space[at(logits.start + unit * net.stride)]


def output(logits: Logits, net: Net, unit: int) -> Real:
    z = logit(logits, net, unit)
    if net.head == SOFTMAX:
        return softmax_term(z, logits.top) / logits.total
    return unit_output(net.head, z)


def output_gradient(logits: Logits, net: Net, given: Any, start: int, stride: int, to: int) -> None:
    """From a row's gradient at the outputs, `given[start::stride]`, to that at z.

    It goes to the row at `to` in the space, which may be that of either z or the given values.
    """
    mean = real(0)
    if net.head == SOFTMAX:
        for unit in range(net.n_outputs):
            mean += output(logits, net, unit) * given[at(start + unit * stride)]
    for unit in range(net.n_outputs):
        a, d_output = output(logits, net, unit), given[at(start + unit * stride)]
        if net.head == SOFTMAX:
            delta = softmax_gradient(a, d_output, mean)
        else:
            delta = d_output * unit_output_slope(net.head, logit(logits, net, unit), a)
        logits.space[at(to + unit * net.stride)] = delta


def target(data: Dataset, net: Net, row: int, unit: int) -> Real:
    return data.y[data.y_at + (row if net.head == SOFTMAX else row * net.n_outputs + unit)]


def score(logits: Logits, net: Net, data: Dataset, row: int) -> tuple[Real, Real]:
    """The row's loss, and 1 if it is predicted wholly right."""
    if net.head == SOFTMAX:
        label = int(target(data, net, row, 0))
        loss = softmax_loss(logit(logits, net, label), logits.top, logits.total)
        return loss, real(1) if logits.winner == label else real(0)
    loss, right = real(0), real(1)
    for unit in range(net.n_outputs):
        z, y = logit(logits, net, unit), target(data, net, row, unit)
        loss += unit_loss(net.head, z, y, net.loss_parameter)
        right = right if sigmoid_is_right(z, y) else real(0)
    return loss, right


def squared_errors(logits: Logits, net: Net, data: Dataset, row: int, weights_at: int) -> Real:
    """Weighted by output. The weights lie in the same array as the rows' own."""
    total = real(0)
    for unit in range(net.n_outputs):
        error = output(logits, net, unit) - target(data, net, row, unit)
        total += data.weight[weights_at + unit] * error * error
    return total


def loss_gradient(logits: Logits, net: Net, data: Dataset, row: int, weight: Real) -> None:
    """Replace the logits by the gradient of the weighted loss."""
    for unit in range(net.n_outputs):
        z, y = logit(logits, net, unit), target(data, net, row, unit)
        if net.head == SOFTMAX:
            delta = softmax_loss_gradient(
                softmax_term(z, logits.top) / logits.total, int(y) == unit
            )
        else:
            delta = unit_gradient(net.head, z, y, net.loss_parameter)
        logits.space[at(logits.start + unit * net.stride)] = (
            weight * delta if weight > real(0) else real(0)
        )


def score_tile(
    block: Block, net: Net, data: Dataset, count: int, training: bool, errors_at: int
) -> None:
    """Add each thread's rows to its pair in `block.sums`, where it takes up no registers.

    Training leaves the last layer's deltas, and no tally. Otherwise the tally is of rows right, or
    of squared errors if `errors_at` is not -1.
    """
    totals = get_pair(block.sums, thread())
    for i in range(thread(), 4 * quads(count), THREADS):
        logits = read_logits(block.space, net, i)
        chosen = chosen_row(block, i, count)
        row = 0 if chosen == PADDING else chosen  # any targets will do
        weight = real(0) if chosen == PADDING else row_weight(data, row)
        loss, tally = score(logits, net, data, row)
        if training:
            loss_gradient(logits, net, data, row, weight)
            tally = real(0)
        elif errors_at >= 0:
            tally = squared_errors(logits, net, data, row, errors_at)
        totals = add_row(totals, loss, tally, weight)
    put_pair(block.sums, thread(), totals)
