"""The backend interface on the CPU kernels: chooses plans, and cuts work into tasks."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.cpu import evaluate as kernels
from numbann.kernels.cpu import tables
from numbann.kernels.cpu.launcher import PARALLEL_WORK, Kernel, thread_count
from numbann.kernels.cpu.plans import Plan, Use, make_plan, round_up
from numbann.kernels.cpu.scratch import make_scratch
from numbann.kernels.cpu.trainer import CpuTrainer, mean_gradient
from numbann.kernels.folding import plan_folding
from numbann.kernels.generator import GROUP
from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix, Scores, Sparse

FLOATS = np.dtype(np.float32), np.dtype(np.float64)
MOST_SEGMENTS = 64  # unless they would be longer than this many multiply-adds:
TASK_WORK = 10**9
TASKS_PER_THREAD = 8
LARGEST_GROUP = 30  # whole tiles
GROUP_BYTES = 2**17  # a group's parameters stay in the second-level cache
SCAN_SPAN = 2**16
NOISE_COST = 64  # multiply-adds that one random number is worth


class Inference(NamedTuple):
    """How to run a model on some number of rows. The number of candidates plays no part in it."""

    plan: Plan
    work: int  # multiply-adds for one member
    segment: int  # rows, in whole blocks
    segments: int


class CpuBackend(Backend):
    trainer = CpuTrainer

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._inference = lru_cache(maxsize=16)(self._plan_inference)
        vars(self)["shortcut"] = lru_cache(maxsize=16)(self.shortcut)

    def _plan_inference(self, rows: int, nonzeros: int | None) -> Inference:
        work = rows * row_cost(plan_folding(self.model, rows).layers, nonzeros)
        wanted = min(max(MOST_SEGMENTS, work // TASK_WORK), int(work / PARALLEL_WORK) + 1)
        # Rows that would fit one block are still halved if they are work for two threads.
        stretch = -(-rows // 2) if wanted > 2 and rows >= 4 else rows
        plan = make_plan(self.model, Use(stretch, nonzeros is not None, rows))
        segment = round_up(-(-rows // wanted), plan.capacity)
        return Inference(plan, work, segment, -(-rows // segment))

    @cached_property
    def _ones(self) -> Array:
        return np.ones(self.model.n_params, self.model.dtype)

    def _prepare(self, X: Matrix) -> Inference:
        if type(X) is not Sparse:
            return self._inference(len(X), None)
        self._refuse(not self.all_finite(X))
        return self._inference(X.shape[0], nonzeros_per_row(X))

    def _refuse(self, faults: int) -> None:
        if faults:
            raise NonFiniteError.of("X", self.model.dtype)

    def _run(
        self, kernel: Kernel, job: tuple[Any, ...], tasks: int, work: int, threads: int
    ) -> None:
        """Launch a job's tasks in ranges, between which Python sees Ctrl-C."""
        step = threads * max(1, 8 * TASK_WORK * tasks // work)
        for first in range(0, tasks, step):
            limits = first, min(first + step, tasks)
            self._refuse(kernel.run(self.model.dtype, (limits, *job), threads))

    def reads_in_place(self, X: Array) -> bool:
        return X.dtype in FLOATS and X.flags.forc

    def extremes(self, values: Array) -> tuple[float, float]:
        if values.size > SCAN_SPAN:
            ends = np.empty((-(-values.size // SCAN_SPAN), 2))
            threads = thread_count(4 * values.size, len(ends))
            kernels.scan.run(values.dtype, (values, values.size, SCAN_SPAN, ends), threads)
            values = ends
        return super().extremes(values)

    def forward(self, params: Array, X: Matrix, out: Array) -> None:
        plan, work, segment, segments = self._prepare(X)
        members = 1 if params.ndim == 1 else len(params)
        threads = thread_count(members * work, members * segments)
        scratch = make_scratch((plan.size + plan.derived) * params.itemsize, threads)
        features, rows = tables.features(X), X.shape[0]
        job = plan, scratch, params, features, rows, segment, out
        self._run(kernels.forward, job, members * segments, members * work, threads)

    def shortcut(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Callable[[Array, Array], Array] | None:
        model, size = self.model, dtype.itemsize
        rows, columns = shape[0] if len(shape) == 2 else 1, model.sizes[0]
        if dtype not in FLOATS or shape not in ((columns,), (rows, columns)) or rows == 0:
            return None
        plan, work, *_ = self._inference(rows, None)
        if work > PARALLEL_WORK or any(stride % size for stride in strides):
            return None
        real, out_shape = model.dtype, (*shape[:-1], model.sizes[-1])
        start, room = kernels.forward[real], plan.size + plan.derived + 16
        row_step, column_step = strides[0] // size, strides[-1] // size

        def forward(params: Array, X: Array) -> Array:
            out, scratch = np.empty(out_shape, real), (np.empty(room, real), 0)
            features = (X, size, row_step, column_step), None, None, None
            if start(((0, 1), plan, scratch, params, features, rows, rows, out), None):
                self._refuse(True)
            return out

        return forward

    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        model, count = self.model, len(candidates)
        plan, work, segment, segments = self._prepare(data.X)
        own = plan.derived
        if isinstance(candidates, Draws):
            source: tuple[Any, ...] = None, tables.noise(candidates), candidates.start
            own, work = own + model.n_params, work + NOISE_COST * model.n_params
        else:
            source = candidates, tables.noise(None), 0
        threads = thread_count(count * work, count * segments)
        # Many candidates give enough tasks in groups over all rows; few need the rows split too.
        tasks = max(TASKS_PER_THREAD * threads if threads > 1 else 1, count * work // TASK_WORK)
        fitting = GROUP_BYTES // ((model.n_params + plan.derived) * model.dtype.itemsize)
        group = max(1, min(LARGEST_GROUP, fitting, count * segments // tasks, count))
        spans = min(segments, -(-tasks // -(-count // group)))
        step, first_z = round_up(own, 16), -1
        if group > 3 and plan.row_step == 1:
            fan_in, fan_out = plan.layers[0].item()[:2]
            if fan_out < 4 and fan_in >= 32:
                step, first_z = step + fan_out * plan.unit_step, step
        scratch = make_scratch((plan.size + group * step) * model.dtype.itemsize, threads)
        population, sums = (*source, count, group, step, first_z), np.zeros((2, count, segments))
        span = -(-segments // spans) * segment
        job = plan, scratch, tables.table(data), population, segment, span, sums
        tasks = -(-count // group) * -(-data.size // span)
        self._run(kernels.evaluate, job, tasks, count * work, threads)
        loss, right = sums[:, :, 0] if segments == 1 else np.add.reduce(sums, axis=2)
        return Scores.from_sums(model, data, loss, right)

    def _draw(
        self, noise: Any, start: int, count: int, out: Array | None, weights: Array | None
    ) -> None:
        size = self.model.n_params
        span = 4 * GROUP * (4 if out is None else 256)
        group = count if out is None else max(1, span // size)
        tasks = -(-size // span) * -(-count // group)
        job = (noise, start, count, size, span, group, out, weights)
        kernels.sample.run(self.model.dtype, job, thread_count(NOISE_COST * count * size, tasks))

    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        if isinstance(candidates, Draws):
            self._draw(tables.noise(candidates), candidates.start, candidates.count, out, None)
        else:
            out[...] = candidates

    def weigh_noise(self, draws: Draws, weights: Array) -> Array:
        total = np.zeros(len(draws.center), self.model.dtype)
        noise = tables.noise(Draws(total, self._ones, draws.key, 0, 0, draws.normal))
        self._draw(noise, 0, len(weights), None, weights)
        return total

    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        if type(data.X) is Sparse:
            self._refuse(not self.all_finite(data.X))
        loss, gradient, faults = mean_gradient(self.model, params, data)
        self._refuse(faults)
        return loss, gradient
