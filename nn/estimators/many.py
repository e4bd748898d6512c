"""`fit_many`."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import check_random_state, indexable

from numbann.checks.frames import take_rows
from numbann.estimators.base import BaseMLP
from numbann.estimators.fitting import Snapshot
from numbann.estimators.problem import Dataset, Extras
from numbann.estimators.waves import SEEDS, Task, fit_in_waves, in_shares

Estimator = TypeVar("Estimator", bound=BaseMLP)


class Entry(NamedTuple):
    """One estimator of the call, before its rows are copied out."""

    number: int
    estimator: Any
    rows: Any
    random_state: Any


def random_states(estimators: Sequence[BaseMLP]) -> list[Any]:
    """What each is fitted with, on any worker: a seed, or a stream that it has to itself."""
    states: list[Any] = [each.random_state for each in estimators]
    streams = {
        number: check_random_state(state)
        for number, state in enumerate(states)
        if not isinstance(state, int | np.integer)
    }
    users = Counter(streams.values())
    for number, stream in streams.items():
        states[number] = stream if users[stream] == 1 else int(stream.randint(SEEDS))
    return states


def select(X: Any, y: Any, weight: Any, rows: Any) -> Dataset:
    if rows is not None:
        rows = np.asarray(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "biu" or not len(rows):
            raise ValueError("each of rows must be None, or a 1-D array of row indices or booleans")
        try:
            rows = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))[rows]  # as indices
            X, y, weight = (take_rows(each, rows) for each in (X, y, weight))
        except IndexError as error:
            raise ValueError(f"rows does not fit X: {error}") from None
    return Dataset(X, y, Extras(weight))


def fit_entries(X: Any, y: Any, weight: Any, entries: Sequence[Entry]) -> list[Any]:
    """For each entry, its fitted estimator, its random state afterwards, and its error or None."""
    held: WeakValueDictionary[int, Dataset] = WeakValueDictionary()  # while a wave uses them
    latest = entries[:1]

    def tasks() -> Iterator[Task]:
        nonlocal latest
        for entry in entries:
            latest, key = [entry], id(entry.rows)
            yield Task(
                entry.estimator,
                held.get(key) or held.setdefault(key, select(X, y, weight, entry.rows)),
                entry.random_state,
            )

    def finish(task: Task, error: Exception | None) -> tuple[Any, Any, Exception | None]:
        return task.estimator, task.random_state, error and error.with_traceback(None)

    snapshots = [Snapshot(entry.estimator) for entry in entries]
    try:
        return list(fit_in_waves(tasks(), finish))
    except Exception as error:
        for snapshot in snapshots:
            snapshot.restore()
        error.add_note(f"(in estimators[{latest[0].number}])")
        raise


def fit_many(
    estimators: Sequence[Estimator],
    X: ArrayLike,
    y: ArrayLike,
    rows: Sequence[ArrayLike | None] | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> list[Estimator]:
    """Fit estimators together, in place, each as its own `fit` would.

    They train in waves that need about 256 MiB each, besides the data and the fitted models.

    Parameters
    ----------
    estimators : sequence of MLPClassifier or MLPRegressor
        They may differ in layers, settings and seed.
    X, y, sample_weight
        As for `fit`.
    rows : sequence, optional
        For each estimator, the indices of the rows that it trains on, or None for all.
    n_jobs : int, optional
        Hand shares of the estimators to this many joblib workers. One process already uses every
        core, so this is for a cluster.

    Returns
    -------
    list
        The estimators. One that diverges gets a FitFailedWarning and NaN as its `loss_`, and does
        not affect the others.
    """
    members = list(estimators)
    if strangers := [each for each in members if not isinstance(each, BaseMLP)]:
        raise TypeError(
            f"estimators must be numbann's MLPClassifier or MLPRegressor, not {strangers[0]!r}"
        )
    if len(set(map(id, members))) < len(members):
        raise ValueError("estimators has the same object twice: give each member its own")
    picks = [None] * len(members) if rows is None else list(rows)
    if len(picks) != len(members):
        raise ValueError(f"rows has {len(picks)} entries for {len(members)} estimators")
    X, y, sample_weight = indexable(X, y, sample_weight)
    for member in members:  # now, and not after the waves before its own
        member._check_parameters(member)
    entries = [*map(Entry, range(len(members)), members, picks, random_states(members))]
    results = in_shares(partial(fit_entries, X, y, sample_weight), entries, n_jobs)
    for (_, member, _, stream), (fitted, advanced, _) in zip(entries, results, strict=True):
        if fitted is not member:  # a worker's copy
            member.__dict__ = fitted.__dict__ | {"random_state": member.random_state}
            if isinstance(stream, np.random.RandomState):
                stream.set_state(advanced.get_state(legacy=False))
    for number, (_, _, error) in enumerate(results):
        if isinstance(error, Warning):  # the caller has turned it into an error
            raise error
        if error is not None:
            warnings.warn(f"estimators[{number}] failed: {error}", FitFailedWarning, stacklevel=2)
    return members
