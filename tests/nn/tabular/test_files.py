"""Saving, loading and pickling."""

import datetime
import pickle
import pickletools
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from numbann import Network, TabularClassifier, TabularRegressor
from tests.nn.files.damage import arrays_in, each_changed_bit, forget_shapes
from tests.nn.tabular.tables import mixed

ODD_TEXT = ["a\0", "a", "\ud800 é😀\n"]


def assert_same(model, other):
    X = mixed(seed=1)[0]
    assert model.get_params() == other.get_params()
    for name in ("predict", "predict_proba", "predict_interval"):
        if hasattr(model, name):
            assert_array_equal(getattr(other, name)(X), getattr(model, name)(X), strict=True)
    for name in dir(model):
        if name.endswith("_") and not name.startswith("_"):
            assert_array_equal(getattr(other, name), getattr(model, name), strict=True)


@pytest.fixture(params=["classifier", "regressor"])
def model(request):
    return request.getfixturevalue(request.param)


def test_a_file_keeps_the_whole_model_without_a_pickle(model, tmp_path):
    model.save(path := tmp_path / "model")
    assert_same(model, type(model).load(path))
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)
    X = mixed()[0]
    assert_allclose(type(model).load(path, "numpy").predict(X), model.predict(X), atol=1e-5)


def test_a_pickle_names_no_class_of_ours_but_the_model(model):
    data = pickle.dumps(model)
    assert_same(model, pickle.loads(data))
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith("numbann")} == {type(model).__module__}


@pytest.mark.parametrize(
    "labels",
    [
        np.array(ODD_TEXT, object),
        np.array(["x", "yy", "zzz"]),
        np.array([b"x", b"\xff", b"z"]),
        np.array([0, 2**63, 2**64 - 1], np.uint64),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[ns]"),
        np.array([datetime.date(2020, month, 1) for month in (1, 2, 3)]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_any_text_and_label_stays_intact(labels, tmp_path):
    codes = np.arange(90) % 3
    names = pd.Index([ODD_TEXT[2]], dtype=object)
    X = pd.DataFrame(np.array(ODD_TEXT, object)[codes], columns=names, dtype=object)
    parameters = {"class_weight": {labels[0]: 2}, "categorical_features": [ODD_TEXT[2]]}
    model = TabularClassifier(random_state=0, **parameters).fit(X, labels[codes])
    model.save(tmp_path / "model")
    loaded = TabularClassifier.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), labels[codes], strict=True)
    assert loaded.get_params() == model.get_params()
    assert loaded.feature_names_in_.tolist() == [ODD_TEXT[2]]


def test_the_wrong_file_is_refused(regressor, tmp_path):
    regressor.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match=r"use TabularRegressor\.load"):
        TabularClassifier.load(path)
    with pytest.raises(ValueError, match="another kind of model"):
        Network.load(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="damaged"):
        TabularRegressor.load(path)
    Network([2, 2]).save(path)
    with pytest.raises(ValueError, match=r"use Network\.load"):
        TabularRegressor.load(path)
    with pytest.raises(NotFittedError):
        TabularRegressor().save(path)


@pytest.mark.parametrize("part", ["members", "spread", "gain", "low"])
def test_parts_that_do_not_fit_are_refused(regressor, tmp_path, part):
    regressor.save(path := tmp_path / "model.npz")
    forget_shapes(path)
    arrays = arrays_in(path)
    np.savez(path, **arrays | {part: arrays[part][..., :-1]})
    with pytest.raises(ValueError, match="damaged"):
        TabularRegressor.load(path)


def test_a_shortened_part_is_refused_though_its_checksum_is_right(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    arrays = arrays_in(path)
    for name, array in arrays.items():
        for axis in range(array.ndim if array.size else 0):
            np.savez(path, **arrays | {name: np.delete(array, -1, axis)})
            with pytest.raises(ValueError, match="damaged"):
                type(model).load(path)


def test_no_changed_bit_in_a_shape_loads(model, tmp_path):
    model.save(path := tmp_path / "model.npz")
    forget_shapes(path)
    shapes = re.finditer(rb"'shape': \(([^)]*)\)", path.read_bytes())
    positions = [position for shape in shapes for position in range(*shape.span(1))]
    assert len(positions) > 20
    for _ in each_changed_bit(path, positions):
        with pytest.raises(ValueError, match="damaged"):
            type(model).load(path)
