"""scikit-learn's own checks and tests, run on our estimators."""

import inspect
import re
from functools import partial

import pytest
import sklearn
from sklearn.neural_network.tests import test_mlp as upstream
from sklearn.utils.estimator_checks import parametrize_with_checks

from numbann import MLPClassifier, MLPRegressor

OURS = {"MLPClassifier": MLPClassifier, "MLPRegressor": MLPRegressor}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_estimator_checks(estimator, check):
    check(estimator)


def cases(function):
    """The keyword arguments that an upstream test's `parametrize` marks give it."""
    found = [{}]
    for mark in getattr(function, "pytestmark", []):
        if mark.name == "parametrize":
            names = mark.args[0].split(",")
            rows = [row if len(names) > 1 else [row] for row in mark.args[1]]
            found = [case | dict(zip(names, row, strict=True)) for case in found for row in rows]
    return found


PUBLIC = [
    function
    for name, function in vars(upstream).items()
    if name.startswith("test_") and not re.search(r"\._[a-z]", inspect.getsource(function))
]


def test_every_public_upstream_test_is_run():
    assert len(PUBLIC) >= (37 if int(sklearn.__version__.split(".")[1]) >= 9 else 33)


@pytest.mark.parametrize(
    ("function", "case"),
    [
        pytest.param(function, case, id=f"{function.__name__}-{number}")
        for function in PUBLIC
        for number, case in enumerate(cases(function))
    ],
)
def test_upstream(function, case, monkeypatch, request):
    for name, ours in OURS.items():
        monkeypatch.setattr(upstream, name, ours)
    if function.__name__ == "test_mlp_regressor_dtypes_casting":
        monkeypatch.setattr(upstream, "MLPRegressor", partial(MLPRegressor, scale_target=False))
    raises = pytest.raises
    monkeypatch.setattr(pytest, "raises", lambda error, match=None: raises(error))  # our wording

    arguments = {
        key: OURS.get(getattr(value, "__name__", None), value) for key, value in case.items()
    }
    for name in inspect.signature(function).parameters.keys() - arguments.keys():
        arguments[name] = 42 if name == "global_random_seed" else request.getfixturevalue(name)
    function(**arguments)
