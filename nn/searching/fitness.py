"""Calls a user's fitness function on slices of candidates: here, or on joblib's workers."""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from numbann import progress
from numbann.checks import arrays
from numbann.checks.arguments import worker_count
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, allocate
from numbann.kernels.operands import Draws, Matrix
from numbann.searching import search

FitnessFunction = Callable[[Array], Any]

SLICE_VALUES = 2**22  # in the matrix that a function gets, unless one candidate has more
FIRST_SLICE = 2  # candidates: with one, a function that returns a single number would pass
REMOTE_SECONDS = 0.5  # for a slice that joblib shares out: each waits for its slowest worker
# A call can have a large fixed cost, as when NumPy steps all episodes together. A slice may take
# this many times as long as the quickest so far, which keeps that cost to a small share.
QUICKEST_FACTOR = 5


def checked_call(function: FitnessFunction, candidates: Array) -> Array:
    """The fitness of each candidate in a new float64 vector, with NaN where it is not finite."""
    count = len(candidates)
    returned = function(candidates)
    wanted = f"fitness must return one number for each of the {count} candidates that it gets"
    if returned is None:
        raise TypeError(f"{wanted}, not None")
    values = arrays.numeric(returned, "the result of fitness")
    if values.shape not in ((count,), (count, 1)) and not values.size == count == 1:
        raise ValueError(f"{wanted}, not an array of shape {values.shape}")
    values = values.astype(np.float64).reshape(count)
    values[np.isinf(values)] = np.nan
    return values


class Fitness:
    """A user's function. It gets matrices of its own, which it may keep or overwrite.

    It may also try each candidate by assigning it to the network's `params`: they are put back.
    """

    def __init__(
        self, function: FitnessFunction, backend: Backend, params: Array, n_jobs: int | None
    ) -> None:
        if not callable(function):
            raise TypeError(f"fitness must be a function of the candidates, not {function!r}")
        self.function, self.backend, self.workers = function, backend, worker_count(n_jobs)
        self.params = params
        fitting = max(1, SLICE_VALUES // backend.model.n_params)
        self.largest_slice = self.workers * min(fitting, search.LARGEST_SLICE)

    def __call__(self, count: int, fill: Callable[[slice, Array], None]) -> Array:
        """The fitness of `count` candidates. `fill(rows, out)` writes some of them to a matrix."""
        model, found = self.backend.model, []
        for start in range(0, count, self.largest_slice):
            stop = min(count, start + self.largest_slice)
            matrix = allocate((stop - start, model.n_params), model.dtype, "a slice of candidates")
            fill(slice(start, stop), matrix)
            kept = self.params.copy()
            try:
                found += self._shared_out(matrix)
            finally:
                self.params[:] = kept
        return np.concatenate(found)

    def of(self, candidates: Matrix | Draws) -> Array:
        return self(len(candidates), lambda rows, out: self.backend.sample(candidates[rows], out))

    def _shared_out(self, matrix: Array) -> list[Array]:
        if self.workers == 1:
            return [checked_call(self.function, matrix)]
        from joblib import Parallel, delayed

        shares = np.array_split(matrix, min(self.workers, len(matrix)))
        # With a `max_nbytes`, large shares would arrive as read-only files.
        parallel = Parallel(self.workers, batch_size=1, max_nbytes=None)
        return list(parallel(delayed(checked_call)(self.function, share) for share in shares))


def fitness_parts(fitness: Fitness, candidates: Matrix | Draws) -> search.Parts:
    """As `search.local_parts`, with minus the fitness for a loss."""
    workers, total = fitness.workers, len(candidates)
    shortest = progress.SLICE_SECONDS if workers == 1 else REMOTE_SECONDS
    least = max(workers, os.cpu_count() or 1)  # a candidate for each thread of a `prange`
    start, size, quickest = 0, FIRST_SLICE * workers, np.inf
    while start < total:
        began = perf_counter()
        loss = 0.0 - fitness.of(candidates[start : start + min(size, fitness.largest_slice)])
        seconds = perf_counter() - began
        quickest = min(quickest, seconds)
        wanted = len(loss) * progress.growth(seconds, max(shortest, QUICKEST_FACTOR * quickest))
        size = least * max(1, round(wanted / least))
        found = search.contenders(fitness.backend, candidates, start, loss)
        no_accuracy = np.full(len(found), np.nan)
        yield start + len(loss), search.Improvements(start + found, loss[found], no_accuracy)
        start += len(loss)
