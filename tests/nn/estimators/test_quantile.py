"""The regressor under the quantile loss: that share of new targets lies below its predictions."""

import pickle
import warnings

import numpy as np
import pytest
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.metrics import d2_pinball_score, make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV

from numbann import MLPGridSearchCV, MLPRegressor, fit_many
from tests.nn.pickles.test_released import FOLDER

rng = np.random.default_rng(0)
X, TEST = rng.uniform(-2, 2, (3000, 2)), rng.uniform(-2, 2, (20_000, 2))


def truth(rows, share):
    """The noise grows with the second input. The targets are far from unit scale."""
    return 5e4 + 1e3 * (2 * rows[:, 0] + (1.2 + 0.5 * rows[:, 1]) * ndtri(share))


y, NEW = (truth(rows, rng.random(len(rows))) for rows in (X, TEST))


@pytest.fixture(autouse=True)
def _no_false_warning(_short_fits_need_not_converge):
    warnings.filterwarnings("error", ".*constant prediction")


def regressor(quantile=0.9, **settings):
    quick = {"hidden_layer_sizes": 16, "learning_rate_init": 0.003, "random_state": 0}
    return MLPRegressor("quantile", quantile=quantile, **quick | settings)


def assert_finds(model, share):
    """One shift for all rows would cover as many, but be off by over 300 for most shares."""
    predicted = model.predict(TEST)
    assert (predicted > NEW).mean() == pytest.approx(share, abs=0.07 * (share * (1 - share)) ** 0.5)
    assert np.abs(predicted - truth(TEST, share)).mean() < 250


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"hidden_layer_sizes": 100, "learning_rate_init": 0.001},
        {"solver": "sgd", "learning_rate_init": 0.05},
        {"solver": "lbfgs"},
        {"early_stopping": True},
        {"dtype": "float32", "activation": "gelu"},
        {"backend": "numpy", "activation": "softplus", "learning_rate_init": 0.01},
    ],
    ids=str,
)
def test_coverage(share, settings):
    assert_finds(regressor(share, **settings).fit(X, y), share)


def test_the_loss_is_scikit_learns_pinball_loss():
    targets, weight = np.column_stack([y, -y]) / 1e4, np.linspace(0, 1, len(y))
    model = regressor(solver="lbfgs", alpha=0, max_iter=5, scale_target=False)
    with warnings.catch_warnings(action="ignore"):
        predicted = model.fit(X, targets, weight).predict(X)
    expected = mean_pinball_loss(targets, predicted, sample_weight=weight, alpha=0.9)
    assert model.loss_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True}])
def test_outliers_spoil_nothing(settings):
    spoilt = np.where(np.arange(len(y)) % 500 == 0, 1e12, y)
    assert_finds(regressor(**settings).fit(X, spoilt), 0.9)


def test_early_stopping_watches_the_loss():
    model = regressor(early_stopping=True, scale_target=False)
    model.fit(X, y / 1e3 - 50, X_val=TEST, y_val=NEW / 1e3 - 50)
    loss = mean_pinball_loss(NEW / 1e3 - 50, model.predict(TEST), alpha=0.9)
    assert loss == pytest.approx(min(model.validation_loss_curve_), rel=1e-10)


def test_a_stream_follows_a_new_quantile_and_survives_a_pickle():
    model = regressor()
    for share in (0.9, 0.2):
        model = pickle.loads(pickle.dumps(model.set_params(quantile=share)))
        for rows in np.split(np.arange(len(X)), 15) * 60:
            model.partial_fit(X[rows], y[rows])
        assert_finds(model, share)


def test_a_warm_start_follows_a_new_loss_or_quantile():
    model = regressor(warm_start=True).set_params(loss="squared_error").fit(X, y)
    assert_finds(model, 0.5)  # the quantile has no effect under another loss
    assert_finds(model.set_params(loss="quantile").fit(X, y), 0.9)
    assert_finds(model.set_params(quantile=0.1).fit(X, y), 0.1)
    assert "quantile=0.1" in repr(pickle.loads(pickle.dumps(model)).network_)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_the_best_constant_is_the_quantile(share):
    with pytest.warns(match="no better than a constant"):
        model = regressor(share).fit(np.ones_like(X), y)
    assert (model.predict([[1, 1]]) > y).mean() == pytest.approx(share, abs=0.02)


def test_members_keep_their_own_quantiles():
    members = [regressor(share, max_iter=20) for share in (0.1, 0.5, 0.9)]
    for member in fit_many(members, X, y):
        np.testing.assert_array_equal(member.predict(X), clone(member).fit(X, y).predict(X))


def test_a_grid_search():
    grid = {"quantile": [0.5, 0.9], "loss": ["quantile", "squared_error"]}
    scorer = make_scorer(d2_pinball_score, alpha=0.9)
    ours, theirs = (
        kind(regressor(max_iter=30), grid, scoring=scorer, cv=2).fit(X, y)
        for kind in (MLPGridSearchCV, GridSearchCV)
    )
    assert ours.best_params_ == {"quantile": 0.9, "loss": "quantile"}
    np.testing.assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


def test_a_pickle_of_the_first_release_has_the_default_quantile():
    model = pickle.loads((FOLDER / "regressor.pickle").read_bytes())
    assert "quantile" not in vars(model)
    assert clone(model).quantile == 0.5
    assert "quantile" not in repr(model)


@pytest.mark.parametrize("share", [0, 1, 90, -0.1, np.nan, None, "0.9", [0.1, 0.9], True])
def test_a_bad_quantile_is_refused(share):
    with pytest.raises(ValueError, match="quantile must be"):
        regressor(share).fit(X, y)
