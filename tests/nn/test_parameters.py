"""Nothing that a user can do to an array's layout or flags reaches the kernels' raw pointers."""

import warnings
import weakref

import joblib
import numpy as np
import pytest

from tests.nn.checks.test_inputs import CALLS, CANDIDATES, X, Y, network

CHANGES = {
    "shape": lambda array: setattr(array, "shape", (-1, 1)),
    "dtype": lambda array: setattr(array, "dtype", np.uint8),
    "strides": lambda array: setattr(array, "strides", (0,) * array.ndim),
    "resize": lambda array: array.resize((array.size, 1), refcheck=False),
}


@pytest.fixture(params=CHANGES)
def change(request):
    def apply(array):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            CHANGES[request.param](array)

    return apply


@pytest.mark.parametrize("method", CALLS)
def test_a_changed_layout_of_params_changes_no_result(change, method, host_backend):
    net, twin = network(backend=host_backend), network(backend=host_backend)
    for array in net.params, *net.weights, *net.biases:
        change(array)
    np.testing.assert_equal(CALLS[method](net, X, Y), CALLS[method](twin, X, Y))
    np.testing.assert_array_equal(net.params, twin.params, strict=True)


@pytest.mark.parametrize("method", ["fit", "evolve"])
def test_a_callback_may_change_the_layout_of_anything(change, method, host_backend):
    net, twin = network(backend=host_backend), network(backend=host_backend)
    rows, labels = X.astype("float32"), Y.astype("float32")

    def callback(progress):
        if progress.done == 1:
            for array in net.params, rows, labels:
                change(array)

    CALLS[method](net, rows, labels, callback=callback)
    CALLS[method](twin, X, Y)
    np.testing.assert_array_equal(net.params, twin.params)


def test_an_objective_may_change_the_layout_of_its_outputs(change):
    def cost(outputs):
        return outputs[:, :, 0].sum(axis=1)

    def meddling(outputs):
        result = cost(outputs)
        change(outputs)
        return result

    nets = network(), network()
    for net, objective in zip(nets, (cost, meddling), strict=True):
        net.evolve(X, objective=objective, generations=3)
    np.testing.assert_array_equal(nets[0].params, nets[1].params)


def test_params_is_one_array_that_never_moves():
    net = network()
    params, before = net.params, net.params.copy()
    net.params += 1
    np.testing.assert_array_equal(params, before + 1)
    net.params, net.backend = CANDIDATES[0], "numpy"
    for call in CALLS.values():
        call(net, X, Y)
    assert net.params is params
    with pytest.raises(ValueError, match="resize"):
        params.resize(1000, refcheck=False)


@pytest.mark.parametrize("method", ["search", "evolve", "fit"])
def test_read_only_params_are_not_written(method, host_backend):
    net, twin = network(backend=host_backend), network(backend=host_backend)
    net.params.flags.writeable = False
    with pytest.raises(ValueError, match="params is read-only"):
        CALLS[method](net, X, Y)
    for name in "params", "weights", "biases":
        with pytest.raises(ValueError, match="read-only"):
            setattr(net, name, getattr(twin, name))
    np.testing.assert_array_equal(net.forward(X), twin.forward(X))
    net.params.flags.writeable = True
    np.testing.assert_equal(CALLS[method](net, X, Y), CALLS[method](twin, X, Y))


def test_a_network_from_a_read_only_memmap_trains_its_own_copy(tmp_path):
    joblib.dump(twin := network(), path := tmp_path / "net")
    stored, net = path.read_bytes(), joblib.load(path, mmap_mode="r")
    np.testing.assert_equal(CALLS["fit"](net, X, Y), CALLS["fit"](twin, X, Y))
    assert path.read_bytes() == stored


def test_the_parameters_are_freed_with_the_network(host_backend):
    net = network(backend=host_backend)
    for call in CALLS.values():
        call(net, X, Y)
    memory = weakref.ref(net.params.base)
    del net
    assert memory() is None
