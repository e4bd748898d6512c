"""A backend's gradients and whole training runs against the NumPy backend's."""

import copy
import pickle

import numpy as np
import pytest

from numbann import SGD, Adam, Cosine
from numbann.checks import arrays
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from numbann.kernels.run import Run
from numbann.kernels.steps import ADAM, FINISHED, LOSS, STALLED, VALIDATION_SCORE, Settings
from numbann.training.driver import train
from tests.problems import DTYPES, assert_close, problem, random_problems

SHAPES = {
    "tiny": ([2, 3, 2], 7, 3),
    "normal": ([9, 33, 17, 3], 150, 37),
    "real": ([32, 64, 64, 3], 5000, 700),
}
EPOCHS = {"tiny": 2, "normal": 5, "real": 3}
OPTIMIZERS = {
    "sgd": SGD(0.05),
    "momentum": SGD(0.05, momentum=0.9, l2=0.01),
    "nesterov": SGD(Cosine(0.05), momentum=0.8, nesterov=True, weight_decay=0.1),
    "adam": Adam(0.01),
    "adamw": Adam(
        lambda progress: 0.01 * (1 - progress), 0.8, 0.9, 1e-4, l2=0.01, weight_decay=0.1
    ),
}


def assert_same_training(case, dtype, **settings):
    net, reference, X, y, weight = case
    again, note = copy.deepcopy(net), f"{net} on {len(X)} rows with {settings}"
    history, expected, repeat = (
        each.fit(X, y, sample_weight=weight, random_state=5, **settings)
        for each in (net, reference, again)
    )
    assert_close(history.loss, expected.loss, dtype, note)
    assert_close(net.params, reference.params, dtype, note)
    np.testing.assert_array_equal(repeat.loss, history.loss)
    np.testing.assert_array_equal(again.params, net.params)
    return history, expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_gradients_on_tile_edges(backend, scale, dtype, head):
    for net, reference, X, y, weight in random_problems(backend, scale, dtype, head, seed=2):
        if dtype == "float32" and len(X) * sum(net.sizes) > 2e5:
            X, y, weight = X[:60], y[:60], None  # or some unit is within rounding of a kink
        note = f"{net} on {len(X)} rows"
        loss, gradient = net.loss_and_gradient(X, y, weight)
        expected_loss, expected = reference.loss_and_gradient(X, y, weight)
        assert_close(loss, expected_loss, dtype, note)
        assert_close(gradient, expected, dtype, note)
        np.testing.assert_array_equal(net.loss_and_gradient(X, y, weight)[1], gradient)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activations_slope(backend, scale, activation):
    sizes, rows, _ = SHAPES[scale]
    net, reference, X, y, _ = problem(backend, sizes, rows, activation=activation, dtype="float64")
    assert_close(net.loss_and_gradient(X, y)[1], reference.loss_and_gradient(X, y)[1], "float64")


def test_a_float32_gradient_stays_accurate_over_many_rows(backend, scale):
    rows = {"tiny": 150, "normal": 2_000_000, "real": 10_000_000}[scale]
    settings = {"output": "identity", "activation": "tanh"}
    net, _, X, y, _ = problem(backend, [2, 3, 1], rows, **settings)
    exact = problem(backend, net.sizes, 1, dtype="float64", **settings).reference
    exact.params = net.params
    y = (y + 3).astype(np.float32)  # terms of one sign, whose sum soon dwarfs each of them
    (loss, gradient), expected = (each.loss_and_gradient(X, y) for each in (net, exact))
    assert loss == pytest.approx(expected[0], rel=1e-6)
    assert np.abs(gradient - expected[1]).max() <= 1e-6 * np.abs(expected[1]).max()


@pytest.mark.parametrize("activation", ["relu", "identity", "tanh", "silu"])
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_a_row_of_no_weight_has_no_effect(backend, scale, head, activation):
    sizes, rows, batch_size = SHAPES[scale]
    settings = {"output": head[0], "loss": head[1], "activation": activation}
    net, reference, X, y, weight = problem(backend, sizes, rows, 0, True, **settings)
    net.params[: sizes[0] * sizes[1] : sizes[1]] = 0.7  # the first unit's sum overflows
    reference.params = net.params
    weight[1::3] = 0
    huge_X, huge_y = X.copy(), y.astype(np.float32)
    huge_X[1::3] = 3e38
    huge_X[4::6] *= -1
    if HEADS[head].targets.high > 3e38 and not HEADS[head].targets.are_classes:
        huge_y[1::3] = 3e38

    def results(net, X, y):
        loss, gradient = net.loss_and_gradient(X, y, weight)
        settings = {"optimizer": SGD(0.001), "epochs": 1, "batch_size": batch_size}
        history = net.fit(
            X, y, sample_weight=weight, validation=(X, y, weight), random_state=0, **settings
        )
        return loss, gradient, *history, net.params

    clean = results(copy.deepcopy(net), X, y)
    outcomes = (results(each, huge_X, huge_y) for each in (net, reference))
    for got, expected, same in zip(*outcomes, clean, strict=True):
        assert_close(got, expected, "float32")
        np.testing.assert_array_equal(got, same)


@pytest.mark.parametrize(
    ("dtype", "size", "eps"), [("float32", 1e-15, 1e-30), ("float64", 1e-60, 1e-100)]
)
def test_adam_takes_an_epsilon_as_small_as_the_dtype_allows(backend, dtype, size, eps):
    """Adam's first step is its rate, however small the gradient, if epsilon is smaller still."""
    case = problem(backend, [2, 1], 4, output="identity", bias=False, dtype=dtype)
    case.X[:] *= size
    before = case.net.params.copy()
    assert_same_training(case, dtype, optimizer=Adam(0.1, 0.9, 0.999, eps), epochs=1)
    assert_close(np.abs(case.net.params - before), [0.1, 0.1], dtype)


@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_training_on_tile_edges(backend, scale, head):
    rng = np.random.default_rng(0)
    for case in random_problems(backend, scale, "float64", head, seed=3):
        rows = len(case.X)
        batch_size = max(int(rng.choice([1, 2, 3, 5, 8, 17, 64, 200, rows])), rows // 40)
        optimizer = SGD(0.01 / max(case.net.sizes), momentum=0.5)
        dropout = rng.choice([0, 0.3])
        assert_same_training(
            case, "float64", optimizer=optimizer, epochs=2, batch_size=batch_size, dropout=dropout
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_loss_curves_of_each_optimizer(backend, scale, dtype, name):
    sizes, rows, batch_size = SHAPES[scale]
    case = problem(backend, sizes, rows, weighted=True, activation="tanh", dtype=dtype)
    settings = {"epochs": EPOCHS[scale], "batch_size": batch_size, "shuffle": name != "sgd"}
    assert_same_training(case, dtype, optimizer=OPTIMIZERS[name], **settings)


@pytest.mark.parametrize("name", ["momentum", "adam"])
def test_short_fits_go_on_as_one_long_one(backend, scale, name):
    sizes, rows, batch_size = SHAPES[scale]
    net, reference, X, y, _ = problem(backend, sizes, rows, activation="tanh", dtype="float64")
    whole = copy.deepcopy(net)
    settings = {"optimizer": OPTIMIZERS[name], "batch_size": batch_size, "dropout": 0.2}
    losses = [net.fit(X, y, epochs=epochs, **settings).loss for epochs in (1, 2)]
    for each in (whole, reference):
        assert_close(np.concatenate(losses), each.fit(X, y, epochs=3, **settings).loss, "float64")
        assert_close(net.params, each.params, "float64")


@pytest.mark.parametrize("duplicate", [copy.copy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_taken_in_a_callback_goes_on_as_the_original(backend, scale, duplicate):
    sizes, rows, batch_size = SHAPES[scale]
    net, reference, X, y, _ = problem(backend, sizes, rows)
    settings = {"optimizer": OPTIMIZERS["adam"], "batch_size": batch_size, "dropout": 0.2}
    for each in net, reference:
        unwatched, copies = copy.deepcopy(each), {}

        def keep(now, each=each, copies=copies):
            copies[now.done] = duplicate(each)

        each.fit(X, y, epochs=2, callback=keep, **settings)
        copies[1].fit(X, y, epochs=1, **settings)
        unwatched.fit(X, y, epochs=2, **settings)
        np.testing.assert_array_equal(copies[1].params, each.params)
        np.testing.assert_array_equal(unwatched.params, each.params)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_quantile_other_than_the_median(backend, scale, dtype, quantile):
    sizes, rows, batch_size = SHAPES[scale]
    settings = {"output": "identity", "loss": "quantile", "quantile": quantile, "dtype": dtype}
    case = problem(backend, sizes, rows, activation="softplus", **settings)
    net, reference, X, y, _ = case
    assert_close(net.score(X, y).loss, reference.score(X, y).loss, dtype)
    assert_close(net.loss_and_gradient(X, y)[1], reference.loss_and_gradient(X, y)[1], dtype)
    assert_same_training(case, dtype, optimizer=SGD(0.01), epochs=1, batch_size=batch_size)


def test_patience_stops_and_restores_the_best_epoch(backend, scale):
    sizes, rows, batch_size = SHAPES[scale]
    case = problem(backend, sizes, rows, dtype="float64")
    case.y[:] = 0
    validation = (case.X[:5], np.ones(5), [1, 2, 3, 0, 1])  # training only makes this worse
    history, expected = assert_same_training(
        case, "float64", batch_size=batch_size, validation=validation, patience=2
    )
    assert len(history.loss) == 3
    assert_close(history.validation_loss, expected.validation_loss, "float64")
    assert_close(case.net.score(*validation).loss, history.validation_loss[0], "float64")


def test_divergence_leaves_the_last_finite_parameters(backend, scale):
    sizes, rows, _ = SHAPES[scale]
    net, reference, X, y, _ = problem(
        backend, sizes, rows, 0, False, output="identity", activation="identity", dtype="float64"
    )
    messages = []
    for each in (net, reference):
        with pytest.raises(ValueError, match=r"diverged in epoch \d+.*learning rate") as caught:
            each.fit(X, y, optimizer=SGD(1e9), batch_size=None)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    assert_close(net.params, reference.params, "float64")


def test_a_step_that_overflows_is_not_taken(backend):
    net, _, X, y, _ = problem(backend, [2, 3, 1], 4, output="identity")
    before = net.params.copy()
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        net.fit(X, y * 1e6, optimizer=SGD(1e37))
    np.testing.assert_array_equal(net.params, before)


def members(backend, scale):
    """Runs that differ in layers, dtype, data, rows and every rule of the engine."""
    sizes, rows, batch_size = SHAPES[scale]
    subset = np.arange(rows, dtype=np.int32)[::-2].copy()
    common = {"epochs": EPOCHS[scale] + 2, "batch_size": batch_size, "shuffle": True, "rate": 0.01}
    variants = [
        (sizes, "softmax", {"rule": ADAM, "raw_epsilon": True, "batch_l2": 0.1, "dropout": 0.2}),
        (sizes, "softmax", {"watch": LOSS, "tol": 10.0, "patience": 1}),
        (sizes, "softmax", {"watch": LOSS, "tol": 10.0, "patience": 1, "adaptive": True}),
        (sizes[::2], "sigmoid", {"power": 0.5, "watch": VALIDATION_SCORE}),
        (sizes, "softmax", {"watch": VALIDATION_SCORE, "guess_score": 1.0, "patience": 2}),
        (sizes, "identity", {"loss_scale": 0.5, "watch": VALIDATION_SCORE, "score_base": 1.0}),
    ]
    runs = []
    for seed, (layers, output, settings) in enumerate(variants):
        dtype = "float32" if seed == 2 else "float64"
        net, _, X, y, weight = problem(
            backend, layers, rows, seed, seed % 2, output=output, activation="tanh", dtype=dtype
        )
        data = arrays.training_set(net._backend, X, y, weight)
        extras = {}
        if "score_base" in settings:
            extras["error_weights"] = -np.arange(1, layers[-1] + 1, dtype=dtype)
        if settings.get("watch") == VALIDATION_SCORE:
            extras["validation"] = data._replace(rows=subset[:-1].copy())
        data = data._replace(rows=subset) if seed % 2 == 0 else data
        runs.append(
            Run(net._model, net.params, data, Settings(**common | settings), key=seed, **extras)
        )
    return net._backend.trainer, runs


def test_members_train_together_as_they_do_alone(backend, scale):
    (trainer, together), (reference, alone) = members(backend, scale), members("numpy", scale)
    train(trainer, together)
    for run, expected in zip(together, alone, strict=True):
        train(reference, [expected])
        dtype = run.model.dtype.name
        assert_close(run.params, expected.params, dtype)
        assert_close(run.moments, expected.moments, dtype)
        for name in ("status", "epoch", "steps", "seen", "stalls", "loss_stalls"):
            assert getattr(run.state, name) == getattr(expected.state, name)
        for name in ("loss", "rate"):
            assert_close(run.curve(name), expected.curve(name), dtype)
        if run.validation is not None:
            assert_close(run.best, expected.best, dtype)
            for name in ("validation_loss", "validation_score"):
                assert_close(run.curve(name), expected.curve(name), dtype)
    assert [run.state.status for run in together[:3]] == [FINISHED, STALLED, FINISHED]


def test_a_callback_sees_each_validated_epoch(backend, scale):
    sizes, rows, batch_size = SHAPES[scale]
    (net, _, X, y, _), seen = problem(backend, sizes, rows), []
    net.fit(X, y, epochs=3, batch_size=batch_size, validation=(X, y), callback=seen.append)
    assert [now.done for now in seen if now.done % 1 == 0] == [1, 2, 3]


def test_slicing_changes_no_bit(backend, scale, monkeypatch):
    sizes, rows, batch_size = SHAPES[scale]
    net, _, X, y, _ = problem(backend, sizes, rows)
    sliced = copy.deepcopy(net)
    settings = {
        "optimizer": Adam(Cosine(0.01)),
        "epochs": 2,
        "batch_size": batch_size,
        "dropout": 0.1,
    }
    history = net.fit(X, y, **settings)
    monkeypatch.setattr("numbann.progress.Pace.size", 1)
    np.testing.assert_array_equal(sliced.fit(X, y, **settings).loss, history.loss)
    np.testing.assert_array_equal(sliced.params, net.params)
