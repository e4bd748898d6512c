"""A second `fit` goes on from the first one's optimiser state."""

import copy
import pickle

import joblib
import numpy as np
import pytest

from numbann import SGD, Adam, Network
from tests.nn.training.test_loss_function import WEIGHT, X, Y, squared
from tests.problems import DTYPES, assert_close

ADAM, MOMENTUM = Adam(0.01), SGD(0.01, 0.9)


def new(backend, dtype="float32"):
    return Network([3, 9, 2], "tanh", "identity", dtype=dtype, backend=backend, random_state=0)


def fit(net, epochs=2, **settings):
    net.fit(X, Y, epochs=epochs, **{"optimizer": ADAM, "batch_size": 16} | settings)
    return net


def assert_same(net, twin):
    np.testing.assert_array_equal(net.params, twin.params)


def assert_starts_afresh(net, **settings):
    twin = Network.from_model(net.model, net.params, net.backend)
    assert_same(fit(net, random_state=1, **settings), fit(twin, random_state=1, resume=False))


@pytest.fixture
def net(host_backend):
    """After two epochs."""
    return fit(new(host_backend))


@pytest.fixture
def unbroken(host_backend):
    """After four epochs in one call."""
    return fit(new(host_backend), 4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("optimizer", [ADAM, MOMENTUM, SGD(0.01, 0.9, True, l2=0.1)], ids=repr)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_size": None},
        {"shuffle": False},
        {"random_state": 5},
        {"dropout": 0.3, "sample_weight": WEIGHT},
        {"loss": squared, "dropout": 0.3, "validation": (X, Y)},
    ],
    ids=" ".join,
)
def test_many_short_calls_equal_one_long_one(host_backend, settings, optimizer, dtype):
    short, long = new(host_backend, dtype), new(host_backend, dtype)
    settings = {"optimizer": optimizer, "batch_size": 16} | settings
    losses = [short.fit(X, Y, epochs=epochs, **settings).loss for epochs in (1, 1, 3, 1)]
    np.testing.assert_array_equal(np.concatenate(losses), long.fit(X, Y, epochs=6, **settings).loss)
    assert_same(short, long)


def test_a_new_rate_keeps_the_moments(net):
    twin = fit(new(net.backend), 4, optimizer=Adam(lambda share: 0.01 if share < 0.5 else 0.002))
    assert_close(fit(net, optimizer=Adam(0.002)).params, twin.params, "float32")


def test_resume_false_starts_afresh(net):
    assert_starts_afresh(net, resume=False)


def diverge(net):
    with pytest.raises(ValueError, match="diverged"):
        fit(net, loss=lambda outputs, y: (y[:, 0], y * np.inf))


RESETS = {
    "another optimiser": lambda net: fit(net, optimizer=MOMENTUM),
    "search": lambda net: net.search(X, Y, n_candidates=5),
    "evolve": lambda net: net.evolve(X, Y, generations=5),
    "assigning params": lambda net: setattr(net, "params", net.params.copy()),
    "assigning weights": lambda net: setattr(net, "weights", [2 * W for W in net.weights]),
    "writing into a view": lambda net: net.biases[1].fill(0),
    "divergence": diverge,
}


@pytest.mark.parametrize("reset", RESETS.values(), ids=RESETS)
def test_resets(net, reset):
    reset(net)
    assert_starts_afresh(net)


def test_reading_resets_nothing(net, unbroken, tmp_path):
    net.evaluate(net.sample(3), X, Y)
    net.backward(X, net.forward(X, net.sample(1)[0]))
    net.loss_and_gradient(X, Y)
    net.save(tmp_path / "net")
    assert_same(fit(net), unbroken)


def test_the_state_moves_to_another_backend(net, unbroken):
    net.backend = "numpy" if net.backend == "cpu" else "cpu"
    assert_close(fit(net).params, unbroken.params, "float32")


@pytest.mark.parametrize("ending", ["callback", "Ctrl-C", "error"])
def test_a_stopped_run_goes_on(host_backend, unbroken, ending):
    def stop(report):
        if report.done == 2 and ending != "callback":
            raise KeyboardInterrupt if ending == "Ctrl-C" else OSError
        return report.done == 2

    net = new(host_backend)
    if ending == "callback":
        fit(net, 9, callback=stop)
    else:
        with pytest.raises((KeyboardInterrupt, OSError)):
            fit(net, 9, callback=stop)
    assert_same(fit(net), unbroken)


def test_an_epoch_that_is_cut_short_is_not_repeated(net):
    batches = []

    def watching(outputs, y):
        batches.append(y.tolist())
        if len(batches) == 2:
            raise KeyboardInterrupt
        return squared(outputs, y)

    with pytest.raises(KeyboardInterrupt):
        fit(net, loss=watching)
    fit(net, 1, loss=watching)
    assert batches[2] not in batches[:2]


@pytest.mark.parametrize(
    "mistake",
    [
        {"epochs": 0},
        {"resume": "no"},
        {"sample_weight": -WEIGHT, "resume": False},
        {"validation": (X + np.nan, Y), "optimizer": MOMENTUM},
        {"optimizer": Adam(lambda share: -1)},
        {"loss": lambda outputs, y: None},
        {"loss": lambda outputs, y: None, "resume": False},
    ],
    ids=" ".join,
)
def test_a_failed_call_loses_nothing(net, unbroken, mistake):
    with pytest.raises((ValueError, TypeError)):
        fit(net, **mistake)
    assert_same(fit(net), unbroken)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_has_its_own_state(net, unbroken, duplicate):
    twin = duplicate(net)
    assert_same(fit(twin), unbroken)
    assert_same(fit(net), unbroken)


def test_a_memory_mapped_pickle_goes_on(net, unbroken, tmp_path):
    joblib.dump(net, tmp_path / "net")
    assert_same(fit(joblib.load(tmp_path / "net", mmap_mode="r")), unbroken)


def test_a_model_file_has_no_state(net, tmp_path):
    net.save(tmp_path / "net")
    assert_starts_afresh(Network.load(tmp_path / "net", net.backend))
