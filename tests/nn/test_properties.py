"""Whatever comes in, out comes a right result or an error that names the argument."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from numbann import SGD, Adam, Network, Normal, Uniform
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close, problem

pytestmark = pytest.mark.filterwarnings("error")

quick = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from([-(10**400), 10**400, 1e308, 1e39, 1e-320, "relu", "float64", "accuracy"])
)
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner)
)
any_dtype = arrays.scalar_dtypes() | arrays.unicode_string_dtypes(max_len=2)
junk = json_values | arrays.arrays(any_dtype, arrays.array_shapes(min_dims=0, min_side=0))


@st.composite
def problems(draw):
    output, loss = draw(st.sampled_from(list(HEADS)))
    sizes = draw(st.lists(st.integers(1, 20), min_size=2, max_size=5))
    sizes[-1] += output == "softmax"
    return problem(
        "cpu",
        sizes,
        rows=draw(st.integers(1, 70)),
        seed=draw(st.integers(0, 2**32)),
        weighted=draw(st.booleans()),
        activation=[draw(st.sampled_from(list(ACTIVATIONS))) for _ in sizes[2:]],
        output=output,
        loss=loss,
        bias=draw(st.booleans()),
        dtype=draw(st.sampled_from(DTYPES)),
    )


def accepted(call, *names):
    """The call's result, or None if it raised an error with one of the names in it."""
    try:
        return call()
    except (ValueError, TypeError) as error:
        assert any(name in str(error) for name in names), repr(error)
        return None


def small(backend="cpu"):
    return problem(backend, [2, 3, 2], 4)


@quick
@given(problems())
def test_any_network_agrees_with_the_reference(case):
    net, reference, X, y, weight = case
    assert_close(net.forward(X), reference.forward(X), net.dtype)
    assert_close(net.score(X, y, weight).loss, reference.score(X, y, weight).loss, net.dtype)
    gradients = (each.loss_and_gradient(X, y, weight)[1] for each in (net, reference))
    assert_close(*gradients, net.dtype)
    assert_close(net.jacobian(X), reference.jacobian(X), net.dtype)
    d_outputs = np.cos(np.arange(len(X) * net.sizes[-1])).reshape(len(X), -1)
    for pair in zip(net.backward(X, d_outputs), reference.backward(X, d_outputs), strict=True):
        assert_close(*pair, net.dtype)
    members = net.sample(3)
    for rows in (X, np.stack([X, -X, X / 2])):
        assert_close(net.forward(rows, members), reference.forward(rows, members), net.dtype)
    result = net.search(X, y, n_candidates=5, sample_weight=weight)
    assert result.loss == net.score(X, y, weight).loss


@quick
@given(junk | arrays.arrays(any_dtype, st.tuples(st.integers(0, 3), st.just(2))))
def test_any_features(X):
    net, reference, *_ = small()
    outputs = [accepted(lambda each=each: each.embed(X), "X ") for each in (net, reference)]
    assert (outputs[0] is None) == (outputs[1] is None)
    if outputs[0] is not None:
        values = np.asarray(X, np.float64)
        if np.abs(values).max() < 1e30:  # beyond that, float32 sums may overflow
            error = outputs[0] - np.maximum(values @ net.weights[0] + net.biases[0], 0)
            assert np.abs(error).max() <= 1e-5 * (1 + np.abs(values).max())


@pytest.mark.parametrize(
    ("method", "name", "shape"),
    [("forward", "params", (2, 17)), ("forward", "out", (4, 2)), ("backward", "d_outputs", (4, 2))],
)
@quick
@given(data=st.data())
def test_any_other_array(method, name, shape, data):
    net, reference, X, *_ = small()
    value = data.draw(junk | arrays.arrays(any_dtype, shape))
    results = [
        accepted(lambda each=each: getattr(each, method)(X, **{name: value}), f"{name} ")
        for each in (net, reference)
    ]
    assert (results[0] is None) == (results[1] is None)
    if results[0] is not None:
        assert results[0][-1].shape == results[1][-1].shape


@quick
@given(scalars | st.floats(0, 1))
def test_any_quantile(value):
    net = accepted(lambda: Network([1, 1], [], "identity", "quantile", quantile=value), "quantile")
    if net is not None:
        net.params = [0, 0]
        assert net.score([[0]], [1]).loss == pytest.approx(value or 0.5)


@pytest.mark.parametrize("name", ["y", "sample_weight"])
@quick
@given(value=junk | arrays.arrays(any_dtype, 4) | st.lists(st.floats(0), min_size=4, max_size=4))
def test_any_labels_or_weights(name, value):
    net, reference, X, y, _ = small()
    arguments = {"y": y} | {name: value}
    if (score := accepted(lambda: net.score(X, **arguments), f"{name} ")) is not None:
        assert_close(score, reference.score(X, **arguments), "float32")


@pytest.mark.parametrize(
    "name", ["sizes", "activation", "output", "loss", "bias", "dtype", "backend", "random_state"]
)
@quick
@given(value=json_values | arrays.arrays(np.int8, arrays.array_shapes(min_dims=0, max_side=3)))
def test_any_argument_of_a_network(name, value):
    net = accepted(lambda: Network(**{"sizes": [2, 3, 2]} | {name: value}), name)
    if net is not None:
        assert net.forward(np.ones(net.sizes[0])).sum() == pytest.approx(1, abs=1e-5)


METHODS = {
    "search": "n_candidates distribution candidates random_state progress callback",
    "evolve": "generations population objective noise step",
    "fit": "optimizer epochs batch_size shuffle dropout validation patience loss resume",
}


@pytest.mark.parametrize(
    ("method", "name"), [(method, name) for method in METHODS for name in METHODS[method].split()]
)
@settings(quick, max_examples=40)
@given(value=json_values)
def test_any_setting_of_a_method(method, name, value):
    net, _, X, y, _ = small()
    arguments = {"generations": 3} if method == "evolve" else {}
    result = accepted(lambda: getattr(net, method)(X, y, **arguments | {name: value}), name)
    if result is None:
        np.testing.assert_array_equal(net.params, small().net.params)
    else:
        assert np.isfinite(result.loss).all()
        assert np.isfinite(net.params).all()


@quick
@given(st.sampled_from([SGD, Adam]), st.floats(0), st.floats(0), st.floats(0, 1))
def test_any_optimizer_trains_or_says_that_it_diverged(kind, rate, l2, decay):
    net, _, X, y, _ = small()

    def fit():
        return net.fit(X, y, optimizer=kind(rate, decay, l2=l2), epochs=3)

    history = accepted(fit, "diverged", "learning_rate", "l2", "momentum", "beta1")
    assert history is None or np.isfinite(history.loss).all()
    assert np.isfinite(net.params).all()


@quick
@given(st.sampled_from([Uniform, Normal]), scalars | st.floats(), scalars | st.floats())
def test_any_distribution_draws_finite_candidates(kind, first, second):
    names = "low", "high", "mean", "std"
    drawn = accepted(lambda: small().net.sample(9, kind(first, second)), *names)
    assert drawn is None or np.isfinite(drawn).all()


@pytest.fixture(scope="module")
def saved():
    """A network, the bytes of its file, and a path to write damaged ones to."""
    with tempfile.TemporaryDirectory() as folder:
        net, path = small().net, Path(folder, "net.npz")
        net.save(path)
        yield net, path.read_bytes(), path


@settings(quick, max_examples=300)
@given(st.integers(0, 10**6), st.integers(0, 8), st.binary(max_size=8))
def test_a_damaged_file_loads_as_it_was_or_not_at_all(saved, place, removed, inserted):
    net, content, path = saved
    place %= len(content)
    path.write_bytes(content[:place] + inserted + content[place + removed :])
    if (loaded := accepted(lambda: Network.load(path), "net.npz")) is not None:
        assert repr(loaded) == repr(net)
        np.testing.assert_array_equal(loaded.params, net.params)


@settings(quick, max_examples=200)
@given(st.data(), json_values)
def test_any_header_gives_a_working_network_or_an_error(saved, data, value):
    net, content, path = saved
    path.write_bytes(content)
    with np.load(path) as archive:
        members = dict(archive)
    header = json.loads(members["header"].item())
    part = data.draw(st.sampled_from([header, *header.values(), header["generator"]["state"]]))
    part[data.draw(st.sampled_from([*part, "unknown"]))] = value
    np.savez(path, **members | {"header": json.dumps(header)})
    if (loaded := accepted(lambda: Network.load(path), "net.npz")) is not None:
        np.testing.assert_array_equal(loaded.params, net.params)
        assert np.isfinite(loaded.forward(np.ones(loaded.sizes[0]))).all()
        assert np.isfinite(loaded.sample(1)).all()
