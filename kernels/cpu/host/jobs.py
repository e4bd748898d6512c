"""Cuts a call's work into tasks, and prepares the job that tells a kernel of them.

The order of every sum depends only on the shape of the problem. The number of threads may only
change who does which sum.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np

from numbann.kernels.cost import UNIT, goes_forwards, nonzeros_per_row, row_cost
from numbann.kernels.cpu import scan
from numbann.kernels.cpu.evaluate import EvaluateJob
from numbann.kernels.cpu.forward import ForwardJob
from numbann.kernels.cpu.gauss_newton import STRIP, GaussNewtonJob
from numbann.kernels.cpu.gradient import GradientJob
from numbann.kernels.cpu.host.launcher import scratch_bytes
from numbann.kernels.cpu.host.layouts import (
    BACKWARD,
    FEW_OUTPUTS,
    FEW_ROWS,
    JACOBIAN,
    OUTPUTS,
    SCORES,
    VALIDATION,
    WIDEST_VECTOR,
    Use,
    ceil_div,
    fuses_last_two,
    is_narrow,
    line_stride,
    round_up,
)
from numbann.kernels.cpu.host.plans import is_quicker_in_place, make_plan
from numbann.kernels.cpu.host.threads import PARALLEL_WORK
from numbann.kernels.cpu.jacobian import JacobianJob
from numbann.kernels.cpu.passes.backward import LONGEST_SUM
from numbann.kernels.cpu.passes.block import NOWHERE, Features, Plan
from numbann.kernels.cpu.passes.member import Split
from numbann.kernels.cpu.passes.workers import Job
from numbann.kernels.cpu.sample import SampleJob
from numbann.kernels.cpu.screen import ACCOUNT_SIZE, ScreenJob
from numbann.kernels.cpu.vector.copying import load_features
from numbann.kernels.cpu.vector.heads import bet_on_losses, head_variant
from numbann.kernels.generator import GROUP
from numbann.kernels.merging import plan_merging
from numbann.kernels.model import Model
from numbann.kernels.operands import Matrix, Sparse

# Work counts multiply-adds.
TASK_WORK = 10**9  # the most in a task
LAUNCH_TASKS = 4  # of that size for each thread, between which Python sees Ctrl-C
NOISE_COST = 64  # of one random number
READING_COST = 4  # of fetching one parameter, which is the bulk of the work on very few rows
SCAN_COST = 4  # of looking at one value

MOST_SEGMENTS = 64  # unless they would be longer than a task
TASKS_PER_THREAD = 8  # so that the threads end at about the same time
LARGEST_GROUP = 60  # candidates: a whole number of tiles, and no more than the screen has bits
SMALL_GROUP = 18  # candidates: with fewer, loading X shows beside a narrow net's arithmetic
GROUP_BYTES = 2**17  # a group's parameters stay in the second-level cache
SPILLED_GROUP_BYTES = 2**21  # ... or the third, which costs less than loading X for each candidate
LEAST_SHARING = 4  # candidates that repay sharing X, or the tiles of a narrow first layer
SAMPLE_SPAN = 1024 * GROUP  # parameters in a task that writes candidates
NOISE_SPAN = 16 * GROUP  # ... and in one that adds up the noise of them all

GAUSS_NEWTON_ROWS = 96  # in a block: enough to repay loading and storing the result's tiles
BAND_COLUMNS = 400  # of the result on average: with fewer, each band's own passes would show

SHARD_WORK = 30_000  # the least of a forward pass that is worth a task
HALF_BATCH_ROWS = 16  # the fewest in each of two shards
SHARD_ROWS = 128  # beyond two shards, the fewest that repay another copy of the gradient
MOST_SHARDS = 8
SHARDED_PARAMS = 2**21  # beyond two shards, the most in all their gradients
GRADIENT_COST = 4  # of clearing and adding one value of a shard's gradient
UPDATE_PARAMS = 1024  # the fewest that are worth a task
CACHED_PARAMS = 2**16  # an update with more is cut up further than the batch is
MOST_TASKS = 16  # in a phase of training
CHUNK_WORK = 5e8  # of a forward pass
VALIDATION_CHUNK_WORK = 3e7  # less, since the many members of a grid search validate at once


class Shape(NamedTuple):
    """All that the split into tasks needs to know of an X."""

    rows: int
    nonzeros: int | None  # in a row, or None for a dense X

    @classmethod
    def of(cls, X: Matrix) -> "Shape":
        return cls(X.shape[-2] if len(X.shape) > 1 else 1, nonzeros_per_row(X))


@lru_cache(maxsize=256)
def dense_features(real: np.dtype[Any], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Features:
    row_stride, column_stride = (stride // dtype.itemsize for stride in (0, *strides)[-2:])
    load = load_features.variant(real, dtype.name)
    return Features(
        load=load, itemsize=dtype.itemsize, row_stride=row_stride, column_stride=column_stride
    )


def features_of(X: Matrix, real: np.dtype[Any]) -> Features:
    if type(X) is Sparse:
        return Features(is_sparse=True, columns=X.columns, starts=X.starts)
    return dense_features(real, X.dtype, X.strides)


def is_in_c_order(X: Matrix, dtype: np.dtype[Any]) -> bool:
    if type(X) is Sparse or X.dtype != dtype:
        return False
    return bool(X.strides[-2:] == (X.shape[-1] * dtype.itemsize, dtype.itemsize))


def sized(tasks: int, work: float, values: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields of a `Job` whose workers each need this many values of scratch."""
    per_thread = max(1, int(LAUNCH_TASKS * TASK_WORK * tasks / work))
    return {
        "tasks": tasks,
        "tasks_per_launch": min(tasks, numba.config.NUMBA_NUM_THREADS * per_thread),
        "work": work,
        "scratch_bytes": scratch_bytes(values, dtype),
    }


def segmented(
    model: Model, purpose: int, X: Matrix, readers: int, may_halve: bool = True
) -> tuple[Plan, int, int]:
    """A plan for fixed parameters, the work of one member, and the rows in a segment.

    `readers` is the number of members that could share a block of X once it is loaded.
    Unless it `may_halve` them, few rows stay in one block, and so read the parameters once.
    """
    rows, nonzeros = Shape.of(X)
    layers = plan_merging(model, rows).layers
    work = rows * row_cost(layers, nonzeros) + READING_COST * model.n_params
    segments = min(max(MOST_SEGMENTS, work // TASK_WORK), int(work / PARALLEL_WORK) + 1)
    # Rows that would fit one block are still halved if they are work for two threads.
    in_one_go = ceil_div(rows, 2) if may_halve and segments > 2 and rows >= 4 else rows
    use = Use(purpose, in_one_go, nonzeros is not None, 0 if purpose == FEW_OUTPUTS else rows)
    has_own_first = purpose == FEW_OUTPUTS or (
        len(layers) == 2 and fuses_last_two(model, layers, use)
    )
    if readers == 1 and not has_own_first and is_in_c_order(X, model.dtype):
        use = use._replace(
            in_place=is_quicker_in_place(layers[0], model.dtype, math.prod(X.shape[:-1]))
        )
    plan = make_plan(model, use)
    return plan, work, round_up(ceil_div(rows, segments), plan.capacity)


def forward_job(model: Model, X: Matrix, members: int) -> ForwardJob:
    (rows, nonzeros), has_own_rows = Shape.of(X), len(X.shape) == 3
    are_few = rows <= FEW_ROWS and nonzeros is None
    readers = 1 if are_few or has_own_rows else members
    purpose = FEW_OUTPUTS if are_few else OUTPUTS
    plan, work, segment_rows = segmented(model, purpose, X, readers, may_halve=members == 1)
    segments = ceil_div(rows, segment_rows)
    most = largest_group(members, segments, tasks_wanted(members * work))
    fields = grouped(model, plan, X, members, False, most, shares_blocks=readers > 1)
    tasks = ceil_div(members, fields["group"]) * segments
    values = plan.n_values + fields["group"] * fields["slot_size"]
    return ForwardJob(
        shares_blocks=readers > 1,
        prefetches=members * model.n_params * model.dtype.itemsize > SPILLED_GROUP_BYTES,
        member_bytes=X.strides[0] if has_own_rows else 0,
        segment_rows=segment_rows,
        segments=segments,
        **fields,
        **sized(tasks, members * work, values, model.dtype),
    )


def jacobian_job(model: Model, X: Matrix) -> JacobianJob:
    rows = Shape.of(X).rows
    least_passes = rows * min(model.sizes[0], model.sizes[-1])  # each is as a row's forward pass
    layers = plan_merging(model, least_passes).layers
    passes = 1 + model.sizes[0 if goes_forwards(model, layers) else -1]
    work = rows * passes * row_cost(layers)
    segments = min(max(MOST_SEGMENTS, work // TASK_WORK), int(work / PARALLEL_WORK) + 1)
    plan = make_plan(model, Use(JACOBIAN, ceil_div(rows, min(2, segments)), False, least_passes))
    segment_rows = round_up(ceil_div(rows, segments), plan.capacity)
    return JacobianJob(
        plan=plan,
        features=features_of(X, model.dtype),
        rows=rows,
        segment_rows=segment_rows,
        **sized(ceil_div(rows, segment_rows), work, plan.n_values + plan.n_merged, model.dtype),
    )


def tasks_wanted(work: float) -> int:
    """Enough to keep the threads busy to the end, and none of them too long."""
    threads = min(numba.config.NUMBA_NUM_THREADS, int(work / PARALLEL_WORK))
    return max(TASKS_PER_THREAD * threads if threads > 1 else 1, int(work // TASK_WORK))


def largest_group(members: int, segments: int, tasks: int) -> int:
    """To give about this many tasks. Each group loads X anew, so small ones may give fewer."""
    enough = min(SMALL_GROUP, members * segments // ceil_div(tasks, TASKS_PER_THREAD // 2))
    return max(members * segments // tasks, enough)


def grouped(
    model: Model,
    plan: Plan,
    X: Matrix,
    candidates: int,
    draws: bool,
    most: int,
    shares_blocks: bool = True,
    paired: bool = False,
) -> dict[str, Any]:
    """The fields of a `CandidatesJob`, with at most this many candidates in a group."""
    each_bytes = (model.n_params + plan.n_merged) * model.dtype.itemsize
    fitting = GROUP_BYTES // each_bytes
    if not draws:
        fitting = max(fitting, min(LEAST_SHARING, SPILLED_GROUP_BYTES // each_bytes))
    group = max(1, min(LARGEST_GROUP, fitting, most, candidates))
    group = max(2, group // 2 * 2) if paired else group
    first, slot_merged = plan.layers[0], draws * model.n_params
    slot_size, slot_first_z = round_up(slot_merged + plan.n_merged, WIDEST_VECTOR), NOWHERE
    can_share = shares_blocks and group >= LEAST_SHARING and plan.rows_in_lanes
    is_fused = plan.two_layers and plan.depth == 2
    if can_share and not is_fused and is_narrow(first.fan_in, first.fan_out):
        slot_size, slot_first_z = slot_size + first.fan_out * plan.unit_stride, slot_size
    return {
        "plan": plan,
        "features": features_of(X, model.dtype),
        "rows": Shape.of(X).rows,
        "candidates": candidates,
        "draws": draws,
        "group": group,
        "paired": paired,
        "first_is_alone": False,
        "slot_size": slot_size,
        "slot_merged": slot_merged,
        "slot_first_z": slot_first_z,
    }


def evaluate_job(
    model: Model, X: Matrix, candidates: int, draws: bool, first_pair: int | None = None
) -> EvaluateJob:
    """Many candidates give enough tasks in groups over all rows. Few need the rows split too.

    Mirrored candidates come in pairs from position `first_pair` on, which is 0 or 1.
    """
    rows = Shape.of(X).rows
    plan, work, segment_rows = segmented(model, SCORES, X, candidates)
    work = candidates * (work + draws * NOISE_COST * model.n_params)
    segments, wanted = ceil_div(rows, segment_rows), tasks_wanted(work)
    # Pairs save half the noise, but a candidate that is alone reads X for itself.
    if candidates * NOISE_COST * model.n_params < rows * UNIT * model.sizes[0]:
        first_pair = None
    most, alone = largest_group(candidates, segments, wanted), first_pair or 0
    fields = grouped(model, plan, X, candidates, draws, most, paired=first_pair is not None)
    fields["first_is_alone"] = alone
    groups = alone + ceil_div(candidates - alone, fields["group"])
    spans_wanted = min(segments, ceil_div(wanted, groups))
    span_rows = ceil_div(segments, spans_wanted) * segment_rows
    spans = ceil_div(rows, span_rows)
    values = plan.n_values + fields["group"] * fields["slot_size"]
    return EvaluateJob(
        segment_rows=segment_rows,
        segments=segments,
        span_rows=span_rows,
        spans=spans,
        classifies=model.classifies,
        **fields,
        **sized(groups * spans, work, values, model.dtype),
    )


def screen_job(
    model: Model, X: Matrix, candidates: int, draws: bool, sampled_rows: int, population: int
) -> ScreenJob:
    """The plan is `evaluate_job`'s, so both kernels give a row the same z.

    The work is counted as if no candidate were dropped.
    """
    plan, work, _ = segmented(model, SCORES, X, LEAST_SHARING)  # so that X is not read in place
    work = candidates * (work * sampled_rows // X.shape[0] + draws * NOISE_COST * model.n_params)
    fields = grouped(model, plan, X, candidates, draws, candidates // tasks_wanted(work))
    account_values = ACCOUNT_SIZE * np.dtype(np.float64).itemsize // model.dtype.itemsize
    values = plan.n_values + fields["group"] * (fields["slot_size"] + account_values)
    return ScreenJob(
        sampled_rows=sampled_rows,
        population=population,
        bet=bet_on_losses.variant(model.dtype, head_variant(model)),
        **fields,
        **sized(ceil_div(candidates, fields["group"]), work, values, model.dtype),
    )


def gauss_newton_job(model: Model, X: Matrix) -> GaussNewtonJob:
    """The bands of the lower triangle have about the same area, and each thread gets as many."""
    rows, size, threads = Shape.of(X).rows, model.n_params, numba.config.NUMBA_NUM_THREADS
    plan = make_plan(model, Use(BACKWARD, GAUSS_NEWTON_ROWS, sparse=False))
    row_work = model.sizes[-1] * (size**2 // 2 + 3 * row_cost(model.layers))
    shares = np.linspace(0, 1, 1 + round_up(1 + size // BAND_COLUMNS, threads))
    columns = size * (1 - np.sqrt(1 - shares[:-1]))  # to the left of which those shares lie
    starts = np.minimum(np.rint(columns / STRIP).astype(np.int64), (size - 1) // STRIP) * STRIP
    starts = np.unique(np.append(starts, size))
    bands, chunk_rows = len(starts) - 1, round_up(1 + TASK_WORK // row_work, plan.capacity)
    tasks = bands * ceil_div(rows, chunk_rows)
    values = plan.n_values + STRIP * plan.capacity + size * plan.unit_stride
    return GaussNewtonJob(
        plan=plan,
        features=features_of(X, model.dtype),
        rows=rows,
        chunk_rows=chunk_rows,
        bands=bands,
        band_starts=starts,
        **sized(tasks, rows * row_work, values, model.dtype) | {"tasks_per_launch": bands},
    )


def sample_job(model: Model, candidates: int, summed: bool) -> SampleJob:
    """To write candidates, or to add up their noise in scratch."""
    n_params, span = model.n_params, NOISE_SPAN if summed else SAMPLE_SPAN
    group, spans = candidates if summed else max(1, span // n_params), ceil_div(n_params, span)
    tasks, work = ceil_div(candidates, group) * spans, NOISE_COST * candidates * n_params
    return SampleJob(
        candidates=candidates,
        group=group,
        n_params=n_params,
        span=span,
        spans=spans,
        **sized(tasks, work, summed * span, model.dtype),
    )


def scan_job(count: int, dtype: np.dtype[Any]) -> Job:
    return Job(**sized(ceil_div(count, scan.SPAN), SCAN_COST * count, 0, dtype))


def power_of_two_up_to(limit: float) -> int:
    return 1 << max(0, int(limit).bit_length() - 1)


@lru_cache(maxsize=64)
def split_training(
    model: Model, purpose: int, batch: Shape, validation: Shape | None, dropout: bool
) -> Split:
    (rows, nonzeros), n_params = batch, model.n_params
    cost = row_cost(model.layers, nonzeros)
    limits = (
        MOST_SHARDS,
        max(2, SHARDED_PARAMS // n_params),
        max(min(2, rows // HALF_BATCH_ROWS), rows // SHARD_ROWS),
        rows * cost // SHARD_WORK,
        rows * cost // (GRADIENT_COST * n_params),  # below the others only for sparse rows
    )
    shards = power_of_two_up_to(min(limits))
    shard_rows = ceil_div(rows, shards)
    plan = make_plan(model, Use(purpose, shard_rows, nonzeros is not None, dropout=dropout))
    update_tasks = power_of_two_up_to(
        min(MOST_TASKS, n_params // UPDATE_PARAMS, max(shards, n_params // CACHED_PARAMS))
    )
    validation_plan, validation_tasks, validation_chunk_rows = plan, 0, 0
    if validation is not None:
        validation_cost = row_cost(model.layers, validation.nonzeros)
        validation_tasks = power_of_two_up_to(
            min(MOST_TASKS, validation.rows * validation_cost // (4 * SHARD_WORK))
        )
        use = Use(
            VALIDATION, ceil_div(validation.rows, validation_tasks), validation.nonzeros is not None
        )
        validation_plan = make_plan(model, use)
        validation_chunk_rows = round_up(
            int(VALIDATION_CHUNK_WORK / validation_cost) + 1,
            validation_tasks * validation_plan.capacity,
        )
    whole_blocks = shards * round_up(plan.capacity, WIDEST_VECTOR)
    return Split(
        plan=plan,
        shards=shards,
        chunk_rows=round_up(int(CHUNK_WORK / cost) + 1, whole_blocks),
        shard_stride=line_stride(n_params, model.dtype),
        has_totals=model.dtype == np.float32 and shard_rows > LONGEST_SUM * plan.capacity,
        update_tasks=update_tasks,
        validation_plan=validation_plan,
        validation_tasks=validation_tasks,
        validation_chunk_rows=validation_chunk_rows,
        most_tasks=max(shards, update_tasks, validation_tasks),
        n_values=max(plan.n_values, validation_plan.n_values),
    )


def gradient_job(model: Model, X: Matrix, purpose: int) -> GradientJob:
    """The rows are split as one batch of training would be."""
    shape = Shape.of(X)
    split = split_training(model, purpose, shape, None, False)
    shard_rows = round_up(
        ceil_div(min(shape.rows, split.chunk_rows), split.shards), split.plan.row_multiple
    )
    tasks = ceil_div(shape.rows, shard_rows)
    shards, work = min(split.shards, tasks), 3 * shape.rows * row_cost(model.layers, shape.nonzeros)
    return GradientJob(
        plan=split.plan,
        features=features_of(X, model.dtype),
        rows=shape.rows,
        shards=shards,
        shard_rows=shard_rows,
        shard_stride=split.shard_stride,
        has_totals=split.has_totals,
        **sized(tasks, work, split.plan.n_values, model.dtype) | {"tasks_per_launch": shards},
    )
