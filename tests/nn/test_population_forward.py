"""`forward` with `params` and `out`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from numbann import Network
from numbann.kernels.formulas import HEADS
from tests.problems import DTYPES, assert_close

rng = np.random.default_rng(0)
OWN = rng.integers(-3, 4, (4, 5, 3)).astype(np.float32)  # members x rows x inputs
X, MEMBERS = OWN[0], rng.normal(size=(4, 31)).astype(np.float32)
CALLS = {
    "own vector, a row": (X[0], None),
    "own vector, rows": (X, None),
    "a vector, a row": (X[0], MEMBERS[1]),
    "a vector, rows": (X, MEMBERS[1]),
    "members, a row": (X[0], MEMBERS),
    "members, shared rows": (X, MEMBERS),
    "members, own rows": (OWN, MEMBERS),
    "one member": (OWN[:1], MEMBERS[:1]),
}
each_call = pytest.mark.parametrize(("rows", "params"), CALLS.values(), ids=CALLS)


@pytest.fixture
def net(host_backend):
    return Network([3, 4, 3], "tanh", "identity", backend=host_backend, random_state=0)


def one_by_one(net, rows, params):
    params = net.params if params is None else params
    if params.ndim == 1:
        return Network.from_model(net.model, params, "numpy").forward(rows)
    own = rows if rows.ndim == 3 else [rows] * len(params)
    return np.stack([one_by_one(net, *pair) for pair in zip(own, params, strict=True)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("output", dict(HEADS.keys()))
@pytest.mark.parametrize(("members", "rows"), [(1, 1), (33, 1), (3, 17), (2, 300)])
def test_each_member_gives_its_own_outputs(host_backend, members, rows, output, dtype):
    net = Network([5, 17, 9, 2], ["gelu", "identity"], output, dtype=dtype, backend=host_backend)
    before, params = net.params.copy(), net.sample(members, random_state=0)
    own = np.random.default_rng(0).normal(size=(members, rows, 5)).astype(dtype)
    for X in (own, own[0]):
        assert net.forward(X, params).dtype == dtype
        assert_close(net.forward(X, params), one_by_one(net, X, params), dtype)
    np.testing.assert_array_equal(net.params, before)


FORMS = {
    "as it is": lambda values: values,
    "lists": lambda values: values.tolist(),
    "float64": lambda values: values.astype(float),
    "big-endian": lambda values: values.astype(">f4"),
    "Fortran order": np.asfortranarray,
    "strided": lambda values: values[::-1].repeat(2, axis=-1)[::-1][..., ::2],
    "read-only": lambda values: np.broadcast_to(values, values.shape),
}


@each_call
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_input_forms(net, rows, params, form):
    for factor in (1, 2):  # the second call finds its layout known
        given = None if params is None else form(factor * params)
        expected = one_by_one(net, factor * rows, None if params is None else factor * params)
        assert_close(net.forward(form(factor * rows), given), expected, "float32")


def test_shared_rows_may_be_broadcast_sparse_or_a_frame(net):
    net.feature_names, expected = ["a", "b", "c"], one_by_one(net, X, MEMBERS)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])[["c", "a", "b"]]
    for rows in (np.broadcast_to(X, OWN.shape), sparse.csc_array(X), frame):
        assert_close(net.forward(rows, MEMBERS), expected, "float32")
        assert_close(net.forward(rows, MEMBERS, np.empty_like(OWN)), expected, "float32")
    assert_close(net.forward(frame.iloc[2], pd.DataFrame(MEMBERS)), expected[:, 2], "float32")


def test_a_broken_member_spoils_no_other(net):
    members = np.where([[False], [True], [False], [False]], np.nan, MEMBERS)
    outputs = net.forward(OWN, members)
    assert np.isnan(outputs[1]).all()
    np.testing.assert_array_equal(outputs[[0, 2, 3]], net.forward(OWN, MEMBERS)[[0, 2, 3]])


@each_call
@pytest.mark.parametrize("form", ["as it is", "float64", "big-endian", "Fortran order", "strided"])
def test_out_receives_the_result(net, rows, params, form):
    expected = one_by_one(net, rows, params)
    for _ in range(2):
        out = FORMS[form](np.full_like(expected, np.nan))
        assert net.forward(rows, params, out) is out
        assert_close(out, expected, "float32")


@pytest.mark.parametrize("shift", [0, 1, 150])
def test_out_may_overlap_the_rows(net, shift):
    buffer = np.random.default_rng(0).normal(size=(5000 + shift, 3)).astype(np.float32)
    rows, out = buffer[:5000], buffer[shift:]
    expected = net.forward(rows)
    assert_close(net.forward(rows, out=out), expected, "float32")


def test_out_may_overlap_the_members(net):
    members = MEMBERS.copy()
    out = members.ravel()[-OWN.size :].reshape(OWN.shape)
    assert_close(net.forward(OWN, members, out), one_by_one(net, OWN, MEMBERS), "float32")


@each_call
def test_a_bad_out_is_refused_and_not_written(net, rows, params):
    good = np.zeros_like(net.forward(rows, params))
    net.forward(rows, params, good.copy())
    frozen = FORMS["read-only"](good)
    for bad in (good[..., :2], good[:-1], good[None], good.astype(int), good.tolist(), frozen):
        with pytest.raises((ValueError, TypeError), match=r"^out "):
            net.forward(rows, params, bad)
    assert not good.any()


@pytest.mark.parametrize(
    "bad", [MEMBERS[:, :30], MEMBERS.T, MEMBERS[None], MEMBERS[:0], MEMBERS[0, :9], 1.0, "text"]
)
def test_bad_params_are_refused(net, bad):
    with pytest.raises((ValueError, TypeError), match=r"^params "):
        net.forward(X, bad)


@pytest.mark.parametrize(
    "bad",
    [
        *(OWN[:3], OWN[:1], OWN[..., :2], OWN[:, :0], OWN[None], X[:, :2], X[:0], X[0, :2]),
        *(OWN.astype(str), np.where(OWN > 2, np.inf, OWN), X + np.nan, [X, X[1:]]),
    ],
)
def test_bad_rows_are_refused(net, bad):
    net.forward(OWN, MEMBERS)
    with pytest.raises((ValueError, TypeError), match=r"^X "):
        net.forward(bad, MEMBERS)


@pytest.mark.parametrize("params", [None, MEMBERS[0]])
def test_rows_for_each_member_need_members(net, params):
    with pytest.raises(ValueError, match=r"^X "):
        net.forward(OWN, params)
