"""Scores candidates in slices, and keeps the best: here, or in shares on joblib's workers."""

import warnings
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import reduce
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from numbann import progress
from numbann.kernels import open_backend
from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix, Scores
from numbann.progress import Monitor, Pace
from numbann.searching.screening import Screen, is_worth_screening

LARGEST_SLICE = 2**15  # candidates, which bounds a search's memory
SMALLEST_SLICE = 60  # candidates that are scored in full, since each slice reads all of X
SHARE_SECONDS, SHARE_WORK = 1.0, 1e11  # for a joblib worker; multiply-adds take about as long
NO_SCORES = Scores(np.empty(0), np.empty(0))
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


# For each slice or share of the candidates, in order: how many are done, and its own improvements.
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


def evaluate(backend: Backend, candidates: Matrix | Draws, data: Data, cost: int) -> Scores:
    """`backend.evaluate`, in slices. `cost` is the `candidate_cost`."""
    total = len(candidates)
    if is_one_slice(total, cost):
        return backend.evaluate(candidates, data)
    pace, start, parts = Pace(cost, LARGEST_SLICE), 0, []
    while start < total:
        stop = start + max(SMALLEST_SLICE, pace.size)
        with pace:
            parts.append(backend.evaluate(candidates[start:stop], data))
        start = stop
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
    """Score the candidates in this process. `first` is the index that the first one reports."""
    data, cost, total = backend.place(data), candidate_cost(backend.model, data), len(candidates)
    if is_one_slice(total, cost) and not is_worth_screening(total * cost):
        loss, accuracy = backend.evaluate(candidates, data)
        found = contenders(backend, candidates, 0, loss)
        yield total, Improvements(found + first, loss[found], accuracy[found])
        return
    screen, pace, start = Screen(backend, data, cost, total), Pace(cost, LARGEST_SLICE), 0
    while start < total:
        pace.most = int(min(LARGEST_SLICE, screen.largest_slice(start)))
        stop = min(total, start + pace.size)
        with pace:
            kept, positions = screen.survivors(candidates[start:stop])
            loss, accuracy = evaluate(backend, kept, data, cost) if len(kept) else NO_SCORES
        found = contenders(backend, kept, 0, loss)
        screen.learn(loss[found], loss, stop - start)
        yield stop, Improvements(positions[found] + (first + start), loss[found], accuracy[found])
        start = stop


def search_share(name: str, model: Model, draws: Draws, data: Data) -> tuple[Improvements, float]:
    """On a worker: the improvements of a range of the draws, and the seconds that they took."""
    start = perf_counter()
    parts = local_parts(open_backend(name, model), draws, data, draws.start)
    return reduce(joined, (part for _, part in parts)), perf_counter() - start


def remote_parts(name: str, model: Model, draws: Draws, data: Data, workers: int) -> Parts:
    """Shares start as long as scoring in full allows, and grow as far as screening saves time."""
    from joblib import Parallel, delayed

    even = max(1, len(draws) // workers)
    size = least = max(1, min(even, int(SHARE_WORK / candidate_cost(model, data))))
    handed_out: deque[Draws] = deque()

    def jobs() -> Iterator[Any]:
        start = 0
        while len(share := draws[start : start + size]):
            handed_out.append(share)
            start += len(share)
            yield delayed(search_share)(name, model, share, data)

    results = Parallel(workers, return_as="generator")(jobs())
    try:
        while result := next(results, None):
            (found, seconds), share = result, handed_out.popleft()
            size = max(least, min(even, int(len(share) * progress.growth(seconds, SHARE_SECONDS))))
            yield share.start + len(share), found
    finally:  # joblib warns of the shares that it cancels, but stopping early is no mistake
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()


def keep_best(
    backend: Backend, params: Array, candidates: Matrix | Draws, parts: Parts, monitor: Monitor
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
