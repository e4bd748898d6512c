"""A network matches frames by the names that it learnt from, and takes rows by position."""

import pickle

import numpy as np
import pandas as pd
import pytest

from numbann import SGD, Network, network
from tests.nn.checks.test_inputs import CALLS, X, Y

NAMES = ("a", "^b$", "*")  # polars takes the last two for patterns when it selects by name
COLUMNS = dict(zip(NAMES, X.T, strict=True))
MIXED = {"*": COLUMNS["*"], "note": ["text"] * len(X)} | COLUMNS
TRAINING = ["search", "evolve", "fit"]


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def frame(request):
    module, name = request.param.split(".")
    return getattr(pytest.importorskip(module), name)


def make(names=None):
    net = Network([3, 5, 2], backend="numpy", random_state=0)
    net.feature_names = names
    return net


@pytest.mark.parametrize("method", CALLS)
def test_only_training_learns_names(frame, method):
    CALLS[method](net := make(), frame(COLUMNS), Y)
    assert net.feature_names == (NAMES if method in TRAINING else None)


@pytest.mark.parametrize("method", CALLS)
def test_each_method_matches_by_name(frame, method):
    expected = CALLS[method](plain := make(), X, Y)
    for given in frame(COLUMNS), frame(MIXED), X, pd.DataFrame(X):
        np.testing.assert_equal(CALLS[method](net := make(NAMES), given, Y), expected)
        np.testing.assert_array_equal(net.params, plain.params)
        assert net.feature_names == NAMES


@pytest.mark.parametrize("method", CALLS)
def test_a_missing_column_is_named(frame, method):
    renamed = frame(dict(zip(["a", "^b$", "c"], X.T, strict=True)))
    with pytest.raises(ValueError, match=r"^X is missing columns .*: '\*'\. "):
        CALLS[method](net := make(NAMES), renamed, Y)
    assert net.feature_names == NAMES


def test_a_first_fit_matches_its_validation_set(frame):
    expected = make().fit(X, Y, epochs=2, validation=(X, Y))
    found = make().fit(frame(COLUMNS), Y, epochs=2, validation=(frame(MIXED), Y))
    np.testing.assert_array_equal(found.validation_loss, expected.validation_loss)
    with pytest.raises(ValueError, match=r"^validation X is missing columns"):
        make().fit(frame(COLUMNS), Y, validation=(frame({"a": Y}), Y))


def test_an_objective_function_and_logits_match_by_name():
    nets = make(NAMES), make()
    for net, given in zip(nets, (pd.DataFrame(MIXED), X), strict=True):
        net.evolve(X=given, objective=lambda outputs: outputs[:, 1, 0], generations=2)
    np.testing.assert_array_equal(nets[0].logits(pd.DataFrame(MIXED)), nets[1].logits(X))


def test_a_series_is_one_row():
    net, row = make(NAMES), np.array([1.0, 2.0, 3.0])
    named = pd.Series(row, NAMES)
    for given in named, named[::-1], pd.Series({"note": "text", **named}), pd.Series(row):
        np.testing.assert_array_equal(net.forward(given), net.forward(row), strict=True)
    with pytest.raises(ValueError, match=r"missing columns .*'a'"):
        net.forward(named.rename({"a": "z"}))


def test_a_frame_that_has_matched_is_matched_again_after_a_change():
    net, given = make(NAMES), pd.DataFrame(COLUMNS)
    net.forward(given)
    net.feature_names = NAMES[::-1]
    np.testing.assert_array_equal(net.forward(given), net.forward(X[:, ::-1]))
    net.feature_names = NAMES
    net.forward(given)
    given.columns = NAMES[::-1]
    np.testing.assert_array_equal(net.forward(given), net.forward(X[:, ::-1]))


def test_duplicates_are_refused_unless_they_are_extra():
    net, whole = make(), pd.DataFrame(MIXED)
    with pytest.raises(ValueError, match=r"^X has duplicate names.*'a'"):
        net.fit(whole[["a", "a", "*"]], Y)
    net.feature_names = NAMES
    with pytest.raises(ValueError, match=r"^X has duplicate names.*'a'"):
        net.forward(whole[["a", *NAMES]])
    np.testing.assert_array_equal(net.forward(whole[["note", "note", *NAMES]]), net.forward(X))


LABELS = {
    "years": [2020, 2021, 2022],
    "positions out of order": [2, 1, 0],
    "fractions": [0.0, 1.0, 2.5],
    "dates": pd.date_range("2020-01-01", periods=3),
    "tuples": pd.MultiIndex.from_product([["x"], [1, 2, 3]]),
    "mixed": ["a", 0, pd.NA],
}


def rows_of(table):
    return [row for _, row in table.iterrows()]


@pytest.mark.parametrize("form", [pd.DataFrame, rows_of])
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_any_kind_are_learnt_and_matched(labels, form, tmp_path):
    table = pd.DataFrame(X, columns=labels)
    swapped = form(table.iloc[:, ::-1])
    found = (net := make()).fit(form(table), Y, epochs=1, validation=(swapped, Y))
    expected = make().fit(X, Y, epochs=1, validation=(X, Y))
    np.testing.assert_array_equal(found.validation_loss, expected.validation_loss)
    assert net.feature_names == tuple(map(str, table.columns.tolist()))
    net.save(tmp_path / "net")
    for each in net, Network.load(tmp_path / "net", "numpy"), pickle.loads(pickle.dumps(net)):
        np.testing.assert_array_equal(each.forward(swapped), net.forward(X))
        np.testing.assert_array_equal(each.forward(table.iloc[0, ::-1]), net.forward(X[0]))
    with pytest.raises(ValueError, match="missing columns"):
        net.forward(form(pd.DataFrame(X, columns=[7, 8, 9])))


@pytest.mark.parametrize("form", [pd.DataFrame, rows_of])
@pytest.mark.parametrize("labels", [None, [0, 1, 2], pd.Index([*np.arange(3)], object)], ids=str)
def test_positions_are_no_labels(labels, form):
    given = form(pd.DataFrame(X, columns=labels))
    (net := make()).fit(given, Y, epochs=1)
    assert net.feature_names is None
    net.feature_names = "2020", "2021", "0"
    np.testing.assert_array_equal(net.forward(given), net.forward(X))


@pytest.mark.parametrize("method", CALLS)
def test_each_method_matches_each_series_of_a_list(method):
    rows = rows_of(pd.DataFrame(COLUMNS))
    rows[0], rows[1], rows[2] = X[0], rows[1][::-1], pd.DataFrame(MIXED).iloc[2]
    expected = CALLS[method](plain := make(), X, Y)
    np.testing.assert_equal(CALLS[method](net := make(NAMES), rows, Y), expected)
    np.testing.assert_array_equal(net.params, plain.params)


def test_populations_and_derivatives_match_a_list_of_series():
    net, swapped = make(NAMES), pd.DataFrame(COLUMNS).iloc[:, ::-1]
    rows, members = rows_of(swapped), net.sample(2)
    for given in rows, [rows, rows], (swapped, swapped):
        np.testing.assert_allclose(net.forward(given, members), net.forward(X, members), 1e-6)
    np.testing.assert_array_equal(net.jacobian(rows), net.jacobian(X))
    np.testing.assert_equal(net.backward(rows, X[:, :2]), net.backward(X, X[:, :2]))


def test_extra_columns_may_have_any_label():
    given = pd.DataFrame(np.c_[X[:, ::-1], X], columns=[*NAMES[::-1], 0, pd.NA, ("x", 1)])
    np.testing.assert_array_equal(make(NAMES).forward(given), make().forward(X))


@pytest.mark.parametrize("method", TRAINING)
def test_a_call_that_fails_learns_no_names(method):
    net = make()
    with pytest.raises(ValueError, match="label 7"):
        CALLS[method](net, pd.DataFrame(COLUMNS), Y * 7)
    with pytest.raises(ValueError, match=r"X must have shape \(rows, 3\)"):
        CALLS[method](net, pd.DataFrame(COLUMNS | {"d": Y}), Y)
    assert net.feature_names is None


def test_divergence_learns_no_names_but_ctrl_c_does():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(ValueError, match="diverged"):
        (net := make()).fit(pd.DataFrame(COLUMNS), Y, optimizer=SGD(1e30))
    assert net.feature_names is None
    with pytest.raises(KeyboardInterrupt):
        (net := make()).fit(pd.DataFrame(COLUMNS), Y, callback=interrupt)
    assert net.feature_names == NAMES


@pytest.mark.parametrize(
    "names", ["abc", {"a", "b", "c"}, [1, 2, 3], ["a"], [*"abcd"], [*"aab"], 3], ids=type
)
def test_bad_names_are_refused(names):
    net = make(NAMES)
    with pytest.raises((TypeError, ValueError), match=r"^feature_names"):
        net.feature_names = names
    assert net.feature_names == NAMES


@pytest.mark.parametrize("index", [np.arange(len(X)) * 2.5, np.arange(len(X))[::-1] / 100])
def test_a_long_frame_is_predicted_in_chunks_by_position(index, monkeypatch):
    net, rows = make(NAMES), np.random.default_rng(0).normal(size=X.shape)
    expected = net.predict(rows)
    monkeypatch.setattr(network, "CHUNK", 10)
    given = pd.DataFrame(rows, index, NAMES).iloc[:, ::-1]
    np.testing.assert_array_equal(net.predict(given), expected)
