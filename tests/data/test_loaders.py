import hashlib
from importlib.resources import files

import numpy as np
import pytest
from sklearn.datasets import load_iris

from numbann import Network, data
from tests.problems import python

TITANIC_SHA256 = "75d8c6a043e89512adc4a47317e9fc1264caab69b715c278a92254c5a106cdea"


def test_the_titanic_file_is_the_one_that_its_recipe_gives():
    folder = files("numbann.data")
    assert hashlib.sha256((folder / "titanic.csv").read_bytes()).hexdigest() == TITANIC_SHA256
    assert TITANIC_SHA256 in (folder / "README.md").read_text()


def test_the_raw_titanic_frame_has_the_same_passengers():
    folder = files("numbann.data")
    digest = hashlib.sha256((folder / "titanic_raw.csv").read_bytes()).hexdigest()
    assert digest in (folder / "README.md").read_text()
    X, y = data.load_titanic_frame()
    assert X.shape == (891, 11) and X["Age"].isna().sum() == 177
    assert X["Name"][0] == "Braund, Mr. Owen Harris"
    np.testing.assert_array_equal(y, np.concatenate(data.load_titanic()[2:]))


def test_titanic_is_standardised_by_its_training_rows():
    X_train, X_test, y_train, y_test = data.load_titanic()
    assert [part.shape for part in (X_train, X_test, y_train, y_test)] == [
        (712, 4),
        (179, 4),
        (712,),
        (179,),
    ]
    np.testing.assert_allclose(X_train.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(X_train.std(axis=0), 1, rtol=1e-12)
    assert set(X_test[:, 0]) == set(X_train[:, 0])  # the same three ticket classes
    assert y_train.sum() + y_test.sum() == 342


def test_titanic_needs_neither_pandas_nor_scikit_learn():
    script = """
        import sys
        from numbann.data import load_titanic
        print(len(load_titanic()[0]), sorted({"pandas", "sklearn"} & set(sys.modules)))
    """
    assert python("-c", script).strip() == "712 []"


def test_titanic_draws_are_the_stream_with_each_w_transposed():
    stream = np.random.RandomState(1337)
    singles, candidates = data.titanic_single_nets(), data.titanic_candidates()
    assert list(singles) == [(4, 2), (4, 100, 2)]
    assert [matrix.shape for matrix in candidates.values()] == [(1000, n) for n in (10, 702, 10802)]
    assert all(m.dtype == np.float64 and m.flags.c_contiguous for m in candidates.values())

    stream.rand(10 + 1000 * 10)
    net = Network([4, 100, 2], dtype="float64", backend="numpy")
    for params in singles[net.sizes], candidates[net.sizes][0]:
        net.params = params
        for weights, biases in zip(net.weights, net.biases, strict=True):
            np.testing.assert_array_equal(weights.T, stream.rand(*weights.T.shape) * 0.01)
            np.testing.assert_array_equal(biases, stream.rand(len(biases)) * 0.01)


def test_setosa_is_width_then_length_with_every_fifth_row_held_out():
    X_train, X_test, y_train, y_test = data.load_setosa()
    iris = load_iris(as_frame=True).frame
    np.testing.assert_array_equal(X_test, iris[["petal width (cm)", "petal length (cm)"]][::5])
    assert (len(X_train), y_train.sum(), y_test.sum()) == (120, 40, 10)


def test_street_lights_refuse_an_unknown_rule():
    with pytest.raises(ValueError, match="rule must be one of middle, xor"):
        data.load_street_lights("left")


def test_editing_the_frame_does_not_reach_the_next_load():
    X, y = data.load_titanic_frame()
    X["Age"], y[:] = -1, -1
    X, y = data.load_titanic_frame()
    assert X["Age"][0] == 22 and y[0] == 0


ARRAY_LOADERS = sorted({name for name in data.__all__ if "load" in name} - {"load_titanic_frame"})


@pytest.mark.parametrize("name", ARRAY_LOADERS)
def test_editing_a_table_does_not_reach_the_next_load(name):
    load = getattr(data, name)
    edited = load()
    originals = [part.copy() for part in edited]
    for part in edited:
        part[...] = -1
    for part, original in zip(load(), originals, strict=True):
        np.testing.assert_array_equal(part, original)
