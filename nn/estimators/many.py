"""Trains many estimators together."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import _safe_indexing, check_random_state, indexable

from numbann.arguments import worker_count
from numbann.estimators.base import BaseMLP
from numbann.estimators.fitting import Extras, Fitting, UnchangedOnError
from numbann.estimators.stochastic import Stochastic
from numbann.training import train

Estimator = TypeVar("Estimator", bound=BaseMLP)


class Task(NamedTuple):
    """An estimator and the arguments of its `fit`."""

    estimator: Any
    X: Any
    y: Any
    extras: Extras


def prepare(tasks: Sequence[Task], strict: bool) -> Iterator[Fitting | Task | Exception]:
    """A subclass with a `fit` of its own cannot be taken apart, and stays a task."""
    memos: dict[tuple[int, int], dict[Any, Any]] = defaultdict(dict)
    used: set[int] = set()
    for number, (estimator, X, y, extras) in enumerate(tasks):
        if type(estimator).fit is not BaseMLP.fit:
            yield tasks[number]
            continue
        try:
            seed, generator = estimator.random_state, None
            if isinstance(seed, np.random.RandomState | None) and id(seed) in used:
                # Members cannot take turns on one stream, so the later ones get their own from it.
                generator = np.random.RandomState(check_random_state(seed).randint(2**31 - 1))
            used.add(id(seed))
            yield Fitting(estimator, X, y, extras, memo=memos[id(X), id(y)], generator=generator)
        except Exception as error:
            if strict:
                error.add_note(f"(in estimator {number} of those trained together)")
                raise
            yield error


def solve_together(fittings: Sequence[Fitting]) -> None:
    by_trainer = defaultdict(list)
    try:
        for fitting in fittings:
            if isinstance(fitting.solver, Stochastic):
                by_trainer[fitting.problem.backend.trainer].append(fitting.solver)
            else:
                fitting.solver.solve()
        for trainer, solvers in by_trainer.items():
            train(trainer, [solver.run for solver in solvers])
            for solver in solvers:
                solver.print_progress()
    except BaseException:
        for fitting in fittings:
            fitting.salvage()
        raise
    for fitting in fittings:
        fitting.record()


def conclude(member: Fitting | Task | Exception) -> Exception | None:
    try:
        if isinstance(member, Fitting):
            member.judge()
        elif isinstance(member, Task):
            given = {
                key: value for key, value in member.extras._asdict().items() if value is not None
            }
            member.estimator.fit(member.X, member.y, **given)
        else:
            return member
    except Exception as error:
        return error
    return None


def fit_here(tasks: Sequence[Task], strict: bool) -> list[Exception | None]:
    """Each task's error, if any. With `strict`, bad input raises before any estimator changes."""
    with ExitStack() as stack:
        for task in tasks:
            stack.enter_context(UnchangedOnError(task.estimator))
        members = list(prepare(tasks, strict))
    solve_together([each for each in members if isinstance(each, Fitting)])
    return [*map(conclude, members)]


def fit_shard(tasks: Sequence[Task], strict: bool) -> tuple[list[Any], list[Any], list[Any]]:
    """On a worker: the fitted estimators, their errors, and the warnings to show at home."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        errors = fit_here(tasks, strict)
    return [task.estimator for task in tasks], errors, [each.message for each in caught]


def fit_together(tasks: Sequence[Task], n_jobs: int | None, strict: bool) -> list[Exception | None]:
    workers = min(worker_count(n_jobs), len(tasks))
    if workers <= 1:
        return fit_here(tasks, strict)
    shards = Parallel(workers)(
        delayed(fit_shard)(tasks[k::workers], strict) for k in range(workers)
    )
    outcomes: list[Exception | None] = [None] * len(tasks)
    for k, (fitted, errors, messages) in enumerate(shards):
        outcomes[k::workers] = errors
        for task, estimator in zip(tasks[k::workers], fitted, strict=True):
            task.estimator.__dict__ = vars(estimator)
        for message in messages:
            warnings.warn(message, stacklevel=3)
    return outcomes


def select(X: Any, y: Any, weight: Any, rows: Any) -> tuple[Any, Any, Extras]:
    if rows is None:
        return X, y, Extras(weight)
    rows = np.asarray(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "biu" or not len(rows):
        raise ValueError("each of rows must be None, or a 1-D array of row indices or of booleans")
    try:
        X, y, weight = (
            each if each is None else _safe_indexing(each, rows) for each in (X, y, weight)
        )
    except IndexError as error:
        raise ValueError(f"rows does not fit X: {error}") from None
    return X, y, Extras(weight)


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

    Parameters
    ----------
    estimators : sequence of MLPClassifier or MLPRegressor
        They may differ in layers, settings and seed.
    X, y, sample_weight
        As for `fit`.
    rows : sequence, optional
        For each estimator, the indices of the rows that it trains on, or None for all.
    n_jobs : int, optional
        Hand shards of the estimators to this many joblib workers. One process already uses every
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
    distinct = {id(each): each for each in picks}
    selected = {key: select(X, y, sample_weight, each) for key, each in distinct.items()}
    tasks = [Task(member, *selected[id(each)]) for member, each in zip(members, picks, strict=True)]
    for number, error in enumerate(fit_together(tasks, n_jobs, strict=True)):
        if isinstance(error, Warning):  # the caller has turned it into an error
            raise error
        if error is not None:
            warnings.warn(f"estimators[{number}] failed: {error}", FitFailedWarning, stacklevel=2)
    return members
