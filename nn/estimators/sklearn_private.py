"""Every use of a private name of scikit-learn. They are why setup.cfg bounds its version.

With them, a search routes, scores, fails and reports exactly as the installed `GridSearchCV` does.
"""

from typing import Any

from sklearn.model_selection import GridSearchCV
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _score,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params


def take_rows(values: Any, rows: Any) -> Any:
    return None if values is None else _safe_indexing(values, rows)


def take_params(X: Any, params: dict[str, Any], rows: Any) -> dict[str, Any]:
    """The params, with those that have a value for each row of X cut to these rows."""
    return dict(_check_method_params(X, params, rows))


def score(model: Any, X: Any, y: Any, scorer: Any, params: Any, error_score: Any) -> Any:
    """A number, or a dict of them."""
    return _score(model, X, y, scorer, params, error_score)


def begin_search(search: GridSearchCV, params: dict[str, Any]) -> tuple[Any, Any]:
    """Check the search's parameters. Returns its scorer, and who gets which of `params`."""
    search._validate_params()
    return search._get_scorers()[0], search._get_routed_params_for_fit(params)


def report(search: GridSearchCV, scorer: Any, settings: list[Any], outcomes: list[Any]) -> None:
    """Set the search's results, from an outcome for each setting and then each fold."""
    _warn_or_raise_about_fit_failures(outcomes, search.error_score)
    _insert_error_scores(outcomes, search.error_score)
    search.multimetric_, metric = isinstance(outcomes[0]["test_scores"], dict), "score"
    if search.multimetric_:
        search._check_refit_for_multimetric(outcomes[0]["test_scores"])
        metric = search.refit
    search.n_splits_ = len(outcomes) // len(settings)
    search.scorer_ = getattr(scorer, "_scorers", scorer)
    search.cv_results_ = results = search._format_results(settings, search.n_splits_, outcomes)
    if search.refit or not search.multimetric_:
        search.best_index_ = search._select_best_index(search.refit, metric, results)
        search.best_params_ = settings[search.best_index_]
        if not callable(search.refit):
            search.best_score_ = results[f"mean_test_{metric}"][search.best_index_]
