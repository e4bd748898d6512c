"""Scores candidates in slices, and keeps the best: here, or in shards on joblib's workers."""

import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from numbann import progress
from numbann.kernels import open_backend
from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix, Scores
from numbann.progress import Monitor, Pace

LARGEST_SLICE = 2**15  # candidates, which bounds a search's memory
SHARD_WORK = 1e11  # multiply-adds: a second or two of one core
NO_FINITE_FITNESS = "every candidate's fitness is NaN or infinite"


class Improvements(NamedTuple):
    """Each candidate whose loss was lower than that of all before it."""

    index: Array  # type: ignore[assignment]
    loss: Array
    accuracy: Array

    @property
    def fitness(self) -> Array:
        """Minus the loss: what a `fitness` function gave, in its own sign."""
        return 0.0 - self.loss


Parts = Generator[tuple[int, Improvements], None, None]


class SearchResult(NamedTuple):
    """The winner of a search, and the way there."""

    index: int  # type: ignore[assignment]
    loss: float
    accuracy: float
    improvements: Improvements

    @property
    def fitness(self) -> float:
        """Minus the loss: what a `fitness` function gave, in its own sign."""
        return 0.0 - self.loss


def candidate_cost(model: Model, data: Data) -> int:
    """Drawing a candidate is worth a few dozen rows."""
    return (data.size + 32) * row_cost(model.layers, nonzeros_per_row(data.X))


def is_one_slice(count: int, cost: int) -> bool:
    return count <= LARGEST_SLICE and count * cost <= progress.FIRST_SLICE


def scored_slices(
    score: Callable[[Matrix | Draws], Scores], candidates: Matrix | Draws, cost: int
) -> Iterator[tuple[int, Scores]]:
    """The scores of consecutive slices, each with the index of its first candidate."""
    start, total = 0, len(candidates)
    if is_one_slice(total, cost):
        yield 0, score(candidates)
        return
    pace = Pace(cost, LARGEST_SLICE)
    while start < total:
        stop = min(total, start + pace.size)
        with pace:
            scores = score(candidates[start:stop])
        yield start, scores
        start = stop


def evaluate(backend: Backend, candidates: Matrix | Draws, data: Data) -> Scores:
    cost = candidate_cost(backend.model, data)
    if is_one_slice(len(candidates), cost):
        return backend.evaluate(candidates, data)
    parts = [
        each for _, each in scored_slices(partial(backend.evaluate, data=data), candidates, cost)
    ]
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def improving(loss: Array, bar: float = np.inf) -> Array:
    """The positions of the losses that are finite, below the bar and below all before them."""
    lowest = np.empty(len(loss) + 1)
    lowest[0], lowest[1:] = bar, loss
    np.fmin.accumulate(lowest, out=lowest)  # it passes over NaN
    return (lowest[1:] < lowest[:-1]).nonzero()[0]


def joined(earlier: Improvements | None, later: Improvements) -> Improvements:
    """The improvements of two consecutive ranges of candidates, as those of one."""
    if earlier is None or not len(earlier.index):
        return later
    keep = improving(later.loss, earlier.loss[-1])
    return Improvements(*(np.append(a, b[keep]) for a, b in zip(earlier, later, strict=True)))


def contenders(backend: Backend, candidates: Matrix | Draws, start: int, loss: Array) -> Array:
    """`improving`, less any given candidate with a value that is not finite.

    An infinite bias can hide behind a ReLU, and so have a finite loss.
    """
    found = improving(loss)
    while not isinstance(candidates, Draws):
        rows = (found + start).tolist()
        spoilt = [row - start for row in rows if not backend.all_finite(candidates[row : row + 1])]
        if not spoilt:
            break
        loss[spoilt] = np.nan
        found = improving(loss)
    return found


def local_parts(backend: Backend, candidates: Matrix | Draws, data: Data, first: int = 0) -> Parts:
    """For each slice, the candidates done so far and the slice's own improvements."""
    data, bar = backend.place(data), np.inf

    def score(part: Matrix | Draws) -> Scores:
        return backend.evaluate_contenders(part, data, bar)

    for start, (loss, accuracy) in scored_slices(
        score, candidates, candidate_cost(backend.model, data)
    ):
        found = contenders(backend, candidates, start, loss)
        if len(found):
            bar = min(bar, loss.item(found[-1]))
        yield start + len(loss), Improvements(found + (first + start), loss[found], accuracy[found])


def search_shard(name: str, model: Model, draws: Draws, data: Data) -> tuple[int, Improvements]:
    parts = local_parts(open_backend(name, model), draws, data, draws.start)
    return draws.start + draws.count, reduce(joined, (part for _, part in parts))


def remote_parts(name: str, model: Model, draws: Draws, data: Data, workers: int) -> Parts:
    from joblib import Parallel, delayed

    most = int(SHARD_WORK / candidate_cost(model, data))
    size = max(1, min(len(draws) // workers, most))
    shards = (draws[start : start + size] for start in range(0, len(draws), size))
    jobs = (delayed(search_shard)(name, model, shard, data) for shard in shards)
    results = Parallel(workers, return_as="generator")(jobs)
    try:
        while part := next(results, None):
            yield part
    finally:  # joblib warns of the shards that it cancels, but stopping early is no mistake
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()


def search(
    backend: Backend,
    params: Array,
    candidates: Matrix | Draws,
    parts: Parts,
    monitor: Monitor,
) -> SearchResult:
    """Follow the parts, with the best so far in `params` throughout."""
    found, winner, loss = None, None, np.inf
    with monitor, closing(parts):
        for done, part in parts:
            found = joined(found, part)
            if len(found.index) and found.index.item(-1) != winner:
                winner, loss = found.index.item(-1), found.loss.item(-1)
                backend.sample(candidates[winner : winner + 1], params[None])
            if monitor.stops_at(done, loss):
                break
    if found is None or winner is None:
        if monitor.of_fitness:
            raise ValueError(NO_FINITE_FITNESS)
        raise ValueError(
            "every candidate's loss is NaN or infinite: check the scale of the candidates and of X"
        )
    return SearchResult(winner, loss, found.accuracy.item(-1), found)
