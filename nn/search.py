"""Scores candidates in slices, and keeps the best: here, or in shards on joblib's workers."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.cost import nonzeros_per_row, row_cost
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix, Scores
from numbann.progress import FIRST_SLICE, Monitor, Pace

LARGEST_SLICE = 2**15  # candidates, which bounds a search's memory
SHARD_WORK = 1e11  # multiply-adds: a second or two of one core


class Improvements(NamedTuple):
    """Each candidate whose loss was lower than that of all before it."""

    index: Array  # type: ignore[assignment]
    loss: Array
    accuracy: Array


Parts = Generator[tuple[int, Improvements], None, None]


class SearchResult(NamedTuple):
    """The winner of a search, and the way there."""

    index: int  # type: ignore[assignment]
    loss: float
    accuracy: float
    improvements: Improvements


def candidate_cost(model: Model, data: Data) -> int:
    """Drawing a candidate is worth a few dozen rows."""
    return (data.size + 32) * row_cost(model.layers, nonzeros_per_row(data.X))


def scored_slices(
    backend: Backend, candidates: Matrix | Draws, data: Data
) -> Iterator[tuple[int, Scores]]:
    """The scores of consecutive slices, each with the index of its first candidate."""
    start, total = 0, len(candidates)
    pace = Pace(candidate_cost(backend.model, data), LARGEST_SLICE)
    while start < total:
        stop = min(total, start + pace.size)
        with pace:
            scores = backend.evaluate(candidates[start:stop], data)
        yield start, scores
        start = stop


def evaluate(backend: Backend, candidates: Matrix | Draws, data: Data) -> Scores:
    if len(candidates) <= min(LARGEST_SLICE, FIRST_SLICE / candidate_cost(backend.model, data)):
        return backend.evaluate(candidates, data)
    parts = [scores for _, scores in scored_slices(backend, candidates, data)]
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def improving(*parts: Improvements) -> Improvements:
    """Of candidates in order, those with a finite loss below all earlier ones."""
    index, loss, accuracy = map(np.concatenate, zip(*parts, strict=True))
    lowest = np.fmin.accumulate(np.concatenate(([np.inf], loss)))  # it passes over NaN
    keep = lowest[1:] < lowest[:-1]
    return Improvements(index[keep], loss[keep], accuracy[keep])


def disqualify(backend: Backend, candidates: Matrix, part: Improvements) -> None:
    """An infinite bias can hide behind a ReLU. Give a contender with such a value a NaN loss."""
    while True:
        contenders = improving(part).index.tolist()
        spoilt = [i for i in contenders if not backend.all_finite(candidates[i : i + 1])]
        if not spoilt:
            return
        part.loss[np.subtract(spoilt, part.index[0])] = np.nan


def local_parts(backend: Backend, candidates: Matrix | Draws, data: Data, first: int = 0) -> Parts:
    """For each slice, the candidates done so far and the slice's contenders."""
    for start, scores in scored_slices(backend, candidates, backend.place(data)):
        stop = start + len(scores.loss)
        part = Improvements(np.arange(first + start, first + stop), *scores)
        if not isinstance(candidates, Draws):
            disqualify(backend, candidates, part)
        yield stop, part


def search_shard(name: str, model: Model, draws: Draws, data: Data) -> tuple[int, Improvements]:
    parts = local_parts(open_backend(name, model), draws, data, draws.start)
    return draws.start + draws.count, improving(*(improving(part) for _, part in parts))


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
    found, winner = Improvements(np.empty(0, np.int64), np.empty(0), np.empty(0)), None
    with monitor, closing(parts):
        for done, part in parts:
            found = improving(found, part)
            if len(found.index) and found.index[-1] != winner:
                winner = int(found.index[-1])
                backend.sample(candidates[winner : winner + 1], params[None])
            if monitor.stops_at(done, float(found.loss.min(initial=np.inf))):
                break
    if winner is None:
        raise ValueError(
            "every candidate's loss is NaN or infinite: check the scale of the candidates and of X"
        )
    return SearchResult(winner, float(found.loss[-1]), float(found.accuracy[-1]), found)
