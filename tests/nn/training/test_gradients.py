import numpy as np
import pytest

from numbann import SGD
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import assert_close, problem

STEP = 1e-6


def assert_matches_finite_differences(net, X, y, weight):
    loss, gradient = net.loss_and_gradient(X, y, weight)
    steps = STEP * np.eye(len(net.params))
    above, below = (net.evaluate(net.params + s, X, y, weight).loss for s in (steps, -steps))
    assert gradient.any()
    np.testing.assert_allclose(
        gradient, (above - below) / (2 * STEP), rtol=1e-6, atol=1e-8 * max(loss, 1), equal_nan=False
    )
    assert_close(loss, net.score(X, y, weight).loss, "float64")


@pytest.mark.parametrize("head", HEADS, ids="-".join)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("plain", [False, True], ids=["bias and weights", "neither"])
def test_each_activation_and_loss(host_backend, activation, head, plain):
    settings = {"activation": activation, "output": head[0], "loss": head[1], "bias": not plain}
    net, _, *data = problem(
        host_backend, [3, 7, 5, 2], 19, weighted=not plain, dtype="float64", **settings
    )
    assert_matches_finite_differences(net, *data)


@pytest.mark.parametrize("rows", [1, 2, 17, 129])
@pytest.mark.parametrize(
    "sizes", [[1, 2], [33, 9], [1, 1, 1, 2], [17, 15, 3], [2, 33, 7], [3, 4, 5, 6, 7, 8]], ids=str
)
def test_shapes_around_the_tiles(host_backend, sizes, rows):
    net, _, *data = problem(host_backend, sizes, rows, activation="tanh", dtype="float64")
    assert_matches_finite_differences(net, *data)


def test_a_whole_weight_counts_as_repeated_rows(host_backend):
    net, _, X, y, _ = problem(host_backend, [3, 7, 2], 19, dtype="float64")
    counts = np.arange(19) % 4
    repeated = net.loss_and_gradient(X.repeat(counts, axis=0), y.repeat(counts))
    for weighted, expected in zip(net.loss_and_gradient(X, y, counts), repeated, strict=True):
        assert_close(weighted, expected, "float64")


def test_a_full_batch_step_follows_the_gradient(host_backend):
    net, _, X, y, weight = problem(host_backend, [3, 7, 2], 19, weighted=True, dtype="float64")
    loss, gradient = net.loss_and_gradient(X, y, weight)
    expected = net.params - 0.5 * gradient
    history = net.fit(X, y, optimizer=SGD(0.5), epochs=1, batch_size=None, sample_weight=weight)
    assert_close(net.params, expected, "float64")
    assert_close(history.loss, [loss], "float64")


@pytest.mark.parametrize(("output", "sizes"), [("softmax", [1, 2]), ("sigmoid", [1, 1])])
def test_cross_entropy_is_finite_for_huge_logits(host_backend, output, sizes):
    net, *_ = problem(host_backend, sizes, 1, output=output, bias=False)
    net.params = [0, 1e30][-sizes[1] :]
    loss, gradient = net.loss_and_gradient([[1]], [0])
    assert loss == pytest.approx(1e30)
    assert_close(gradient, [-1, 1][-sizes[1] :], "float32")
