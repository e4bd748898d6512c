import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from numbann import MLPClassifier, MLPGridSearchCV, MLPRegressor, fit_many

pytestmark = pytest.mark.filterwarnings("ignore:Training reached max_iter")

X, X_TEST = np.random.default_rng(0).uniform(-1, 1, (2, 300, 2))
NOISE = 50 * np.random.default_rng(1).normal(size=len(X))


def price(X):
    return 5000 + 400 * np.sin(2 * X[:, 0]) * np.cos(X[:, 1])


def regressor(**settings):
    usual = {"hidden_layer_sizes": 12, "activation": "tanh", "solver": "lm", "random_state": 0}
    return MLPRegressor(**usual | settings)


def error(model):
    return np.sqrt(np.mean((model.predict(X_TEST) - price(X_TEST)) ** 2))


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_clean_targets_on_their_own_scale(form):
    with pytest.warns(ConvergenceWarning, match="max_iter=100"):
        model = regressor(max_iter=100).fit(form(X), price(X))
    assert error(model) < 2e-4 * price(X).std()
    assert model.n_iter_ == len(model.loss_curve_) == 100
    assert model.loss_ == model.loss_curve_[-1] < 1e-8


def test_tol_ends_a_noisy_fit():
    loose, tight = (regressor(tol=tol).fit(X, price(X) + NOISE) for tol in (1e-2, 1e-6))
    assert loose.n_iter_ < tight.n_iter_
    assert max(error(loose), error(tight)) < 20


def test_the_default_alpha_sets_the_penalty_from_the_data():
    auto, nearby = (regressor(alpha=alpha).fit(X, price(X) + NOISE) for alpha in (1e-4, 2e-4))
    assert error(auto) < 0.8 * error(nearby)


def test_any_other_alpha_is_ridge_regression_on_a_linear_model():
    weight = np.arange(len(X)) % 4
    model = regressor(hidden_layer_sizes=(), alpha=50).fit(X, price(X), weight)
    expected = Ridge(50).fit(X, price(X), weight)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), rtol=1e-7)


def test_early_stopping_restores_the_best_epoch():
    Y = np.column_stack([price(X) + NOISE, X[:, 0]])
    model = regressor(alpha=0, early_stopping=True, n_iter_no_change=3)
    model.fit(X[:60], Y[:60], X_val=X[60:], y_val=Y[60:])
    assert model.n_iter_ < 30
    assert model.score(X[60:], Y[60:]) == pytest.approx(max(model.validation_scores_))
    assert error(model.fit(X, price(X) + NOISE)) < 30  # on a split of its own


def test_a_warm_start_goes_on_also_from_a_pickle():
    whole = regressor(max_iter=8).fit(X, price(X))
    half = regressor(max_iter=4, warm_start=True).fit(X, price(X))
    resumed = pickle.loads(pickle.dumps(half)).fit(X, price(X))
    np.testing.assert_allclose(resumed.loss_curve_, whole.loss_curve_, rtol=1e-6)
    resumed.set_params(solver="adam").partial_fit(X, price(X))
    assert resumed.set_params(solver="lm").fit(X, price(X)).loss_ < whole.loss_


def test_fit_many_and_the_grid_search_equal_single_fits():
    y = price(X) + NOISE
    members = [regressor(max_iter=5), regressor(max_iter=5, solver="adam"), regressor(max_iter=7)]
    for member in fit_many(members, X, y):
        np.testing.assert_array_equal(member.predict(X), clone(member).fit(X, y).predict(X))
    ours, theirs = (
        search(regressor(max_iter=20), {"alpha": [0, 1e-4]}, cv=2).fit(X, y).cv_results_
        for search in (MLPGridSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(ours["mean_test_score"], theirs["mean_test_score"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MLPClassifier(solver="lm"), "solver='lm' is for MLPRegressor"),
        (regressor(loss="poisson"), "needs loss='squared_error', not 'poisson'"),
        (regressor(dropout=0.1), "no dropout"),
        (regressor(hidden_layer_sizes=(100, 100)), "at most 8,192 parameters"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, X[:, 0] > 0)
    assert not hasattr(model, "partial_fit") and not hasattr(model, "n_iter_")
