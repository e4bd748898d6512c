"""A network inside a user's own compiled functions."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import TypingError, njit, prange
from numba.typed import List

from numbann import Network
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close, problem, python

OUTPUTS = [*dict(HEADS.keys())]


@njit(nogil=True)
def forward(net, X, params=None, out=None):
    return net.forward(X, params, out)


@njit
def jacobian(net, X, params=None, out=None):
    return net.jacobian(X, params, out)


@njit(nogil=True)
def backward(net, X, d_outputs, params=None, out=None):
    return net.backward(X, d_outputs, params, out)


def assert_pair(found, expected, dtype):
    for part, wanted in zip(found, expected, strict=True):
        assert_close(part, wanted, dtype)


def assert_as_from_python(found, expected):
    """A matrix has the same bits. A single row adds up in another order."""
    if expected.ndim > 1:
        np.testing.assert_array_equal(found, expected)
    assert_close(found, expected, expected.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("output", OUTPUTS)
def test_the_same_results_as_from_python(output, dtype):
    rng = np.random.default_rng(0)
    for k, activation in enumerate(sorted(ACTIVATIONS.keys() - {"identity"})):
        sizes = rng.choice([2, 3, 16, 17, 40, 64, 150], 2 + k % 3).tolist()
        settings = {"activation": activation, "output": output, "dtype": dtype, "bias": k % 4 > 0}
        net, reference, X, *_ = problem("cpu", sizes, 150, k, **settings)
        for rows in (X[0], X[:1], X[:3], X[:9], X):
            assert_as_from_python(forward(net, rows), net.forward(rows))
            assert_close(jacobian(net, rows), reference.jacobian(rows), dtype)
            d_outputs = rng.normal(size=(*rows.shape[:-1], sizes[-1]))
            assert_pair(backward(net, rows, d_outputs), reference.backward(rows, d_outputs), dtype)


def test_derivatives_take_params_and_any_out():
    net, reference, X, *_ = problem("cpu", [3, 9, 3], 200, activation="tanh", output="identity")
    params, d_outputs = net.sample(1)[0], np.cos(X)
    expected = reference.backward(X, d_outputs, params)
    for dtype, step in [("f", 1), ("d", 2)]:
        out = (
            np.zeros(len(params) * step, dtype)[::step],
            np.zeros((200, 3 * step), dtype)[:, ::step],
        )
        found = backward(net, X, d_outputs, params, out)
        assert found[0] is out[0] and found[1] is out[1]
        assert_pair(out, expected, "float32")
        matrices = np.zeros((200, 3, 3 * step), dtype)[..., ::step]
        assert jacobian(net, X, params, matrices) is matrices
        assert_close(matrices, reference.jacobian(X, params), "float32")
    for overwritten in (0, 1):  # in the place of its own arguments
        rows, own = [X.copy(), d_outputs.copy()], params.copy()
        assert_pair(backward(net, *rows, own, (own, rows[overwritten])), expected, "float32")
    gradient, d_inputs = backward(net, X[:0], d_outputs[:0], params, (own, X[:0]))
    assert not gradient.any() and d_inputs.shape == (0, 3)


def test_a_long_float32_gradient_adds_up_in_float64():
    net, X = Network([1, 1], output="identity"), np.full((2_000_000, 1), 0.1, "f")
    gradient, _ = backward(net, X, X, net.sample(1)[0], (np.empty(2, "f"), np.empty_like(X)))
    np.testing.assert_allclose(gradient, [2e4, 2e5], 2e-6)


def test_a_tuple_of_numbers_is_a_row():
    def calls(net, x, count):
        row = x, np.float32(0.5), count
        gradient, d_inputs = net.backward(row, x)
        of_column = net.backward(np.ones((4, 3)), np.arange(4))[0]
        return net.forward(row), net.jacobian((x, x, x)), gradient, d_inputs, of_column

    net = Network([3, 5, 1], "tanh", "identity", random_state=0)
    for found, expected in zip(njit(calls)(net, 0.3, 2), calls(net, 0.3, 2), strict=True):
        assert_close(found, expected, "float32")
    with pytest.raises(ValueError, match="X must have"):
        forward(net, (1.0, 2.0))
    with pytest.raises(TypingError, match="must have real numbers"):
        forward(net, (1.0, 2.0, "3"))


def test_a_method_that_is_lacking_lists_the_others():
    with pytest.raises(TypingError, match=r"no 'predict'\. It has forward, backward, jac") as e:
        njit(lambda net, x: net.predict(x))(Network([1, 2]), np.ones(1))
    assert len(str(e.value).splitlines()) < 20


@pytest.mark.parametrize("rows", [1, 20])
def test_populations(rows):
    net = Network([3, 8, 2], "tanh", "tanh", random_state=0)
    members, X = net.sample(5), np.random.default_rng(0).normal(size=(5, rows, 3))
    for params, given in [(members, X), (members, X[0]), (members, X[0, 0]), (members[2], X[0])]:
        expected = net.forward(given, params)
        np.testing.assert_array_equal(forward(net, given, params), expected)


def test_any_layout_and_dtype():
    net, _, X, *_ = problem("cpu", [5, 9, 3], 40)
    X, params = np.round(4 * X), net.sample(1)[0]
    spaced = np.repeat(params, 2)[::2]
    for rows in (X[3], X):
        expected = forward(net, rows, params)
        assert_as_from_python(expected, net.forward(rows, params))
        for given in (rows.astype(int), np.repeat(rows, 2, axis=-1).astype(float)[..., ::2]):
            np.testing.assert_array_equal(forward(net, given, params), expected)
        for values in (spaced, params.astype(float)):
            np.testing.assert_array_equal(forward(net, rows, values), expected)
        for dtype in DTYPES:
            wide = np.full((*expected.shape[:-1], 6), 7, dtype)
            forward(net, rows, params, wide[..., ::2])
            np.testing.assert_array_equal(wide[..., ::2], expected)
            assert (wide[..., 1::2] == 7).all()
    assert forward(net, X[:0]).shape == (0, 3)
    assert np.isnan(forward(net, np.full(5, np.nan, "float32"))).all()


def test_fields_of_records():
    """The id makes every stride between records no multiple of a float's size."""

    @njit
    def from_fields(net, agents):
        state, params, action = agents["state"], agents["params"], agents["action"]
        return (
            net.forward(state),
            net.forward(state[:3]),
            net.forward(state[2]),
            net.forward(agents[2].state),
            net.forward(state[:4, 0]),
            net.forward(state[:4].T),
            net.forward(agents["history"], params),
            net.forward(state, params[1]),
            net.forward(state, agents[1].params),
            net.jacobian(state),
            net.backward(state, action, params[3])[0],
            net.jacobian(state[:4, 0]),
            net.forward(state, None, action).copy(),
            net.forward(state[5], params, action).copy(),
            net.forward(state[6], None, agents[0].action).copy(),
        )

    net = Network([4, 8, 2], "tanh", "identity", dtype="float64", random_state=0)
    shapes = {"state": 4, "history": (20, 4), "params": len(net.params), "action": 2}
    agents = np.zeros(50, [("id", "i4"), *((name, "f8", shape) for name, shape in shapes.items())])
    for name in shapes:
        agents[name] = np.random.default_rng(0).normal(size=agents[name].shape)
    expected = from_fields.py_func(net, agents.copy().view(np.recarray))
    for found, wanted in zip(from_fields(net, agents), expected, strict=True):
        assert_close(found, wanted, "float64")
    # Numba calls the same arrays unaligned when they come from Python.
    found = forward(net, agents["state"], agents["params"][1], agents["action"])
    assert_close(found, expected[7], "float64")


@pytest.mark.parametrize("shift", [-40, -3, 0, 2, 40])
def test_out_may_overlap_the_arguments(shift):
    net = Network([3, 8, 5], "tanh", "identity", random_state=0)
    members, memory = net.sample(6), np.empty(3000, np.float32)
    for X, params in [
        (memory[1000:1003], members),
        (memory[1000:1300].reshape(100, 3), None),
        (memory[1000:1300].reshape(100, 3)[::-1], None),
        (memory[1000:1036].reshape(6, 2, 3), members),
        (np.ones((30, 3), np.float32), memory[1000 : 1000 + members.size].reshape(6, -1)),
    ]:
        memory[:] = np.random.default_rng(0).normal(size=len(memory))
        expected = net.forward(X, params)
        out = memory[1000 + shift :][: expected.size].reshape(expected.shape)
        np.testing.assert_array_equal(forward(net, X, params, out), expected)


def test_threads_with_small_stacks():
    script = """
        import threading
        import numpy as np
        from numba import njit
        from numbann import Network

        @njit(nogil=True)
        def calls(net, X):
            return net.forward(X[0]).sum() + net.forward(X).sum() + net.jacobian(X).sum()

        X, found = np.ones((100, 4)), []
        for width in 8, 30, 200, 1500, 30_000:
            net = Network([4, width, 2], "tanh", "identity")
            expected = calls(net, X)
            for kib in 64, 96, 128:
                try:
                    threading.stack_size(1024 * kib)
                except ValueError:  # below this system's least
                    continue
                thread = threading.Thread(target=lambda: found.append(calls(net, X) == expected))
                thread.start()
                thread.join()
        print(len(found) >= 5 and all(found))
    """
    assert python("-c", script).split() == ["True"]


def test_a_network_too_wide_for_the_stack():
    net, reference, X, *_ = problem("cpu", [3, 40_000, 2], 20, activation="tanh")
    for rows in (X[0], X):
        assert_as_from_python(forward(net, rows), net.forward(rows))
        assert_close(jacobian(net, rows), reference.jacobian(rows), "float32")


def test_wrong_sizes():
    net = Network([3, 4, 2])
    x, X, params, members = np.ones(3, "f"), np.ones((5, 3), "f"), net.sample(1)[0], net.sample(4)
    for arguments, cause in [
        ((x[:2],), "X"),
        ((np.ones((5, 4), "f"),), "X"),
        ((x, params[:-1]), "params"),
        ((X, members[:, 1:].copy()), "params"),
        ((np.ones((3, 5, 3), "f"), members), "each member"),
        ((x, params, np.ones(1, "f")), "out"),
        ((X, params, np.ones((4, 2), "f")), "out"),
        ((x, params, np.ones((1, 2), "f")), "out"),
    ]:
        with pytest.raises(ValueError, match=cause):
            forward(net, *arguments)
    with pytest.raises(ValueError, match="X"):
        jacobian(net, x[:2])
    out, d_outputs = (np.zeros_like(params), np.zeros_like(X)), np.ones((5, 2), "f")
    for arguments, cause in [
        ((X, d_outputs[1:], params, out), "d_outputs"),
        ((X, X, params, out), "d_outputs"),
        ((X, d_outputs, params[1:], out), "params"),
        ((X, d_outputs, params, (out[0][1:], out[1])), "out"),
        ((X, d_outputs, params, (out[0], out[1][1:])), "out"),
    ]:
        with pytest.raises(ValueError, match=cause):
            backward(net, *arguments)
    assert not out[0].any() and not out[1].any()
    with pytest.raises(TypingError, match="out must be a writable array"):
        forward(net, x, params, np.ones(2, int))


def test_a_new_shape_compiles_nothing_and_new_weights_are_seen():
    call = njit(lambda net, x: (net.forward(x), net.params.sum(), net.sizes))
    for sizes, activation in ([2, 3], "relu"), ([5, 7, 7, 2], "tanh"):
        net, x = Network(sizes, activation, "identity"), np.ones(sizes[0])
        call(net, x)
        net.params = np.full(len(net.params), 0.5)
        outputs, total, found = call(net, x)
        assert_as_from_python(outputs, net.forward(x))
        assert (total, found.tolist()) == (len(net.params) / 2, sizes)
    assert len(call.signatures) == 1


def test_a_global_network():
    net, x = Network([2, 3, 2]), np.ones(2)
    call = njit(lambda x: net.forward(x))
    call(x)
    net.params *= 2
    assert_as_from_python(call(x), net.forward(x))


def test_compiled_code_keeps_a_network_alive_and_then_lets_it_go():
    net = Network([2, 3], random_state=0)
    alive, expected = weakref.ref(net), net.params.copy()
    part, kept = njit(lambda net: net.params[2:])(net), List([net])
    assert kept[0] is net
    del net, kept
    gc.collect()
    np.testing.assert_array_equal(part, expected[2:])
    assert alive() is not None and not part.flags.writeable
    del part
    gc.collect()
    assert alive() is None


def test_threads():
    @njit(parallel=True)
    def each_member(net, members, X):
        out = np.empty((len(members), len(X), net.sizes[-1]), np.float32)
        for member in prange(len(members)):
            for row in range(len(X)):
                net.forward(X[row], members[member], out[member, row])
        return out

    net, _, X, *_ = problem("cpu", [6, 33, 4], 300)
    members = net.sample(40)
    expected = net.forward(X, members)
    assert_close(each_member(net, members, X), expected, "float32")
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda params: forward(net, X, params), members)]
    np.testing.assert_array_equal(found, expected)


USER = """
import numpy as np
from numba import njit
from numba.core.runtime import rtsys
import sys
if sys.argv[2] == "upgraded":
    from numbann.kernels import caching
    from numbann.kernels.cpu.embedded import network_type
    network_type.source_digest = lambda: "another"
from numbann import Network

@njit(cache=True)
def loop(net, X, params, out, calls):
    pair, matrices = (np.empty_like(params), np.empty_like(X)), np.empty((50, 2, 3))
    for _ in range(calls):
        net.backward(X, X[:, :2], params, pair)
        net.backward((1.0, 2, 3.0), (1, 0), params, (pair[0], pair[1][0]))
        net.jacobian(X, params, matrices)
        net.forward(X[0], params, out[0])
        net.forward(X, params, out)
        net.forward(X[1], out=out[1])

net = Network([3, int(sys.argv[1]), 2], "tanh")
X, out, counts = np.ones((50, 3)), np.empty((50, 2), np.float32), []
for calls in (1, 1, 100):
    before = rtsys.get_allocation_stats().alloc if counts else 0
    loop(net, X, net.params, out, calls)
    counts.append(rtsys.get_allocation_stats().alloc - before)
assert counts[1] == counts[2] > 0, counts
assert np.allclose(out, net.forward(X))
print(len(loop.stats.cache_hits))
"""


def test_a_cached_function_that_allocates_nothing(tmp_path):
    script = tmp_path / "user.py"
    script.write_text(USER)
    runs = [("4", "same"), ("70", "same"), ("4", "upgraded")]
    hits = [python("-W", "error", str(script), *each, NUMBA_NRT_STATS=1).strip() for each in runs]
    assert hits == ["0", "1", "0"]
