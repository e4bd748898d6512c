"""A backend's training on a loss function against the NumPy backend's."""

import copy

import numpy as np
import pytest

from numbann import SGD
from numbann.kernels.formulas import HEADS
from tests.agreement.test_training import EPOCHS, OPTIMIZERS, SHAPES, assert_same_training
from tests.problems import DTYPES, assert_close, problem, random_problems


@pytest.fixture(autouse=True)
def host_backends_only(backend):
    if backend == "cuda":
        pytest.skip("CUDA takes no loss function")


def masked_huber(outputs, y):
    error = np.nan_to_num(outputs - y)
    slope = error.clip(-1, 1)
    return (slope * (error - slope / 2)).sum(axis=1), slope


def with_gaps(case):
    """Targets of the outputs' shape, a fifth of them missing."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(len(case.X), case.net.sizes[-1]))
    return case._replace(y=np.where(rng.random(y.shape) < 0.2, np.nan, y))


@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_training_on_tile_edges(backend, scale, head):
    rng = np.random.default_rng(0)
    for case in map(with_gaps, random_problems(backend, scale, "float64", head, seed=7)):
        rows = len(case.X)
        settings = {
            "optimizer": SGD(0.01 / max(case.net.sizes), momentum=0.5),
            "batch_size": max(int(rng.choice([1, 3, 8, 17, 64, 200, rows])), rows // 10),
            "dropout": rng.choice([0, 0.3]),
        }
        assert_same_training(case, "float64", loss=masked_huber, epochs=2, **settings)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_with_validation(backend, scale, dtype, name):
    sizes, rows, batch_size = SHAPES[scale]
    model = {"activation": "gelu", "output": "identity", "dtype": dtype}
    case = with_gaps(problem(backend, sizes, rows, weighted=True, **model))
    settings = {"epochs": EPOCHS[scale], "batch_size": batch_size, "shuffle": name != "sgd"}
    settings |= {"validation": (case.X[:5], -case.y[:5]), "patience": 2}
    history, expected = assert_same_training(
        case, dtype, loss=masked_huber, optimizer=OPTIMIZERS[name], **settings
    )
    assert_close(history.validation_loss, expected.validation_loss, dtype)


def test_a_function_trains_as_the_same_loss_by_name_does(backend, scale):
    def squared_error(outputs, y):
        return 0.5 * ((outputs - y) ** 2).sum(axis=1), outputs - y

    sizes, rows, batch_size = SHAPES[scale]
    net, _, X, y, weight = problem(backend, sizes, rows, 0, True, output="tanh", dtype="float64")
    named = copy.deepcopy(net)
    settings = {"epochs": 2, "batch_size": batch_size, "dropout": 0.2, "sample_weight": weight}
    history = net.fit(X, y, loss=squared_error, **settings)
    assert_close(history.loss, named.fit(X, y, **settings).loss, "float64")
    assert_close(net.params, named.params, "float64")
