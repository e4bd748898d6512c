"""The ways of the CPU backend that small dense problems do not take."""

import copy

import numpy as np
import pytest
from scipy import sparse

from numbann import SGD, Cosine, Uniform
from numbann.kernels.cpu.host.jobs import forward_job
from numbann.kernels.cpu.host.trainer import CpuTrainer
from numbann.kernels.formulas import HEADS
from numbann.kernels.operands import Data, Draws
from tests.problems import DTYPES, assert_close, problem

pytestmark = pytest.mark.usefixtures("never_congested")

LAYOUTS = {
    "fortran": np.asfortranarray,
    "other dtype": lambda X: X.astype("float32" if X.dtype == "float64" else "float64"),
    "both": lambda X: np.asfortranarray(X, "float32" if X.dtype == "float64" else "float64"),
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_x_is_read_in_its_own_layout(dtype, layout):
    for rows, columns in [(1, 1), (1, 9), (3, 17), (5, 1), (17, 3), (300, 33), (9000, 6)]:
        net, _, X, y, _ = problem("cpu", [columns, 9, 3], rows, dtype=dtype)
        X = X.astype("float32").astype(dtype)
        given = LAYOUTS[layout](X)
        np.testing.assert_array_equal(net.forward(given), net.forward(X))
        assert net.score(given, y) == net.score(X, y)
        np.testing.assert_array_equal(*(net.loss_and_gradient(each, y)[1] for each in (given, X)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("units", [1, 4, 5, 6, 11, 16, 17, 24, 33, 48])
def test_reading_x_in_place_changes_no_bit(units, bias, dtype):
    for rows in (5, 8, 13, 300):
        net, _, X, y, _ = problem("cpu", [603, units, 3], rows, bias=bias, dtype=dtype)
        in_columns, population = np.asfortranarray(X), net.sample(2)
        np.testing.assert_array_equal(net.forward(X), net.forward(in_columns))
        assert net.score(X, y) == net.score(in_columns, y)
        np.testing.assert_array_equal(
            net.forward(np.stack([X, X]), population), net.forward(in_columns, population)
        )


def test_x_that_is_read_in_place_is_still_checked():
    net, _, X, *_ = problem("cpu", [603, 8, 3], 50, dtype="float32")
    assert forward_job(net.model, X, 1).plan.affine_in_place
    net.weights[0][-1] = 0
    for bad in (np.nan, np.inf):
        X[-1, -1] = bad
        with pytest.raises(ValueError, match="X contains"):
            net.forward(X)
    X[-1], net.weights[0][:] = 3e38, 1  # X is finite, and only its sum overflows
    np.testing.assert_array_equal(net.forward(X), net.forward(np.asfortranarray(X)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 2, 3, 6, 12])
def test_a_population_too_large_for_the_cache_on_few_rows(rows, dtype):
    net, reference, X, *_ = problem("cpu", [70, 131, 41], 60 * rows, dtype=dtype)
    members, own = net.sample(60), X.reshape(60, rows, -1)
    assert forward_job(net.model, own, len(members)).prefetches
    assert_close(net.forward(own, members), reference.forward(own, members), dtype)


@pytest.mark.parametrize("column", [0, 33, 69])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_long_row_is_checked_throughout(column, value):
    net, _, X, *_ = problem("cpu", [70, 3], 2)
    X[1, column] = value
    with pytest.raises(ValueError, match="NaN"):
        net.forward(X)


@pytest.mark.parametrize("sizes", [[5, 9, 3], [40, 2, 3], [200, 200, 2]], ids=str)
def test_mirrored_candidates_score_the_same_in_any_slice(sizes):
    net, _, X, y, _ = problem("cpu", sizes, 9)
    backend, data = net._backend, Data(X.astype("float32"), y[:, None].astype("float32"))
    draws = Draws(net.params, net.model.initial_scale(), 7, 0, 41, normal=True, mirrored=True)
    backend.sample(draws, stored := np.empty((len(draws), len(net.params)), "float32"))
    expected = backend.evaluate(stored, data).loss
    for part in slice(0, 41), slice(0, 1), slice(1, 41), slice(2, 7), slice(3, 6), slice(5, 6):
        np.testing.assert_array_equal(backend.evaluate(draws[part], data).loss, expected[part])


@pytest.mark.parametrize("output", ["softmax", "sigmoid", "identity"])
@pytest.mark.parametrize(
    "sizes",
    [[1, 2], [3, 40, 23], [31, 5, 90], [37, 5, 90], [5, 40, 9], [3, 50, 2], [33, 3]],
    ids=str,
)
@pytest.mark.parametrize("activation", ["tanh", "identity"])
def test_a_jacobian_whose_passes_are_written_together(sizes, output, activation):
    net, reference, X, *_ = problem("cpu", sizes, 150, activation=activation, output=output)
    assert_close(net.jacobian(X), reference.jacobian(X), "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [[13, 37, 9, 3], [45, 9, 35]], ids=str)
def test_a_row_has_the_same_outputs_alone_and_among_others(sizes, dtype):
    net, _, X, *_ = problem(
        "cpu", sizes, 200, activation=["relu", "silu"][: len(sizes) - 2], dtype=dtype
    )
    np.testing.assert_array_equal([net.forward(row) for row in X], net.forward(X))
    for rows in range(1, 20):
        np.testing.assert_array_equal(net.forward(X[:rows]), net.forward(X)[:rows])


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("sizes", [[40, 3], [40, 17, 2], [7, 1, 33, 5]], ids=str)
def test_sparse_rows(sizes, bias):
    for rows, activation in [(1, "relu"), (70, "identity"), (300, "tanh"), (300, "relu")]:
        net, reference, X, y, weight = problem(
            "cpu", sizes, rows, rows, True, activation=activation, bias=bias, dtype="float64"
        )
        X *= X > 0.8
        table = sparse.csr_array(X)
        assert_close(net.forward(table), reference.forward(X), "float64")
        assert_close(
            net.score(table, y, weight).loss, reference.score(X, y, weight).loss, "float64"
        )
        assert_close(
            net.loss_and_gradient(table, y)[1], reference.loss_and_gradient(X, y)[1], "float64"
        )
        settings = {"epochs": 2, "batch_size": 50, "dropout": 0.2, "random_state": 0}
        for training, validation in [(table, X), (X, table)]:
            history = net.fit(training, y, validation=(validation, y), **settings)
            expected = reference.fit(X, y, validation=(X, y), **settings)
            assert_close(history, expected, "float64")


def test_shards_and_chunks_of_a_large_batch(monkeypatch, short_chunks):
    net, reference, X, y, weight = problem("cpu", [70, 130, 5], 9001, 0, True, dtype="float64")
    assert_close(*(each.loss_and_gradient(X, y, weight)[1] for each in (net, reference)), "float64")

    settings = {
        "optimizer": SGD(0.1),
        "epochs": 2,
        "batch_size": 4400,
        "dropout": 0.1,
        "validation": (X, y),
    }
    sliced = copy.deepcopy(net)
    assert_close(net.fit(X, y, **settings), reference.fit(X, y, **settings), "float64")
    assert_close(net.params, reference.params, "float64")
    monkeypatch.setattr("numbann.progress.Pace.size", 1)
    sliced.fit(X, y, **settings)
    np.testing.assert_array_equal(sliced.params, net.params)


def test_python_gets_control_within_a_long_validation(monkeypatch):
    net, reference, X, y, weight = problem("cpu", [70, 130, 5], 30_001, 0, True, dtype="float64")
    sliced, watched = copy.deepcopy(net), copy.deepcopy(net)
    settings = {"epochs": 3, "batch_size": 16, "validation": (X, y, weight), "patience": 9}

    def fit(net, **more):
        return *net.fit(X[:50], y[:50], optimizer=SGD(Cosine(0.1)), **settings, **more), net.params

    expected, seen, validated = fit(net), [], []
    for found, wanted in zip(expected, fit(reference), strict=True):
        assert_close(found, wanted, "float64")
    np.testing.assert_equal(fit(watched, callback=seen.append), expected)
    assert [now.done for now in seen if now.done % 1 == 0] == [1, 2, 3]

    def advance(trainer, rows, advance=CpuTrainer.advance):
        advance(trainer, rows)
        state = trainer.runs[0].state
        validated.append(state.epoch * len(X) + state.validated)

    monkeypatch.setattr("numbann.progress.Pace.size", 1000)
    monkeypatch.setattr(CpuTrainer, "advance", advance)
    np.testing.assert_equal(fit(sliced), expected)
    assert np.diff(validated, prepend=0).max() < len(X) / 2


@pytest.mark.parametrize("outputs", [2, 15, 16])
def test_extreme_logits_on_many_rows(outputs):
    net, reference, X, y, _ = problem("cpu", [1, outputs], 600, bias=False)
    for params in (np.zeros(outputs), np.linspace(-1e38, 1e38, outputs)):
        net.params = reference.params = params
        assert_close(net.score(np.sign(X), y), reference.score(np.sign(X), y), "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("sizes", "activation", "rows"),
    [
        ([40, 1], "relu", 700),  # members share the tiles of a narrow first layer
        ([200, 3, 5], "relu", 77),
        ([33, 40, 2], "identity", 300),  # ... also of one that merging made
        ([33, 512, 3], "tanh", 600),  # a W whose rows share cache sets
        ([300, 290, 100], "relu", 13),  # wide layers fill the lanes better than these rows
    ],
)
@pytest.mark.parametrize("bias", [True, False])
def test_shapes_with_a_plan_of_their_own(sizes, activation, rows, dtype, bias):
    settings = {"activation": activation, "output": "identity", "dtype": dtype, "bias": bias}
    net, reference, X, y, _ = problem("cpu", sizes, rows, **settings)
    assert_close(net.forward(X), reference.forward(X), dtype)
    assert_close(*(each.loss_and_gradient(X, y)[1] for each in (net, reference)), dtype)
    candidates = net.sample(67, random_state=0)
    losses = net.evaluate(candidates, X, y).loss
    assert_close(losses, reference.evaluate(candidates, X, y).loss, dtype)
    assert (
        net.search(X, y, n_candidates=67, random_state=0).loss
        == losses.min()
        == net.score(X, y).loss
    )


@pytest.mark.parametrize("name", ["cpu", "numpy"])
def test_a_sparse_row_of_no_weight_has_no_effect(name):
    net, _, X, y, weight = problem(name, [6, 9, 9, 3], 50, weighted=True)
    weight[3] = 0
    expected = net.loss_and_gradient(sparse.csr_array(X), y, weight)
    X[3] = 3e38
    loss, gradient = net.loss_and_gradient(sparse.csr_array(X), y, weight)
    assert loss == expected[0]
    np.testing.assert_array_equal(gradient, expected[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("outputs", [1, 2, 3])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_last_two_layers_together_change_no_bit(activation, outputs, bias, dtype):
    settings = {"activation": activation, "output": "identity", "bias": bias, "dtype": dtype}
    for sizes, rows in [([1, 1], 70), ([4, 100], 712), ([31, 7], 129), ([40, 6, 23], 300)]:
        net, _, X, *_ = problem("cpu", [*sizes, outputs], rows, **settings)
        assert forward_job(net.model, X, 1).plan.two_layers
        np.testing.assert_array_equal(net.forward(X), [net.forward(row) for row in X])


@pytest.mark.parametrize("head", HEADS, ids="-".join)
@pytest.mark.parametrize(
    ("sizes", "rows", "count"), [([4, 60, 60, 2], 700, 400), ([40, 2], 30_000, 60)]
)
def test_dropping_candidates_changes_no_improvement(head, sizes, rows, count, monkeypatch):
    monkeypatch.setattr("numbann.searching.screening.SLICE_WORK", 1)
    settings = {"activation": "tanh", "output": head[0], "loss": head[1], "weighted": count > 99}
    net, _, X, y, weight = problem("cpu", sizes, rows, **settings)
    candidates = net.sample(count, Uniform(-1, 1), random_state=0)
    in_full = net.evaluate(candidates, X, y, weight)
    lowest = np.minimum.accumulate(in_full.loss)
    expected = np.flatnonzero(np.diff(lowest, prepend=np.inf) < 0)
    drawn = {"n_candidates": count, "distribution": Uniform(-1, 1), "random_state": 0}
    for first_slice in (1e12, 1):
        monkeypatch.setattr("numbann.progress.FIRST_SLICE", first_slice)
        for given in (drawn, {"candidates": candidates}):
            found = net.search(X, y, sample_weight=weight, **given).improvements
            np.testing.assert_array_equal(found, [expected, *(each[expected] for each in in_full)])
