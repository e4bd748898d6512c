"""`search` and `evolve` under a fitness function."""

import itertools

import joblib
import numpy as np
import pytest

from numbann import Network, Normal
from numbann.data import load_blobs
from tests.problems import assert_close

X, Y = load_blobs()
SHORT = {"search": {"n_candidates": 200}, "evolve": {"generations": 12, "population": 10}}
each_method = pytest.mark.parametrize("method", SHORT)


def network(backend="cpu", seed=0, **settings):
    return Network([2, 3, 2], backend=backend, random_state=seed, **settings)


def run(net, method, fitness, **settings):
    return getattr(net, method)(fitness=fitness, random_state=1, **SHORT[method] | settings)


def closeness(candidates):
    """Highest, at 100, where every parameter is 1."""
    return 100 - ((candidates.astype(float) - 1) ** 2).sum(axis=-1)


def noisy(function, std, seed=0):
    rng = np.random.default_rng(seed)
    return lambda candidates: function(candidates) + std * rng.standard_normal(len(candidates))


def recording(function, calls):
    """Keeps the very matrices that it gets."""
    return lambda candidates: calls.append(candidates) or function(candidates)


def test_search_tries_each_sampled_candidate_once_and_keeps_the_fittest(host_backend):
    net, calls, seen = network(host_backend), [], []
    tried = net.sample(200, Normal(), random_state=1)
    fitness = recording(closeness, calls)
    result = run(net, "search", fitness, distribution=Normal(), callback=seen.append)
    np.testing.assert_array_equal(np.concatenate(calls), tried)
    values = closeness(tried)
    np.testing.assert_array_equal(net.params, tried[values.argmax()])
    index, loss, accuracy, improvements = result
    assert (index, result.fitness, loss) == (values.argmax(), values.max(), -values.max())
    assert np.isnan(accuracy)
    np.testing.assert_array_equal(improvements.fitness, np.unique(np.maximum.accumulate(values)))
    assert [now.fitness for now in seen] == [values[: now.done].max() for now in seen]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_search_takes_given_candidates_and_passes_over_those_that_are_not_finite(n_jobs):
    net = network()
    given = net.sample(30)
    given[7, 0], given[20, 0], given[20, 1] = 5, 9, np.nan
    before = given.copy()

    def fitness(candidates):
        values = candidates[:, 0].copy()
        candidates[:] = 0
        return values

    with joblib.parallel_config("threading"):
        assert net.search(fitness=fitness, candidates=given, n_jobs=n_jobs).index == 7
    np.testing.assert_array_equal(net.params, before[7])
    np.testing.assert_array_equal(given, before)


def slice_sizes(monkeypatch, seconds, n_candidates):
    """On four cores, under a clock by which a call on n candidates takes `seconds(n)`."""
    sizes = []
    monkeypatch.setattr("numbann.searching.fitness.perf_counter", lambda: sum(map(seconds, sizes)))
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    network().search(fitness=lambda c: sizes.append(len(c)) or c[:, 0], n_candidates=n_candidates)
    return sizes


def test_slices_follow_the_speed_of_the_function(monkeypatch):
    assert max(slice_sizes(monkeypatch, lambda n: n / 10_000, 3000)) == 500  # 50 ms
    assert max(slice_sizes(monkeypatch, lambda n: n, 100)) <= 12
    # A slow `prange` keeps its threads busy, and a fixed cost is not paid over and over.
    assert set(slice_sizes(monkeypatch, lambda n: -(-n // 4), 202)[2:-1]) == {20}
    assert len(slice_sizes(monkeypatch, lambda n: 1 + n / 10_000, 3000)) <= 7


@each_method
@pytest.mark.parametrize("rows", [0.5, 4, 11])
def test_a_large_net_comes_in_small_slices_with_the_same_result(method, rows, monkeypatch):
    whole, sliced, calls = network(), network(), []
    run(whole, method, closeness)
    monkeypatch.setattr("numbann.searching.fitness.SLICE_VALUES", int(rows * len(whole.params)))
    run(sliced, method, recording(closeness, calls))
    assert max(map(len, calls)) == max(1, rows)
    np.testing.assert_array_equal(sliced.params, whole.params)


def test_without_noise_evolve_leaves_the_best_that_it_saw(host_backend):
    net, calls, seen = network(host_backend), [], []
    result = run(net, "evolve", recording(closeness, calls), generations=60, callback=seen.append)
    assert {len(candidates) for candidates in calls} == {12}  # five pairs, the mean and the leader
    best = np.maximum.accumulate([closeness(candidates).max() for candidates in calls])
    objective, loss, _, generation, history = result
    assert result.fitness == objective == -loss == closeness(net.params) == best[-1] > 99.5
    assert closeness(calls[generation]).max() == result.fitness
    assert [now.fitness for now in seen] == best[:60].tolist()
    assert history.tolist() == [*best[:59], best[-1]]


@pytest.mark.parametrize("seed", range(5))
def test_with_noise_evolve_leaves_what_is_good_and_not_what_was_lucky(seed):
    net, calls, values = network(seed=seed), [], []
    fitness = recording(noisy(closeness, 5, seed), calls)
    result = net.evolve(fitness=lambda c: values.append(fitness(c)) or values[-1])
    luckiest = np.concatenate(values).max()
    assert luckiest > 110
    assert closeness(net.params) > 99
    assert abs(result.fitness - closeness(net.params)) < 1.5
    assert abs(result.history[-20:].mean() - 100) < 5


@pytest.mark.parametrize("generations", [1, 5, 40])
@pytest.mark.parametrize("std", [0, 1])
def test_a_good_start_survives_steps_that_are_far_too_long(std, generations):
    for seed in range(5):
        net = network(seed=seed)
        net.params[:] = 1
        net.evolve(fitness=noisy(closeness, std, seed), generations=generations, step=20)
        assert closeness(net.params) > 99.5


@pytest.mark.parametrize("seed", range(5))
def test_luck_that_a_whole_call_shares_does_not_decide_the_play_off(seed):
    net, rng = network(seed=seed), np.random.default_rng(seed)
    net.params[:] = 1
    net.evolve(fitness=lambda c: closeness(c) + rng.normal(0, 1e4), generations=20)
    assert closeness(net.params) == 100


def luck(starts, rng):
    """Noise of deviation 10 on `closeness`. A call draws `starts` values, or one for each row."""

    def fitness(candidates):
        drawn = rng.normal(0, 10, starts or len(candidates))
        start_of_row = np.arange(len(candidates)) * len(drawn) // len(candidates)
        return closeness(candidates) + drawn[start_of_row]

    return fitness


@pytest.mark.parametrize(("starts", "own_noise"), [(None, 0), (1, 0), (1, 1), (4, 0)])
def test_the_fitness_is_as_exact_when_the_rows_of_a_call_share_their_luck(starts, own_noise):
    errors = []
    for seed in range(8):
        net, calls = network(seed=seed), []
        fitness = noisy(luck(starts, np.random.default_rng(seed)), own_noise, seed + 100)
        result = net.evolve(fitness=recording(fitness, calls))
        errors.append(result.fitness - closeness(net.params))
        assert sum(map(len, calls)) < 23_000
        assert {len(candidates) for candidates in calls} == ({102, 8, 4, 2} if starts else {102})
    assert np.sqrt(np.mean(np.square(errors))) < 0.7  # 535 starts give 0.43, and 18 give 2.4


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_bad_start_that_a_call_shares_counts_in_the_fitness(seed):
    rng = np.random.default_rng(seed)
    result = network().evolve(fitness=lambda c: np.full(len(c), rng.random() > 0.1))
    assert result.fitness == pytest.approx(0.9, abs=0.04)


def test_one_generation_on_a_shared_start_is_not_taken_for_a_repeatable_fitness():
    net = network()
    result = net.evolve(fitness=luck(1, np.random.default_rng(0)), generations=1)
    assert result.fitness == pytest.approx(closeness(net.params), abs=2)


def test_easy_starts_do_not_give_a_worse_mean_the_lead():
    net, seen = network(), []
    net.params[:] = 1
    fitness = luck(1, np.random.default_rng(0))
    net.evolve(fitness=fitness, callback=lambda now: seen.append(closeness(net.params)))
    assert set(seen) == {100}


@pytest.mark.parametrize("population", [2, 3, 6])
def test_a_population_may_be_smaller_than_the_play_off(population):
    net, calls = network(), []
    fitness = recording(noisy(closeness, 0.1), calls)
    result = net.evolve(fitness=fitness, population=population, step=0.1)
    assert {len(candidates) for candidates in calls} == {population + population % 2 + 2}
    assert result.fitness == pytest.approx(closeness(net.params), abs=0.1)
    assert result.fitness > 95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("penalty", [-1e9, np.finfo(float).min])
def test_huge_penalties_do_not_drown_the_rest(penalty):
    net, fitness = network(), noisy(closeness, 1)
    net.params[0] = 1.6
    net.evolve(fitness=lambda c: np.where(c[:, 0] > 1.5, penalty, fitness(c)))
    assert closeness(net.params) > 99.5


def test_a_policy_that_often_fails_loses_to_a_steady_one():
    rng, net = np.random.default_rng(0), network()
    start = net.params.copy()

    def fitness(candidates):
        is_start = (candidates == start).all(axis=1)
        gamble = rng.choice([np.nan, np.nan, np.nan, 0, 20], len(candidates))
        return np.where(is_start, 9, gamble)

    assert net.evolve(fitness=fitness, generations=50).fitness == 9
    np.testing.assert_array_equal(net.params, start)


@pytest.mark.parametrize("sizes", [[2, 3, 2], [4, 16, 2]])
@pytest.mark.parametrize("optimum", [30, -1000, 1e5])
def test_the_defaults_reach_an_optimum_at_any_distance(optimum, sizes):
    net = Network(sizes, random_state=0)
    net.evolve(fitness=lambda c: -((c - optimum) ** 2).sum(axis=1))
    np.testing.assert_allclose(net.params, optimum, rtol=1e-3)


def test_each_parameter_finds_its_own_scale():
    net = network()
    optimum = np.geomspace(0.1, 1000, len(net.params))
    net.evolve(fitness=lambda c: -((c - optimum) ** 2).sum(axis=1))
    np.testing.assert_allclose(net.params, optimum, rtol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [None, 9e8])
def test_a_fitness_with_no_upper_bound_leaves_finite_parameters(step):
    net = network()
    assert net.evolve(fitness=lambda c: c[:, 0], generations=1000, step=step).fitness > 1e9
    assert np.isfinite(net.params).all()


def test_the_noise_of_a_large_net_is_weighed_in_slices(monkeypatch):
    whole, sliced = network(dtype="float64"), network(dtype="float64")
    run(whole, "evolve", closeness)
    monkeypatch.setattr("numbann.searching.fitness_evolution.SLICE_VALUES", 2 * len(whole.params))
    run(sliced, "evolve", closeness)
    assert_close(sliced.params, whole.params, "float64")


def test_the_default_noise_widens_to_leave_a_plateau_and_a_given_one_does_not():
    def far_out(candidates):
        return np.maximum(candidates[:, 0], 8)

    assert network().evolve(fitness=far_out, generations=40).fitness > 8
    net, calls = network(), []
    result = net.evolve(fitness=recording(far_out, calls), generations=40, noise=0.1)
    assert (result.fitness, result.generation) == (8, 0)
    np.testing.assert_array_equal(net.params, network().params)
    spread = (calls[39][1:-1] - calls[39][0]) / net.model.initial_scale()
    assert spread.std() == pytest.approx(0.1, rel=0.15)


@each_method
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("std", [0, 0.1])
def test_a_fitness_that_is_not_finite_never_wins(method, value, std):
    net = network()
    net.params[0] = 0.1

    def fitness(candidates):
        return np.where(candidates[:, 0] > 0, value, closeness(candidates))

    result = run(net, method, noisy(fitness, std))
    assert net.params[0] <= 0
    assert result.fitness == pytest.approx(closeness(net.params), abs=5 * std)

    before = net.params.copy()
    with pytest.raises(ValueError, match="every candidate's fitness is NaN or infinite"):
        run(net, method, lambda candidates: np.full(len(candidates), value))
    np.testing.assert_array_equal(net.params, before)


def test_generations_that_fail_altogether_do_not_spoil_a_noisy_run():
    net, calls, fitness, seen = network(), itertools.count(), noisy(closeness, 1), []
    net.evolve(fitness=lambda c: fitness(c) * (next(calls) % 3 > 0 or np.nan), callback=seen.append)
    assert closeness(net.params) > 99
    assert seen[-1].fitness > 97


@each_method
@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_and_leaves_the_best_so_far(method, error):
    net, calls = network(), []

    def fitness(candidates):
        if len(calls) == 2:
            raise error("mine")
        calls.append(candidates)
        return closeness(candidates)

    with pytest.raises(error, match="mine"):
        run(net, method, fitness, **{"n_candidates": 10**12} if method == "search" else {})
    assert closeness(net.params) == closeness(np.concatenate(calls)).max()


@each_method
def test_a_callback_sees_the_best_so_far_in_params_and_stops_the_run(method):
    net, seen = network(), []

    def callback(now):
        assert now.fitness == closeness(net.params)
        seen.append(now)
        return len(seen) == 2

    length = {"n_candidates" if method == "search" else "generations": 10**12}
    result = run(net, method, closeness, callback=callback, **length)
    assert len(seen) == 2
    assert result.fitness == closeness(net.params) >= seen[-1].fitness


@each_method
def test_a_function_may_try_candidates_in_the_network_itself(method):
    net, plain = network(), network()

    def fitness(candidates):
        net.params = candidates[-1] * 3
        return closeness(candidates)

    run(net, method, fitness, callback=lambda now: now.fitness != closeness(net.params))
    run(plain, method, closeness)
    np.testing.assert_array_equal(net.params, plain.params)
    with pytest.raises(ZeroDivisionError):
        run(net, method, lambda candidates: fitness(candidates) + 1 / 0)
    np.testing.assert_array_equal(net.params, plain.params)


def points(candidates):
    return np.rint(2 * closeness(candidates)).clip(0)


def overwriting(candidates):
    values = points(candidates)
    candidates[:] = np.nan
    return values


def reusing(candidates, buffer=np.empty(200)):  # noqa: B008 (the same one in every call)
    buffer[: len(candidates)] = points(candidates)
    return buffer[: len(candidates)]


@each_method
@pytest.mark.parametrize(
    "fitness",
    [
        overwriting,
        reusing,
        lambda candidates: points(candidates).tolist(),
        lambda candidates: points(candidates).astype(np.float32),
        lambda candidates: points(candidates).astype(np.uint8),
        lambda candidates: points(candidates)[:, None],
    ],
)
def test_any_form_of_the_same_numbers_gives_the_same_run(method, fitness):
    net, plain = network(), network()
    assert run(net, method, fitness).fitness == run(plain, method, points).fitness
    np.testing.assert_array_equal(net.params, plain.params)


@each_method
def test_workers_give_the_same_result(method):
    def fitness(candidates):
        candidates -= 1
        return -np.abs(candidates).max(axis=1)

    net, plain = network(), network()
    assert run(net, method, fitness, n_jobs=2).fitness == run(plain, method, fitness).fitness
    np.testing.assert_array_equal(net.params, plain.params)
    with pytest.raises(ZeroDivisionError):
        run(net, method, lambda candidates: 1 / 0, n_jobs=2)


@each_method
def test_a_seed_gives_the_same_run_on_each_backend(method):
    nets = [network(name, dtype="float64") for name in ("cpu", "numpy")]
    for net in nets:
        run(net, method, closeness)
    assert_close(nets[0].params, nets[1].params, "float64")


@each_method
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fitness": lambda c: c.sum()}, r"one number for each of the \d+ candidates.*shape \(\)"),
        ({"fitness": lambda c: c}, r"one number for each.*shape \(\d+, 17\)"),
        ({"fitness": lambda c: None}, "one number for each.*not None"),
        ({"fitness": lambda c: ["a"] * len(c)}, "the result of fitness contains text"),
        ({"fitness": "loss"}, "fitness must be a function"),
        ({"fitness": closeness, "X": X, "y": Y}, "cannot be combined with X or y"),
        ({"fitness": closeness, "sample_weight": Y}, "cannot be combined with sample_weight"),
        ({"fitness": closeness, "n_jobs": 0}, "n_jobs must not be 0"),
        ({}, "needs X.*or a fitness function"),
    ],
)
def test_calls_that_cannot_work_are_refused(method, settings, message):
    net = network()
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(net, method)(**settings)
    np.testing.assert_array_equal(net.params, network().params)


def test_evolve_refuses_what_belongs_to_the_other_kind_of_run():
    net = network()
    with pytest.raises(ValueError, match="cannot be combined with objective"):
        net.evolve(fitness=closeness, objective="loss")
    with pytest.raises(ValueError, match="n_jobs applies to a fitness function"):
        net.evolve(X, Y, n_jobs=2)


def test_evolve_refuses_a_start_that_is_not_finite():
    net = network()
    net.params[0] = np.nan
    with pytest.raises(ValueError, match="params contains NaN"):
        net.evolve(fitness=lambda candidates: candidates[:, 1])


@pytest.mark.parametrize("method", ["search", "evolve"])
def test_a_function_in_the_place_of_x_is_pointed_to_fitness(method):
    with pytest.raises(TypeError, match=rf"write {method}\(fitness="):
        getattr(Network([2, 2], backend="numpy"), method)(lambda candidates: candidates[:, 0])
