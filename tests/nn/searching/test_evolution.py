import numpy as np
import pytest

from numbann import Network
from numbann.data import load_blobs
from tests.problems import DTYPES, assert_close, problem

X, Y = load_blobs()
TARGET = np.sin(3 * X[:, 0])


def regressor(backend="cpu", **settings):
    return Network([2, 8, 1], "tanh", "identity", backend=backend, random_state=0, **settings)


def worst_error(outputs):
    return np.abs(outputs[..., 0] - TARGET).max(axis=-1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("objective", ["loss", "accuracy"])
def test_scoring_the_result_again_gives_the_returned_numbers(host_backend, objective, dtype):
    net, _, X, y, weight = problem(host_backend, [3, 9, 3], 70, weighted=True, dtype=dtype)
    before = net.score(X, y, weight)
    result = net.evolve(X, y, generations=20, objective=objective, sample_weight=weight)
    after = net.score(X, y, weight)
    assert after == (result.loss, result.accuracy)
    assert result.objective == getattr(after, objective) == result.history[-1]
    assert len(result.history) == 20
    better = 1 if objective == "accuracy" else -1
    assert (better * np.diff(result.history) >= 0).all()
    assert better * (result.objective - getattr(before, objective)) > 0


@pytest.mark.parametrize("step", [0.08, 50], ids=["converging", "overshooting"])
def test_the_result_is_the_best_that_was_evaluated(host_backend, step):
    net, seen = regressor(host_backend), []
    start = worst_error(net.forward(X))

    def objective(outputs):
        seen.append(worst_error(outputs))
        return seen[-1]

    result = net.evolve(X, generations=30, population=9, objective=objective, step=step)
    assert [len(costs) for costs in seen] == [11] * 30 + [1]  # five pairs, and the mean
    assert seen[0][0] == start
    assert result.objective == np.concatenate(seen).min() == seen[result.generation].min()
    assert result.objective == worst_error(net.forward(X)) < start


def test_parameters_that_cannot_be_bettered_are_kept(host_backend):
    net = regressor(host_backend)
    result = net.evolve(X, net.forward(X), generations=5)
    assert result.generation == 0
    np.testing.assert_array_equal(net.params, regressor().params)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_spoilt_members_never_win_nor_spoil_the_rest(host_backend, value):
    net, finite = regressor(host_backend), []
    start = worst_error(net.forward(X))

    def objective(outputs):
        cost = worst_error(outputs)
        cost[::4] = value
        finite.extend(cost[np.isfinite(cost)])
        return cost

    result = net.evolve(X, generations=40, objective=objective)
    assert result.objective == min(finite) == worst_error(net.forward(X))
    assert result.objective < 0.7 * start


def test_no_finite_objective_is_an_error_that_changes_nothing(host_backend):
    net = regressor(host_backend)
    for arguments in (
        {"y": np.full(len(X), 1e30)},
        {"objective": lambda outputs: np.full(len(outputs), np.nan)},
    ):
        with pytest.raises(ValueError, match="every candidate's objective is NaN or infinite"):
            net.evolve(X, generations=3, **arguments)
        np.testing.assert_array_equal(net.params, regressor().params)


def test_only_the_order_of_the_objective_matters():
    plain, stretched = regressor(), regressor()
    plain.evolve(X, generations=10, objective=worst_error)
    stretched.evolve(X, generations=10, objective=lambda outputs: 1e9 * worst_error(outputs) ** 3)
    np.testing.assert_array_equal(plain.params, stretched.params)


def test_a_seed_gives_the_same_run_on_each_backend():
    nets = [regressor(name, dtype="float64") for name in ("cpu", "cpu", "numpy", "cpu")]
    for net, seed in zip(nets, (1, 1, 1, 2), strict=True):
        net.evolve(X, TARGET, generations=10, random_state=seed)
    first, again, reference, other = (net.params for net in nets)
    np.testing.assert_array_equal(first, again)
    assert_close(first, reference, "float64")
    assert (first != other).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda outputs: outputs.mean()}, "one number for each of the 51 members"),
        ({"objective": lambda outputs: ["a"] * len(outputs)}, "objective's result contains text"),
        ({"objective": worst_error, "sample_weight": Y}, "sample_weight does not reach"),
        ({"objective": "accuracy", "y": TARGET}, "needs a softmax or sigmoid output"),
    ],
)
def test_objectives_that_cannot_work_are_refused(settings, message):
    net = regressor()
    with pytest.raises((ValueError, TypeError), match=message):
        net.evolve(X, **settings)
    np.testing.assert_array_equal(net.params, regressor().params)
