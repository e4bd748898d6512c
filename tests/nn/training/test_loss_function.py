"""`fit(loss=f)`."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from numbann import SGD, Adam, Cosine, Network
from tests.problems import DTYPES, assert_close, problem

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(50, 3)), rng.normal(size=(50, 2))
WEIGHT = rng.uniform(0.1, 3, 50) * (np.arange(50) % 7 != 3)
SHORT = {"epochs": 4, "batch_size": 16, "optimizer": Adam(0.01), "random_state": 0}
ORDERS = [{}, {"shuffle": False}, {"batch_size": None}]


def squared(outputs, y):
    error = outputs - y
    return (error**2).sum(axis=1) / 2, error


def cross_entropy(outputs, y):
    label = np.eye(outputs.shape[1])[y]
    return -np.log((outputs * label).sum(axis=1)), -label / outputs


def poisson(outputs, y):
    deviance = y * np.log(np.maximum(y, 1) / outputs) + outputs - y
    return deviance.sum(axis=1), 1 - y / outputs


@pytest.fixture
def net(host_backend):
    return Network([3, 9, 5, 2], "silu", "identity", None, True, "float64", host_backend, 0)


def assert_trains_as_the_built_in_loss(net, loss, y=Y, X=X, plain_y=Y, **settings):
    twin = copy.deepcopy(net)
    history = net.fit(X, y, loss=loss, **SHORT | settings)
    expected = twin.fit(X, plain_y, **SHORT | settings)
    assert_close(net.params, twin.params, net.dtype)
    assert_close(history.loss, expected.loss, net.dtype)
    if "validation" in settings:
        assert_close(history.validation_loss, expected.validation_loss, net.dtype)
    return history


@pytest.mark.parametrize(
    "settings",
    [
        *ORDERS,
        {"batch_size": 1},
        {"dropout": 0.3},
        {"dropout": 0.3, "batch_size": None, "sample_weight": WEIGHT},
        {"sample_weight": WEIGHT},
        {"validation": (X[:9], Y[:9], WEIGHT[:9])},
        {"optimizer": Adam(Cosine(0.05), l2=0.1, weight_decay=0.1)},
        {"optimizer": SGD(lambda share: 0.1 * (1 - share), 0.9, nesterov=True)},
        {"X": sparse.csr_array(X.clip(0))},
    ],
    ids=" ".join,
)
def test_each_setting(net, settings):
    assert_trains_as_the_built_in_loss(net, squared, **settings)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("output", "name", "loss"),
    [
        ("softmax", "cross_entropy", cross_entropy),
        ("exp", "poisson", poisson),
        *((output, "squared_error", squared) for output in ("identity", "sigmoid", "tanh")),
    ],
)
def test_each_output(host_backend, output, name, loss, dtype):
    net, _, X, y, _ = problem(host_backend, [3, 17, 4], 700, output=output, loss=name, dtype=dtype)
    assert_trains_as_the_built_in_loss(net, loss, y, X, y, batch_size=600, optimizer=SGD(0.1))


def test_patience_stops_and_restores(net):
    validation = X[:20], -Y[:20]
    history = assert_trains_as_the_built_in_loss(
        net, squared, epochs=200, validation=validation, patience=3
    )
    assert len(history.loss) < 200
    assert_close(net.score(*validation).loss, history.validation_loss.min(), "float64")


def test_a_callback_stops(net):
    def stop(report):
        return report.done >= 2

    assert len(assert_trains_as_the_built_in_loss(net, squared, callback=stop).loss) == 2


def test_missing_targets_can_be_masked(net):
    def masked(outputs, y):
        return squared(outputs, np.where(np.isnan(y), outputs, y))

    known, twin = WEIGHT > 0, copy.deepcopy(net)
    y = pd.DataFrame(Y).astype("Float64").where(np.column_stack([known, known]))
    net.fit(X, y, loss=masked, optimizer=SGD(0.1), batch_size=None, validation=(X, y))
    twin.fit(X[known], Y[known], optimizer=SGD(0.1 * known.mean()), batch_size=None)
    assert_close(net.params, twin.params, "float64")


def test_a_row_of_no_weight_may_have_any_loss(net):
    y = np.where(WEIGHT[:, None] > 0, Y, np.nan)
    assert_trains_as_the_built_in_loss(net, squared, y, sample_weight=WEIGHT)
    history = net.fit(X, Y, loss=squared, epochs=1, validation=(X, y, WEIGHT))
    assert_close(history.validation_loss[0], net.score(X, Y, WEIGHT).loss, "float64")


@pytest.mark.parametrize("order", ORDERS, ids=str)
@pytest.mark.parametrize(
    ("y", "targets"),
    [
        (np.arange(50) + 2**60, lambda y: Y[y - 2**60]),
        (np.asfortranarray(np.hstack([X, Y])), lambda y: y[:, 3:]),
        (np.stack([Y - 1, Y + 1], axis=2), lambda y: y.mean(axis=2)),
        (Y.tolist(), lambda y: y),
    ],
    ids=["row numbers", "wider", "three axes", "lists"],
)
def test_y_keeps_its_shape_and_dtype(net, y, targets, order):
    def loss(outputs, y):
        return squared(outputs, targets(y))

    assert_trains_as_the_built_in_loss(net, loss, y, **order)


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_a_function_may_write_into_its_arguments(net, order):
    def in_place(outputs, y):
        outputs -= y
        y[...] = np.nan
        return (outputs**2).sum(axis=1) / 2, outputs

    y = Y.copy()
    assert_trains_as_the_built_in_loss(net, in_place, y, validation=(X, y), **order)
    np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_a_function_may_keep_its_arguments_and_results(net, order):
    kept, copies = [], []

    def keeping(outputs, y):
        result = squared(outputs, y)
        kept.append((outputs, y, *result))
        copies.append(copy.deepcopy(kept[-1]))
        return result

    net.fit(X, Y, loss=keeping, sample_weight=WEIGHT, validation=(X, Y), **SHORT | order)
    np.testing.assert_equal(kept, copies)


def test_a_function_may_call_the_network(net):
    def curious(outputs, y):
        net.backward(X, net.forward(X))
        return squared(outputs, y)

    assert_trains_as_the_built_in_loss(net, curious)


@pytest.mark.parametrize(
    "form",
    [
        lambda losses, gradient: [losses.tolist(), gradient.tolist()],
        lambda losses, gradient: (losses[:, None], np.asfortranarray(gradient)),
        lambda losses, gradient: (losses, np.broadcast_to(gradient, gradient.shape)),
    ],
)
def test_forms_of_the_result(net, form):
    assert_trains_as_the_built_in_loss(net, lambda *both: form(*squared(*both)))


def test_one_output_needs_no_axis_in_the_gradient(host_backend):
    def flat(outputs, y):
        return (outputs[:, 0] - y) ** 2 / 2, outputs[:, 0] - y

    net = Network([3, 4, 1], output="identity", backend=host_backend, random_state=0)
    assert_trains_as_the_built_in_loss(net, flat, Y[:, 0], plain_y=Y[:, 0])
    with pytest.raises(ValueError, match=r"not \(16, 16\).*y of shape \(16,\)"):
        net.fit(X, Y[:, 0], loss=squared, **SHORT)  # outputs - y is rows x rows


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda losses, gradient: losses, "must return a pair"),
        (lambda losses, gradient: None, "must return a pair"),
        (lambda losses, gradient: (losses.mean(), gradient), r"one loss for each row.*not \(\)"),
        (lambda losses, gradient: (gradient, losses), "one loss for each row"),
        (lambda losses, gradient: (losses, gradient.T), r"shape \(16, 2\), not \(2, 16\)"),
        (lambda losses, gradient: (losses, gradient[:, 0]), "gradient of the outputs' shape"),
        (lambda losses, gradient: (losses, None), "loss"),
        (lambda losses, gradient: (losses, 1j * gradient), "result of loss contains complex"),
        (lambda losses, gradient: (losses + np.nan, gradient), "diverged in epoch 1"),
        (lambda losses, gradient: (losses, gradient + np.inf), "diverged in epoch 1"),
    ],
)
def test_a_bad_result_is_refused_and_changes_nothing(net, form, message):
    before = net.params.copy()
    with pytest.raises((ValueError, TypeError), match=message):
        net.fit(X, Y, loss=lambda *both: form(*squared(*both)), **SHORT)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("y", [None, Y[1:], 1.0, Y.astype(str)])
def test_bad_targets_are_refused(net, y):
    with pytest.raises((ValueError, TypeError), match=r"^y "):
        net.fit(X, y, loss=squared)
    with pytest.raises((ValueError, TypeError), match=r"^validation y "):
        net.fit(X, Y, loss=squared, validation=(X, y))


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt, StopIteration, None])
def test_a_later_failure_leaves_the_last_step(net, failure):
    calls, twin = [], copy.deepcopy(net)

    def failing(outputs, y):
        calls.append(None)
        if len(calls) > 8 and failure:  # two epochs of four batches
            raise failure
        return squared(outputs, y if len(calls) <= 8 else y + np.nan)

    with pytest.raises(failure or ValueError, match=None if failure else "diverged in epoch 3"):
        net.fit(X, Y, loss=failing, **SHORT)
    twin.fit(X, Y, **SHORT | {"epochs": 2})
    assert_close(net.params, twin.params, "float64")


def test_a_nan_from_the_function_is_named_as_a_cause():
    net = Network([1, 1], output="identity", backend="numpy")
    with pytest.raises(ValueError, match="the loss function has returned NaN"):
        net.fit([[1.0]], [[np.nan]], loss=lambda outputs, y: ((outputs - y) ** 2, outputs - y))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_large_validation_set_comes_in_parts(net, form, monkeypatch):
    validation, lengths = (form(X * (X > 0)), Y, WEIGHT), []

    def counting(outputs, y):
        lengths.append(len(y))
        return squared(outputs, y)

    monkeypatch.setattr("numbann.training.loss_function.MOST_OUTPUTS", 40)
    history = net.fit(X[:5], Y[:5], loss=counting, epochs=1, validation=validation)
    assert lengths == [5, 20, 20, 10]
    assert_close(history.validation_loss[0], net.score(*validation).loss, "float64")
