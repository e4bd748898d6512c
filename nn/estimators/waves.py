"""Trains estimators together, as many at a time as a memory budget allows."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from sklearn.utils.parallel import Parallel, delayed

from numbann.checks.arguments import worker_count
from numbann.estimators.base import BaseMLP
from numbann.estimators.fitting import Fitting, prepare
from numbann.estimators.problem import Dataset
from numbann.estimators.stochastic import Stochastic
from numbann.kernels.operands import Sparse
from numbann.training.driver import train_together

WAVE_BYTES = 256 * 2**20  # a wave takes no more members once they need this much
# What a member needs while it trains: its parameters, their gradients, moments and best values...
PARAMETER_COPIES = 9
ROW_BYTES = 24  # ... each row's weight, place in the order and start in a sparse matrix ...
MEMBER_BYTES = 2**15  # ... and its Python objects
SEEDS = 2**31 - 1  # members cannot take turns on one random stream, so each draws a seed from it

Item = TypeVar("Item")
Result = TypeVar("Result")


class Task(NamedTuple):
    """An estimator and the arguments of its `fit`."""

    estimator: Any
    dataset: Dataset
    random_state: Any  # stands in for the estimator's own during the fit


class Entrant(NamedTuple):
    """A task in a wave. With neither of the others, it is a subclass with a `fit` of its own."""

    task: Task
    fitting: Fitting | None = None
    error: Exception | None = None


def with_random_state(task: Task, call: Callable[[], Result]) -> Result:
    own, task.estimator.random_state = task.estimator.random_state, task.random_state
    try:
        return call()
    finally:
        task.estimator.random_state = own


def enrol(task: Task) -> Entrant:
    if type(task.estimator).fit is not BaseMLP.fit:
        return Entrant(task)
    try:
        fitting = with_random_state(task, lambda: prepare(task.estimator, task.dataset))
    except Exception as error:
        return Entrant(task, error=error)
    fitting.before.attributes["random_state"] = task.estimator.random_state
    return Entrant(task, fitting)


def memory_needed(entrant: Entrant, datasets: set[Dataset]) -> int:
    """Bytes that the member adds to a wave that has these datasets. The first one is free."""
    if entrant.fitting is None:
        return WAVE_BYTES if entrant.error is None else MEMBER_BYTES
    params, (X, y, *_) = entrant.fitting.problem.params, entrant.fitting.problem.data
    own = PARAMETER_COPIES * params.nbytes + y.nbytes + ROW_BYTES * len(y) + MEMBER_BYTES
    if not datasets or entrant.task.dataset in datasets:
        return own
    return own + int(X.values.nbytes + X.columns.nbytes if type(X) is Sparse else X.nbytes)


def fit_in_waves(
    tasks: Iterable[Task], finish: Callable[[Task, Exception | None], Result], strict: bool
) -> Iterator[Result]:
    """Fit each task, and yield what `finish` makes of it and of its error, if any.

    A task is taken only when its wave forms, and is not held after it. With `strict`, bad input
    raises, and the members of its wave are as they were.
    """
    tasks = iter(tasks)
    while wave := next_wave(tasks, strict):
        solve([entrant.fitting for entrant in wave if entrant.fitting])
        while wave:
            yield finish(wave[0].task, conclude(wave.pop(0)))


def next_wave(tasks: Iterator[Task], strict: bool) -> list[Entrant]:
    wave: list[Entrant] = []
    datasets: set[Dataset] = set()
    size = 0
    try:
        while size < WAVE_BYTES and (task := next(tasks, None)):
            wave.append(entrant := enrol(task))
            if strict and entrant.error:
                raise entrant.error
            size += memory_needed(entrant, datasets)
            datasets.add(task.dataset)
    except BaseException:
        for entrant in wave:
            if entrant.fitting:
                entrant.fitting.before.restore()
        raise
    return wave


def solve(fittings: Sequence[Fitting]) -> None:
    solvers = [fitting.solver for fitting in fittings]
    try:
        together = [solver for solver in solvers if type(solver) is Stochastic]
        train_together([solver.member for solver in together])
        for solver in together:
            solver.print_progress()
        for solver in solvers:
            if type(solver) is not Stochastic:
                solver.solve()
    except BaseException:
        for fitting in fittings:
            fitting.salvage()
        raise
    for fitting in fittings:
        fitting.record()


def conclude(entrant: Entrant) -> Exception | None:
    task, fitting, error = entrant
    try:
        if fitting:
            fitting.judge()
        elif error is None:
            X, y, extras = task.dataset.X, task.dataset.y, task.dataset.extras._asdict()
            given = {name: value for name, value in extras.items() if value is not None}
            with_random_state(task, lambda: task.estimator.fit(X, y, **given))
    except Exception as failure:
        return failure
    return error


def in_shards(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """`work(items)`, with the items dealt out to joblib's workers if there are several."""
    workers = min(worker_count(n_jobs), len(items))
    if workers <= 1:
        return work(items)
    calls = (delayed(with_warnings)(work, items[k::workers]) for k in range(workers))
    results: list[Any] = [None] * len(items)
    for k, (shard, messages) in enumerate(Parallel(workers)(calls)):
        results[k::workers] = shard
        for message in messages:
            warnings.warn(message, stacklevel=3)
    return results


def with_warnings(work: Callable[[Any], Result], items: Any) -> tuple[Result, list[Any]]:
    """On a worker: the result, and the warnings to show at home."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return work(items), [each.message for each in caught]
