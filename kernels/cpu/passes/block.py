"""What the passes work on: a plan, which the host prepares, and a worker's block, which follows it.

A block is some rows of X on their way through every layer, few enough to stay in cache. Its values
are one matrix of units x rows, in which the inputs and each layer's outputs have their places.
`host/layouts.py` has a picture.
"""

from typing import Annotated, Any

from numbann.kernels.cpu.compiling.decorators import inlined
from numbann.kernels.cpu.vector.heads import Logits
from numbann.kernels.cpu.vector.tiles import View
from numbann.kernels.records import Bytes, Indices, Integers, PointerTo, Reals, Record, record

NOWHERE = -1  # as an offset


@record
class Dense(Record):
    """A layer."""

    fan_in: int
    fan_out: int
    weights: int  # the offset of W, which b follows; from `n_params` on, among the merged values
    inputs: int  # these three are offsets in the block's values
    outputs: int
    slopes: int  # NOWHERE unless training has to store them
    first_unit: int  # counted through all layers, for dropout
    rectifies: bool  # the product applies ReLU itself, and the outputs show its slopes
    activation: int  # the address of any other activation's routine, or 0


@record
class MergeProduct(Record):
    """A matrix to work out from the parameters before the first block: first @ second."""

    by_dots: bool  # for a narrow result
    first: int  # m x k; offsets are as `Dense.weights`
    second: int  # k x n
    result: int
    m: int
    k: int
    n: int


@record
class Plan(Record):
    """A network, and the layout of a block's values for it. Offsets and sizes count values."""

    layers: Annotated[Any, PointerTo(Dense)]
    depth: int
    merges: Annotated[Any, PointerTo(MergeProduct)]
    n_merges: int
    n_params: int
    n_merged: int  # values that the merges give
    bias: bool
    n_outputs: int
    target_columns: int
    loss_parameter: float
    is_given_gradient: bool  # y is the gradient at the batch's outputs, and there is no loss
    derivative_depth: int  # the layers whose values the derivatives need
    goes_forwards: bool  # for a Jacobian
    passes_at_once: int  # of a Jacobian, whose results are written together
    subtracts_logits: bool  # only the difference of two classes' z is needed

    capacity: int  # rows in a block
    rows_in_lanes: bool  # or else the units are
    row_multiple: int  # the rows that a product works on are rounded up to this
    unit_stride: int
    row_stride: int
    z: int  # the head's z, y and weight, which always have their rows in the lanes
    y: int
    weight: int
    head_stride: int
    spare: int  # room for a layer's values or weights, transposed, or for a Jacobian's passes
    spare_stride: int
    n_values: int

    # The addresses of routines, or 0 for those that the plan's use does not need.
    forward_few: int = 0  # the whole forward pass, with activations and an output of its own kind
    affine_in_place: int = 0  # the first layer, for an X in C order and in the model's dtype
    two_layers: int = 0  # the last two together
    output: int = 0
    score: int = 0
    loss_gradient: int = 0


@record
class Features(Record):
    """How to read an X. For a sparse one, the pointer to X is that to its nonzero values."""

    is_sparse: bool = False
    load: int = 0  # the address of the routine for a dense X's dtype
    itemsize: int = 0
    row_stride: int = 0
    column_stride: int = 0
    columns: Indices = None  # these two are a `Sparse`'s
    starts: Integers = None


@record
class Block(Record):
    """A worker's own. It lies at the start of the worker's scratch, and its values follow it."""

    size, is_scratch = 256, True
    plan: Plan
    values: Reals

    # The data, and the rows of it that are loaded: `count` from position `first` on.
    X: Bytes
    is_sparse: bool  # these seven are the `Features`
    load: int
    itemsize: int
    row_stride: int
    column_stride: int
    columns: Indices
    starts: Integers
    y: Reals
    weight: Reals  # null if each row's is 1
    order: Indices  # the row at each position, or null for the rows as they lie
    order_end: int
    first: int
    count: int

    # The network's numbers.
    params: Reals
    merged: Reals
    next_params: Reals  # the next member's, to prefetch; or null
    first_z: Reals  # null, unless the first layer has been done for several candidates at once

    d_inputs: Reals  # receives the gradient at the rows of X, unless it is null

    # Dropout.
    drop_threshold: int  # 0 for none
    drop_key: int
    keep_scale: float
    batch_start: int  # the position of the batch's first row

    task: int
    faults: int  # blocks of X that were not finite
    tasks_done: int
    float_mode: int  # the caller's, to go back to


@inlined
def use_data(
    block: Block, plan: Plan, features: Features, X: Bytes, y: Reals, weight: Reals
) -> None:
    block.plan = plan
    block.X = X
    block.is_sparse = features.is_sparse
    block.load = features.load
    block.itemsize = features.itemsize
    block.row_stride = features.row_stride
    block.column_stride = features.column_stride
    block.columns = features.columns
    block.starts = features.starts
    block.y = y
    block.weight = weight


@inlined
def units_at(block: Block, offset: int) -> View:
    """The block's values from this place on, units x rows."""
    return View(block.values + offset, block.plan.unit_stride, block.plan.row_stride)


@inlined
def head_lines(block: Block, offset: int) -> View:
    """As `units_at`, for values whose rows always lie in the lanes."""
    return View(block.values + offset, block.plan.head_stride, 1)


@inlined
def logits_of(block: Block) -> Logits:
    plan, values = block.plan, block.values
    return Logits(
        values + plan.z,
        values + plan.y,
        values + plan.weight,
        bool(block.weight),
        plan.head_stride,
        plan.n_outputs,
        block.count,
        plan.loss_parameter,
    )


@inlined
def locate(block: Block, offset: int) -> Any:
    """The address of a matrix among the parameters or the merged values."""
    n_params = block.plan.n_params
    return block.params + offset if offset < n_params else block.merged + (offset - n_params)
