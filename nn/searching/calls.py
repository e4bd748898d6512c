"""`Network.search` and `Network.evolve`: their checks, and who is to score the candidates."""

from typing import Any

from numbann.checks import arrays
from numbann.checks.arguments import integer, worker_count
from numbann.learner import Learner, Table
from numbann.progress import Callback, Monitor
from numbann.searching import distributions, evolution, fitness_evolution, search
from numbann.searching.fitness import Fitness, fitness_parts


def check_table_or_fitness(method: str, table: Table, fitness: Any, objective: Any = None) -> None:
    X, y, sample_weight = table
    if fitness is not None:
        given = {"X": X, "y": y, "sample_weight": sample_weight, "objective": objective}
        if names := [name for name, value in given.items() if value is not None]:
            raise ValueError(
                f"fitness cannot be combined with {' or '.join(names)}: it gets only the "
                "candidates, so let it hold whatever else it needs"
            )
    elif X is None:
        raise TypeError(f"{method} needs X and y, or a fitness function")
    elif callable(X):
        raise TypeError(f"X is a function: write {method}(fitness=...)")


def run_search(
    net: Learner,
    table: Table,
    fitness: Any,
    wanted: tuple[Any, int, distributions.Distribution],
    n_jobs: int | None,
    progress: bool,
    callback: Callback,
) -> search.SearchResult:
    """`wanted` is the caller's candidates, n_candidates and distribution."""
    check_table_or_fitness("search", table, fitness)
    backend, (X, y, weight), (given, count, distribution) = net.backend, table, wanted
    if fitness is None:
        data = arrays.dataset(backend, arrays.own_view(net.by_name(X)), y, weight, once=True)
    if given is None:
        count = integer(count, "n_candidates")
        tried = distributions.draws(backend.model, distribution, net.new_key(), 0, count)
    elif distribution is not None or (fitness is None and n_jobs not in (None, 1)):
        raise ValueError("distribution and n_jobs apply to drawing, not to given candidates")
    else:
        tried = arrays.candidate_matrix(arrays.own_view(given), backend)
    monitor = Monitor(len(tried), "candidates", progress, callback, fitness is not None)
    if fitness is not None:
        parts = fitness_parts(Fitness(fitness, backend, net.params, n_jobs), tried)
    elif given is None and (workers := worker_count(n_jobs)) > 1:
        parts = search.remote_parts(net.backend_name, backend.model, tried, data, workers)
    else:
        parts = search.local_parts(backend, tried, data)
    return search.keep_best(backend, net.params, tried, parts, monitor)


def run_evolution(
    net: Learner,
    table: Table,
    fitness: Any,
    objective: evolution.Objective | None,
    given: tuple[int | None, float | None, float | None],
    n_jobs: int | None,
    monitor: Monitor,
) -> evolution.EvolutionResult:
    """`given` is the caller's population, noise and step."""
    check_table_or_fitness("evolve", table, fitness, objective)
    backend, params, (X, y, weight), (_, noise, _) = net.backend, net.params, table, given
    if fitness is not None:
        function = Fitness(fitness, backend, params, n_jobs)
        tuning, key = fitness_evolution.DEFAULTS.overridden(*given), net.new_key()
        adaptive = fitness_evolution.AdaptiveStrategy(backend, params, key, tuning, noise is None)
        return fitness_evolution.evolve(adaptive, params, function, monitor)
    if n_jobs not in (None, 1):
        raise ValueError("n_jobs applies to a fitness function: on X, evolve uses every core")
    judge = evolution.make_judge(backend, objective, arrays.own_view(net.by_name(X)), y, weight)
    tuning = evolution.DEFAULTS.overridden(*given)
    strategy = evolution.Strategy(backend, params, net.new_key(), tuning)
    return evolution.evolve(strategy, params, judge, monitor)
