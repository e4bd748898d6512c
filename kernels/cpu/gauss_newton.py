"""The Gauss-Newton kernel: J.T @ J, where J has the derivatives of the outputs by the parameters.

J is never whole in memory. A worker writes it for one block of rows and one output, and adds that
part's products to a band of the result. An entry's terms add up in the order of the rows, whatever
the bands are.
"""

import math

from numba import njit, prange

from numbann.kernels.cpu.compiling.decorators import by_address, inlined, kernel
from numbann.kernels.cpu.passes.backward import loss_gradient, propagate
from numbann.kernels.cpu.passes.block import Block, Features, Plan, units_at, use_data
from numbann.kernels.cpu.passes.forward import forward_layers, load_inputs, load_weights
from numbann.kernels.cpu.passes.jacobian import select_output
from numbann.kernels.cpu.passes.workers import Job, claim_task, end_worker, start_worker
from numbann.kernels.cpu.vector.activations import clear_weightless, scale_lines
from numbann.kernels.cpu.vector.copying import Rows, fill, load_rows, prefetch_matrix
from numbann.kernels.cpu.vector.tiles import ADD, TILE_LINES, Product, View, multiply
from numbann.kernels.records import Bytes, Integers, Reals, record

STRIP = 32  # columns of J, whose copy for one block stays in the first-level cache
CACHED_LINES = 576  # of J.T, which stay in the second-level cache while the strips pass by


@record
class GaussNewtonJob(Job):
    """A task is one band of the result's columns on one chunk of the rows. A launch is one chunk.

    After its block's values, a worker has room for a strip of J, and then for J.T.
    """

    plan: Plan
    features: Features
    rows: int
    chunk_rows: int  # whole blocks
    bands: int
    band_starts: Integers  # multiples of STRIP, and last the number of parameters


@kernel
@njit(parallel=True)
def gauss_newton(
    job: GaussNewtonJob, scratch: Bytes, params: Reals, X: Bytes, weight: Reals, out: Reals
) -> None:
    """Add to the lower triangle of `out`, parameters x parameters, and to a little above it."""
    for worker in prange(job.workers):
        block = start_worker(job, scratch, worker)
        use_data(block, job.plan, job.features, X, None, weight)
        while claim_task(job, block):
            add_to_band(job, block, params, out)
        end_worker(job, block)


@inlined
def load_block(block: Block, first: int, stop: int) -> None:
    """Each row of J is in both factors of the product, so it gets the root of its weight."""
    load_inputs(block, first, stop)
    load_weights(block)
    if block.weight:
        weight = block.values + block.plan.weight
        clear_weightless(units_at(block, 0), weight, block.plan.layers[0].fan_in, block.count)
        for row in range(block.count):
            weight[row] = math.sqrt(weight[row])


@inlined
def row_gradients(block: Block, output: int, first_param: int, gradients: Reals) -> None:
    """Write one output's J.T, parameters x rows, at least from this parameter on."""
    plan, rows, stride = block.plan, block.count, block.plan.unit_stride
    # Again for each output, since the deltas take the activations' places.
    forward_layers(block, plan.derivative_depth)
    select_output(block, plan.y, output)
    loss_gradient(block)
    for index in range(plan.depth - 1, -1, -1):
        layer = plan.layers[index]
        x, delta = block.values + layer.inputs, units_at(block, layer.outputs)
        fill(x + layer.fan_in * stride, 1, rows, 1.0)  # the input of the bias
        first_unit = max(0, first_param - layer.weights) // layer.fan_out
        for unit in range(first_unit, layer.fan_in + plan.bias):
            of_unit = gradients + (layer.weights + unit * layer.fan_out) * stride
            scale_lines(of_unit, delta, x + unit * stride, layer.fan_out, rows)
        if layer.weights <= first_param:
            break
        propagate(block, index, 0, layer.fan_out)


@inlined
def add_products(block: Block, gradients: Reals, start: int, stop: int, out: Reals) -> None:
    """Add J.T @ J to these columns of `out`, from the diagonal down."""
    size, rows, stride = block.plan.n_params, block.count, block.plan.unit_stride
    strip, no_bias = View(block.values + block.plan.n_values, STRIP, 1), View(None, 0, 1)
    for top in range(start, size, CACHED_LINES):
        bottom = min(top + CACHED_LINES, size)
        for column in range(start, min(stop, bottom), STRIP):
            width = min(STRIP, stop - column)
            load_rows(strip, View(gradients, stride, 1), Rows(None, column, width, 0), rows)
            for line in range(max(top, column), bottom, TILE_LINES):
                lines = min(TILE_LINES, bottom - line)
                c = View(out + (line * size + column), size, 1)
                a = View(gradients + line * stride, stride, 1)
                prefetch_matrix(c, lines, width)  # a large result is in no cache, and is read last
                multiply(Product(c, a, strip, lines, width, rows, no_bias, ADD, None))


@by_address
def add_to_band(job: GaussNewtonJob, block: Block, params: Reals, out: Reals) -> None:
    plan, chunk, band = job.plan, block.task // job.bands, block.task % job.bands
    first_column, stop_column = job.band_starts[band], job.band_starts[band + 1]
    gradients = block.values + (plan.n_values + STRIP * plan.capacity)
    start = chunk * job.chunk_rows
    stop = min(start + job.chunk_rows, job.rows)
    block.params = params
    for first in range(start, stop, plan.capacity):
        load_block(block, first, stop)
        for output in range(plan.n_outputs):
            row_gradients(block, output, first_column, gradients)
            add_products(block, gradients, first_column, stop_column, out)
