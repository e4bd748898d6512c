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
    fitting: Fitting | None = None  # once it is in a wave, unless it has a `fit` of its own


def with_random_state(task: Task, call: Callable[[], Result]) -> Result:
    own, task.estimator.random_state = task.estimator.random_state, task.random_state
    try:
        return call()
    finally:
        task.estimator.random_state = own


def enrol(task: Task) -> Task:
    if type(task.estimator).fit is not BaseMLP.fit:
        return task
    fitting = with_random_state(task, lambda: prepare(task.estimator, task.dataset))
    fitting.before.attributes["random_state"] = task.estimator.random_state
    return task._replace(fitting=fitting)


def memory_needed(task: Task, datasets: set[Dataset]) -> int:
    """Bytes that the member adds to a wave that has these datasets. The first one is free."""
    if task.fitting is None:
        return WAVE_BYTES
    params, (X, y, *_) = task.fitting.problem.params, task.fitting.problem.data
    own = PARAMETER_COPIES * params.nbytes + y.nbytes + ROW_BYTES * len(y) + MEMBER_BYTES
    if not datasets or task.dataset in datasets:
        return own
    return own + int(X.values.nbytes + X.columns.nbytes if type(X) is Sparse else X.nbytes)


def fit_in_waves(
    tasks: Iterable[Task], finish: Callable[[Task, Exception | None], Result]
) -> Iterator[Result]:
    """Fit each task, and yield what `finish` makes of it and of its error, if any.

    A task is taken only when its wave forms, and is not held after it. Bad input raises, and
    the members of its wave are as they were.
    """
    tasks = iter(tasks)
    while wave := next_wave(tasks):
        solve([task.fitting for task in wave if task.fitting])
        while wave:
            yield finish(wave[0], conclude(wave.pop(0)))


def next_wave(tasks: Iterator[Task]) -> list[Task]:
    wave: list[Task] = []
    datasets: set[Dataset] = set()
    size = 0
    try:
        while size < WAVE_BYTES and (task := next(tasks, None)):
            wave.append(enrol(task))
            size += memory_needed(wave[-1], datasets)
            datasets.add(task.dataset)
    except BaseException:
        for task in wave:
            if task.fitting:
                task.fitting.before.restore()
        raise
    return wave


def solve(fittings: Sequence[Fitting]) -> None:
    solvers = [fitting.solver for fitting in fittings]
    try:
        together = [solver for solver in solvers if type(solver) is Stochastic]
        train_together([each.member for each in together])
        for solver in solvers:
            if type(solver) is Stochastic:
                solver.print_progress()
            else:
                solver.solve()
    except BaseException:
        for fitting in fittings:
            fitting.salvage()
        raise
    for fitting in fittings:
        fitting.record()


def conclude(task: Task) -> Exception | None:
    try:
        if task.fitting:
            task.fitting.judge()
        else:
            X, y, extras = task.dataset.X, task.dataset.y, task.dataset.extras._asdict()
            given = {name: value for name, value in extras.items() if value is not None}
            with_random_state(task, lambda: task.estimator.fit(X, y, **given))
    except Exception as failure:
        return failure
    return None


def in_shares(
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """`work(items)`, with the items dealt out to joblib's workers if there are several."""
    workers = min(worker_count(n_jobs), len(items))
    if workers <= 1:
        return work(items)
    calls = (delayed(with_warnings)(work, items[k::workers]) for k in range(workers))
    results: list[Any] = [None] * len(items)
    for k, (share, messages) in enumerate(Parallel(workers)(calls)):
        results[k::workers] = share
        for message in messages:
            warnings.warn(message, stacklevel=3)
    return results


def with_warnings(work: Callable[[Any], Result], items: Any) -> tuple[Result, list[Any]]:
    """On a worker: the result, and the warnings to show at home."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return work(items), [each.message for each in caught]
