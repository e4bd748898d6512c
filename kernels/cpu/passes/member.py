"""The records of one run in training, as `host.trainer` prepares them."""

from typing import Annotated, Any

from numbann.kernels.cpu.passes.block import Features, Plan
from numbann.kernels.records import (
    Bytes,
    Doubles,
    Indices,
    Integers,
    PointerTo,
    Reals,
    Record,
    record,
)
from numbann.kernels.steps import Coefficients, Settings, State

APART = 192  # bytes: records this long, side by side, share no cache line that is in use

# A member with a loss function goes through each batch twice. Python calls the function between.
LEARNING, PREDICTING, AWAITING_LOSS = range(3)


@record
class Split(Record):
    """How a run's work is split into tasks. That depends only on its shape, never on threads."""

    plan: Plan
    shards: int  # of a batch, each with a gradient of its own
    chunk_rows: int  # the most rows of a batch between two looks at the budget
    shard_stride: int  # from one shard's gradient to the next, and from one moment to the other
    has_totals: bool  # see `sum_gradient`
    update_tasks: int
    validation_plan: Plan  # unused without validation rows
    validation_tasks: int
    validation_chunk_rows: int
    most_tasks: int  # in any phase
    n_values: int  # in a block of either plan


@record
class Dataset(Record):
    """An `operands.Data`."""

    features: Features
    X: Bytes
    y: Reals
    rows: int
    weight: Reals = None
    order: Indices = None


@record
class Phase(Record):
    """What the leader tells its helpers. It also keeps unfinished sums between launches."""

    size = APART
    posted: int = 0  # the phase's serial number, kind and count of tasks, in one word
    is_led: bool = False  # until the leader has finished this launch
    first: int = 0  # the items (rows or parameters) to do
    count: int = 0
    per_task: int = 0
    stage: int = LEARNING
    batch_done: int = 0  # rows
    batch_shards: int = 0  # that the batch has used
    batch_loss: float = 0.0
    validation_loss: float = 0.0  # these two are sums over the epoch's chunks so far
    validation_tally: float = 0.0
    drop_key: int = 0
    step: Annotated[Any, Coefficients] = None


@record
class Outcome(Record):
    """Of one task of a phase."""

    size = APART
    claimed: int = 0  # the last phase for which a worker has taken the task
    finished: int = 0  # ... and for which it has done it
    loss: float = 0.0  # in an update, the squared weights
    tally: float = 0.0


@record
class Member(Record):
    """One `Run`, with the memory that training it needs."""

    split: Split
    settings: Settings
    state: State
    phase: Phase
    outcomes: Annotated[Any, PointerTo(Outcome)]
    training: Dataset
    params: Reals
    vectors: Reals  # the two moments and then each shard's gradient, `shard_stride` apart
    has_loss_function: bool = False

    # These are null if the run has no use for them.
    totals: Doubles = None  # shards x `shard_stride`
    is_weight: Bytes = None  # for L2 and weight decay; padded to whole vectors
    twister: Integers = None  # shuffles `training.order` in place, or else each epoch writes it
    subset: Indices = None  # ... as a permutation of these rows, or else of all
    validation: Annotated[Any, PointerTo(Dataset)] = None
    error_weights: Reals = None
    best: Reals = None
    outputs: Reals = None  # of the batch, for a loss function, whose gradient is `training.y`

    # For one launch.
    budget: int = 0  # rows
    given_loss: float = 0.0  # the batch's, from a loss function
    rates: Doubles = None
    last_rate: int = 0  # its index; it stands for all later steps too
    next_rate: int = 0
    history: Doubles = None
