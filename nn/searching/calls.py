"""`Network.search` and `Network.evolve`: their checks, and who is to score the candidates."""

from typing import Any

from numbann.checks import arrays
from numbann.checks.arguments import integer, worker_count
from numbann.kernels.operands import Draws, Matrix
from numbann.learner import Learner, Table
from numbann.progress import Monitor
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


def candidates_for(net: Learner, given: Any, count: Any, distribution: Any) -> Matrix | Draws:
    if given is None:
        count = integer(count, "n_candidates")
        return distributions.draws(net.backend.model, distribution, net.new_key(), 0, count)
    if distribution is not None:
        raise ValueError("distribution applies to drawing, not to given candidates")
    return arrays.candidate_matrix(arrays.own_view(given), net.backend)


def run_search(
    net: Learner, table: Table, fitness: Any, tried: Matrix | Draws, n_jobs: Any, monitor: Monitor
) -> search.SearchResult:
    check_table_or_fitness("search", table, fitness)
    backend, (X, y, weight) = net.backend, table
    if fitness is not None:
        parts = fitness_parts(Fitness(fitness, backend, net.params, n_jobs), tried)
    else:
        data = arrays.dataset(backend, arrays.own_view(net.by_name(X)), y, weight, once=True)
        if not isinstance(tried, Draws) and n_jobs not in (None, 1):
            raise ValueError("n_jobs applies to drawing, not to given candidates")
        if isinstance(tried, Draws) and (workers := worker_count(n_jobs)) > 1:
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
