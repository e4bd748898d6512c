"""A backend's `forward` of many members against the NumPy backend's, one member at a time."""

import numpy as np
import pytest

from numbann.kernels.formulas import ACTIVATIONS, HEADS
from tests.problems import DTYPES, assert_close, problem, random_problems

MEMBERS = {"tiny": 5, "normal": 67, "real": 5000}


def assert_same_members(net, reference, params, X):
    """X is shared, or has rows for each member."""
    rows = np.broadcast_to(X, (len(params), *X.shape[-2:]))
    expected = [reference.forward(*own) for own in zip(rows, params, strict=True)]
    outputs = net.forward(X, params)
    assert_close(outputs, expected, net.dtype, f"{net} on {X.shape}")
    out = np.full_like(outputs, np.nan)
    assert net.forward(X, params, out) is out
    np.testing.assert_array_equal(out, outputs)


def own_rows(net, members, rows):
    return np.random.default_rng(0).normal(size=(members, rows, net.sizes[0])).astype(net.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", HEADS, ids="-".join)
def test_members_on_tile_edges(backend, scale, dtype, head):
    for net, reference, X, *_ in random_problems(backend, scale, dtype, head, seed=6):
        params = reference.sample(2)
        assert_same_members(net, reference, params, own_rows(net, 2, len(X)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_on_shared_and_own_rows(backend, activation):
    net, reference, X, *_ = problem(backend, [3, 5, 2], 2, activation=activation, output="tanh")
    for rows in (X, own_rows(net, 3, 2)):
        assert_same_members(net, reference, reference.sample(3), rows)


@pytest.mark.parametrize("rows", [1, 5])
def test_many_members_with_a_few_rows_each(backend, scale, rows):
    net, reference, *_ = problem(backend, [3, 5, 2], 1)
    for members in (1, MEMBERS[scale]):
        assert_same_members(net, reference, reference.sample(members), own_rows(net, members, rows))


def test_arrays_of_any_layout_and_dtype(backend):
    net, reference, *_ = problem(backend, [3, 5, 2], 1)
    params, X = reference.sample(3), own_rows(net, 3, 4)
    expected = net.forward(X, params)
    for given in (np.asfortranarray(X), X.astype(float), X.repeat(2, axis=1)[:, ::2], X.tolist()):
        assert_close(net.forward(given, np.asfortranarray(params)), expected, "float32")
    out = np.zeros((3, 4, 4))
    net.forward(X, params, out[..., ::2])
    np.testing.assert_array_equal(out[..., ::2], expected)
    assert not out[..., 1::2].any()


def test_a_broken_member_spoils_no_other_and_broken_rows_are_refused(backend):
    net, reference, *_ = problem(backend, [3, 5, 2], 1)
    params, X = reference.sample(3), own_rows(net, 3, 2)
    clean = net.forward(X, params)
    params[1, 0] = np.nan
    outputs = net.forward(X, params)
    assert np.isnan(outputs[1]).all()
    np.testing.assert_array_equal(outputs[::2], clean[::2])
    X[-1, -1, -1] = np.inf
    with pytest.raises(ValueError, match="X contains NaN"):
        net.forward(X, params)
