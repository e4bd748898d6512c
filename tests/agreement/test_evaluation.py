"""A backend's forward pass, scores and draws against the NumPy backend's."""

import numpy as np
import pytest

from numbann import Normal, Uniform
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close, problem, random_problems

ROWS = {"tiny": 5, "normal": 150, "real": 3000}
CANDIDATES = {"tiny": 4, "normal": 300, "real": 3000}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_forward_and_scores_on_tile_edges(backend, scale, dtype, head):
    for net, reference, X, y, weight in random_problems(backend, scale, dtype, head, seed=1):
        note = f"{net} on {len(X)} rows"
        outputs = net.forward(X)
        assert_close(outputs, reference.forward(X), dtype, note)
        np.testing.assert_array_equal(net.forward(X), outputs)

        candidates = reference.sample(2 if scale == "tiny" else 5)
        scores, expected = (each.evaluate(candidates, X, y, weight) for each in (net, reference))
        assert_close(scores.loss, expected.loss, dtype, note)
        # In float32 a near tie may fall either way, in a row of a large table.
        slack = 1e-12 if dtype == "float64" or len(X) < 1000 else 3 / len(X)
        np.testing.assert_allclose(scores.accuracy, expected.accuracy, 1e-6, slack, err_msg=note)
        np.testing.assert_array_equal(net.evaluate(candidates, X, y, weight), scores)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_over_a_wide_range(backend, dtype, activation):
    net, reference, *_ = problem(backend, [1, 1, 1], 1, 0, False, **linear(activation, dtype))
    net.params = reference.params = [1, 0, 1, 0]
    X = np.array([[-1e30, -200, -20, -1, -1e-3, 0, 1e-3, 0.7, 20, 200, 1e30]]).T
    rtol = 1e-6 if dtype == "float32" else 1e-14
    np.testing.assert_allclose(net.embed(X), reference.embed(X), rtol, 1e-37)


def linear(activation, dtype):
    return {"activation": activation, "output": "identity", "dtype": dtype}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("distribution", [None, Uniform(-2, 5), Normal(1, 3)], ids=repr)
def test_a_seed_draws_the_same_candidates(backend, dtype, distribution):
    net, reference, *_ = problem(backend, [5, 17, 3], 1, dtype=dtype)
    for start in (0, 2**32 - 1):
        drawn, expected = (
            each.sample(3, distribution, start=start, random_state=7) for each in (net, reference)
        )
        assert_close(drawn, expected, dtype)


@pytest.mark.parametrize("activation", ["identity", "tanh"])
@pytest.mark.parametrize("distribution", [None, Normal(0, 0.5)], ids=repr)
def test_search_finds_the_best_of_its_sample(backend, scale, activation, distribution):
    net, _, X, y, weight = problem(
        backend, [3, 5, 4, 2], ROWS[scale], 0, True, activation=activation
    )
    count = CANDIDATES[scale]
    result = net.search(
        X, y, n_candidates=count, distribution=distribution, sample_weight=weight, random_state=3
    )
    candidates = net.sample(count, distribution, random_state=3)
    losses = net.evaluate(candidates, X, y, weight).loss
    assert (result.index, result.loss) == (losses.argmin(), losses.min())
    np.testing.assert_array_equal(net.params, candidates[result.index])
    assert net.score(X, y, weight) == (result.loss, result.accuracy)
    records = [i for i in range(count) if losses[i] < losses[:i].min(initial=np.inf)]
    assert result.improvements.index.tolist() == records


@pytest.mark.parametrize("activation", ["relu", "identity", "tanh"])
def test_broken_candidates_neither_win_nor_spoil_others(backend, scale, activation):
    net, _, X, y, _ = problem(backend, [3, 4, 2], ROWS[scale], activation=activation)
    candidates = net.sample(4)
    clean = net.evaluate(candidates, X, y).loss
    candidates[0, 0], candidates[2, -1] = np.nan, np.inf
    losses = net.evaluate(candidates, X, y).loss
    assert not np.isfinite(losses[[0, 2]]).any()
    np.testing.assert_array_equal(losses[[1, 3]], clean[[1, 3]])
    assert net.search(X, y, candidates=candidates).index == 1 + 2 * clean[[1, 3]].argmin()

    before = net.params.copy()
    with pytest.raises(ValueError, match="every candidate"):
        net.search(X, y, candidates=candidates[[0, 2]])
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_cross_entropy_is_finite_for_huge_logits(backend, output):
    net, *_ = problem(backend, [1, 2], 1, output=output, bias=False)
    net.params = [1e30, -1e30]
    y, loss = ([1], 2e30) if output == "softmax" else ([[0, 1]], 2e30)
    assert net.score([[1]], y) == (pytest.approx(loss), 0)
    assert net.forward([1]).tolist() == [1, 0]


def test_a_tie_goes_to_the_first_class(backend):
    net, _, X, *_ = problem(backend, [2, 3], 4)
    net.params[:] = 0
    assert net.predict(X).tolist() == [0, 0, 0, 0]
    assert net.score(X, [0, 1, 2, 0]).accuracy == 0.5


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e39])
def test_values_that_are_not_finite_are_refused(backend, scale, bad):
    net, _, X, y, _ = problem(backend, [3, 4, 2], ROWS[scale], activation="tanh")
    X, before = X.astype(float), net.params.copy()
    X[-1, -1] = bad
    for method in (net.score, net.loss_and_gradient, net.search, net.evolve, net.fit):
        with pytest.raises(ValueError, match="X contains NaN, infinity or a value too large"):
            method(X, y)
    with pytest.raises(ValueError, match="X contains NaN"):
        net.forward(X)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("objective", ["loss", "accuracy", "function"])
def test_evolution_takes_the_same_path(backend, scale, objective):
    net, reference, X, y, _ = problem(backend, [3, 4, 2], ROWS[scale], dtype="float64")
    if objective == "function":

        def objective(outputs):
            return np.abs(outputs[:, :, 1] - y).mean(axis=1)

    settings = {"generations": 2 if scale == "tiny" else 8, "population": 4, "random_state": 1}
    result, expected = (
        each.evolve(X, y, objective=objective, **settings) for each in (net, reference)
    )
    assert_close(result.history, expected.history, "float64")
    assert_close(net.params, reference.params, "float64")


def test_search_and_evolve_under_a_fitness(backend):
    def fitness(candidates):
        return -((candidates - 0.3) ** 2).sum(axis=1)

    net, reference, *_ = problem(backend, [2, 3, 2], 1, dtype="float64")
    for each in (net, reference):
        each.search(fitness=fitness, n_candidates=9)
        each.evolve(fitness=fitness, generations=3, population=6)
    assert_close(net.params, reference.params, "float64")
