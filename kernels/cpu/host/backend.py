"""The backend interface on the CPU: each method finds its job, and launches its kernel."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbann.kernels.betting import RowSample
from numbann.kernels.cpu import scan
from numbann.kernels.cpu.compiling.decorators import Kernel
from numbann.kernels.cpu.evaluate import evaluate
from numbann.kernels.cpu.forward import forward
from numbann.kernels.cpu.gauss_newton import gauss_newton
from numbann.kernels.cpu.gradient import gradient
from numbann.kernels.cpu.host import jobs
from numbann.kernels.cpu.host.launcher import AnyJob, Launcher
from numbann.kernels.cpu.host.layouts import BACKWARD, TRAINING
from numbann.kernels.cpu.host.trainer import CpuTrainer
from numbann.kernels.cpu.jacobian import jacobian
from numbann.kernels.cpu.sample import SampleJob, move_center, sample
from numbann.kernels.cpu.screen import screen
from numbann.kernels.cpu.vector.draws import Noise
from numbann.kernels.interface import Backend, Forward, NonFiniteError
from numbann.kernels.model import Array, Model, aligned_empty, allocate
from numbann.kernels.operands import (
    MAX_ROWS,
    Data,
    Draws,
    Matrix,
    Scores,
    Sparse,
    extremes,
    key_words,
)
from numbann.kernels.reference.passes import as_matrix
from numbann.kernels.steps import Coefficients

FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))
MOST_JOBS = 64  # that a backend keeps prepared
DENSE_VALUES = 2**18  # in the part of a sparse X that is made dense at a time


def noise_of(draws: Draws) -> Noise:
    noise = Noise.blank()
    noise.key0, noise.key1 = key_words(draws.key)
    noise.start, noise.normal, noise.mirrored = draws.start, draws.normal, draws.mirrored
    if draws.picks is not None:
        noise.picks = draws.picks
    return noise


def source_of(candidates: Matrix | Draws) -> tuple[Matrix, Array | None, Noise | None]:
    """The `center`, `scale` and `noise` that a `CandidatesJob` goes with."""
    if type(candidates) is Draws:
        return candidates.center, candidates.scale, noise_of(candidates)
    return candidates, None, None


def dense_parts(data: Data) -> Iterator[tuple[Array, Array | None]]:
    """X and the weights: whole, or for a sparse X in consecutive parts that are made dense."""
    if type(data.X) is not Sparse:
        yield data.X, data.weight
        return
    matrix, size = as_matrix(data.X), 1 + DENSE_VALUES // data.X.shape[1]
    for start in range(0, data.size, size):
        rows = slice(start, start + size)
        yield matrix[rows].toarray(), None if data.weight is None else data.weight[rows]


class CpuBackend(Backend):
    trainer = CpuTrainer
    can_screen = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._inputs, self._most_values = model.sizes[0], model.sizes[0] * MAX_ROWS
        self._launchers: dict[tuple[Any, ...], Launcher[Any]] = {}  # by the shape of the call

    def _prepare(self, key: tuple[Any, ...], kernel: Kernel, job: AnyJob) -> Launcher[AnyJob]:
        if len(self._launchers) >= MOST_JOBS:
            self._launchers.clear()
        self._launchers[key] = launcher = Launcher(kernel, self.model.dtype, job)
        return launcher

    def _launcher(
        self, kernel: Kernel, make_job: Callable[..., AnyJob], X: Matrix, *details: Any
    ) -> tuple[Launcher[AnyJob], Array]:
        """For a kernel that reads rows, with the array that it takes as X."""
        if type(X) is Sparse:  # whose job points to its indices, and so is not kept
            if not self.all_finite(X):
                raise NonFiniteError.of("X", self.model.dtype)
            return Launcher(kernel, self.model.dtype, make_job(self.model, X, *details)), X.values
        key = kernel, X.shape, X.strides, X.dtype, details
        launcher = self._launchers.get(key)
        return launcher or self._prepare(key, kernel, make_job(self.model, X, *details)), X

    def _sampler(self, kernel: Kernel, count: int) -> Launcher[SampleJob]:
        key = kernel, count
        launcher = self._launchers.get(key)
        return launcher or self._prepare(
            key, kernel, jobs.sample_job(self.model, count, kernel is move_center)
        )

    def takes_as_it_is(self, X: Array) -> bool:
        shape = X.shape
        fits = 0 < len(shape) <= 3 and shape[-1] == self._inputs and 0 < X.size <= self._most_values
        return fits and X.dtype in FLOATS and X.flags.forc

    def extremes(self, values: Array) -> tuple[float, float]:
        if values.size > scan.SPAN:
            job = jobs.scan_job(values.size, values.dtype)
            of_spans = np.empty((job.tasks, 2))
            Launcher(scan.scan, values.dtype, job).run(values, values.size, of_spans)
            values = of_spans
        return extremes(values)

    def forward(self, params: Array, X: Matrix, out: Array | None = None) -> Array:
        return self.prepare_forward(params, X)(params, X.values if type(X) is Sparse else X, out)

    def prepare_forward(self, params: Array, X: Matrix) -> Forward:
        launcher, _ = self._launcher(forward, jobs.forward_job, X, math.prod(params.shape[:-1]))
        shape, dtype, run = (
            self.model.output_shape(params.shape, X.shape),
            launcher.dtype,
            launcher.run,
        )
        small = launcher.is_small

        def prepared(params: Array, X: Array, out: Array | None) -> Array:
            if out is None:
                out = (
                    np.empty(shape, dtype) if small else allocate(shape, dtype, "the output for X")
                )
            run(params, X, out)
            return out

        return prepared

    def screen(
        self,
        candidates: Matrix | Draws,
        data: Data,
        sample: RowSample,
        best_total: float,
        risk: float,
    ) -> Array:
        details = len(candidates), type(candidates) is Draws, len(sample.rows), sample.population
        launcher, X = self._launcher(screen, jobs.screen_job, data.X, *details)
        source, survives = source_of(candidates), np.empty(len(candidates), bool)
        launcher.run(*source, X, data.y, sample.weight, sample.rows, best_total, risk, survives)
        return survives.nonzero()[0]

    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        count, draws = len(candidates), type(candidates) is Draws
        has_pairs = type(candidates) is Draws and candidates.mirrored and candidates.picks is None
        first_pair = 1 - candidates.start % 2 if has_pairs else None
        launcher, X = self._launcher(evaluate, jobs.evaluate_job, data.X, count, draws, first_pair)
        scores = np.empty((2 * launcher.job.segments, count))
        launcher.run(*source_of(candidates), X, data.y, data.weight, data.total_weight, scores)
        if len(scores) > 2:
            scores = scores[:2].copy()  # which lets the segments' sums go
        return Scores(scores[0], scores[1])

    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        if type(candidates) is Draws:
            launcher = self._sampler(sample, candidates.count)
            launcher.run(*source_of(candidates), out)
        else:
            out[...] = candidates

    def move_center(self, draws: Draws, weights: Array, moments: Array, step: Coefficients) -> None:
        launcher = self._sampler(move_center, len(weights))
        launcher.run(draws.center, draws.scale, noise_of(draws), weights, moments, step)

    def _gradient(
        self, purpose: int, params: Array, data: Data, divisor: float, d_inputs: Array | None
    ) -> tuple[float, Array]:
        launcher, X = self._launcher(gradient, jobs.gradient_job, data.X, purpose)
        job, dtype = launcher.job, launcher.dtype
        shards, size = job.shards, job.shards * job.shard_stride
        gradients = np.empty(len(params), dtype) if shards == 1 else aligned_empty(size, dtype)
        totals, losses = np.empty(size) if job.has_totals else None, np.empty(shards)
        launcher.run(params, X, data.y, data.weight, divisor, gradients, totals, losses, d_inputs)
        return losses.item(0), gradients if shards == 1 else gradients[: len(params)].copy()

    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        return self._gradient(TRAINING, params, data, data.total_weight, None)

    def backward(self, params: Array, X: Matrix, d_outputs: Array) -> tuple[Array, Array]:
        d_inputs = allocate(X.shape, self.model.dtype, "the gradient of X")
        return self._gradient(BACKWARD, params, Data(X, d_outputs), 1.0, d_inputs)[1], d_inputs

    def jacobian(self, params: Array, X: Matrix) -> Array:
        out = self.empty_jacobian(X)
        self._launcher(jacobian, jobs.jacobian_job, X)[0].run(params, X, out)
        return out

    def gauss_newton(self, params: Array, data: Data) -> Array:
        out = np.zeros((len(params), len(params)), self.model.dtype)
        for X, weight in dense_parts(data):
            launcher, _ = self._launcher(gauss_newton, jobs.gauss_newton_job, X)
            launcher.run(params, X, weight, out)
        return out
