"""A grid search whose fits all train together."""

from time import perf_counter
from traceback import format_exception
from typing import Any, Self

from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _score,
    _warn_or_raise_about_fit_failures,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable

from numbann.estimators.base import BaseMLP
from numbann.estimators.fitting import Extras
from numbann.estimators.folds import Fold, Part, Split
from numbann.estimators.many import Task, fit_together


def last_step(estimator: Any) -> Any:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(last, BaseMLP):
        raise TypeError(
            "estimator must be numbann's MLPClassifier or MLPRegressor, or a Pipeline that ends in "
            f"one, not {last!r}"
        )
    return last


def can_fuse(estimator: Any, params: dict[str, Any]) -> bool:
    """Not if the pipeline has its own idea of fitting, of slicing X or of who gets which params."""
    if not isinstance(estimator, Pipeline):
        return params.keys() <= {"groups", *Extras._fields}
    routed = params.keys() - {"groups"} and get_config()["enable_metadata_routing"]
    special = estimator.transform_input or get_tags(estimator).input_tags.pairwise
    return type(estimator) is Pipeline and not (routed or special)


def front_setting(estimator: Any, setting: dict[str, Any]) -> tuple[Any, ...]:
    """Equal for the settings of a grid that give a pipeline's earlier steps the same values."""
    if not isinstance(estimator, Pipeline):
        return ()
    last = estimator.steps[-1][0]
    return tuple(
        (key, type(value), value if isinstance(value, int | float | str) else id(value))
        for key, value in sorted(setting.items())
        if key.partition("__")[0] != last
    )


class MLPGridSearchCV(GridSearchCV):  # type: ignore[misc]
    """`GridSearchCV`, with all folds and settings trained together as by `fit_many`.

    It has that class's arguments and results. `estimator` is an `MLPClassifier` or `MLPRegressor`
    of numbann, or a Pipeline that ends in one. A pipeline's earlier steps are fitted on each
    training fold once for each distinct setting of theirs. The fits' time is split evenly among
    them in `cv_results_`. `n_jobs` is for a cluster: one process already uses every core.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every setting on every fold. `params` are `groups` and the estimator's own."""
        self._validate_params()
        last_step(self.estimator)
        if not can_fuse(self.estimator, params):
            return super().fit(X, y, **params)  # type: ignore[no-any-return]
        scorer, metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(params)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits, settings = (
            list(cv.split(X, y, **routed.splitter.split)),
            list(ParameterGrid(self.param_grid)),
        )
        if y is None or not splits or not settings:
            raise ValueError(
                "a search needs y, at least one fold in cv and a setting in param_grid"
            )
        if self.verbose:
            print(f"Training {len(settings)} settings on {len(splits)} folds together")

        data = Split(X, y, routed.estimator.fit, routed.scorer.score, self.return_train_score)
        outcomes = self._outcomes(data, splits, settings, scorer)
        _warn_or_raise_about_fit_failures(outcomes, self.error_score)
        _insert_error_scores(outcomes, self.error_score)
        self.multimetric_ = isinstance(outcomes[0]["test_scores"], dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(outcomes[0]["test_scores"])
            metric = self.refit
        self.n_splits_, self.scorer_ = len(splits), getattr(scorer, "_scorers", scorer)
        self.cv_results_ = results = self._format_results(settings, len(splits), outcomes)

        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = settings[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            start = perf_counter()
            self.best_estimator_ = self._configured(self.best_params_).fit(X, y, **data.fit_params)
            self.refit_time_ = perf_counter() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _configured(self, setting: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(setting, safe=False))

    def _outcomes(
        self, data: Split, splits: list[Any], settings: list[Any], scorer: Any
    ) -> list[Any]:
        """For each setting and then each fold, what scikit-learn's `_fit_and_score` would give."""
        start = perf_counter()
        folds: dict[Any, list[Fold | Exception]] = {}
        trials = []
        for setting in settings:
            template, key = self._configured(setting), front_setting(self.estimator, setting)
            if key not in folds:
                folds[key] = [self._attempt_fold(data, template, split) for split in splits]
            trials += [(template, clone(last_step(template)), fold) for fold in folds[key]]
        tasks = [Task(mlp, f.X, f.train.y, f.extras) for _, mlp, f in trials if isinstance(f, Fold)]
        errors = iter(fit_together(tasks, self.n_jobs, strict=self.error_score == "raise"))
        fit_time = (perf_counter() - start) / len(trials)

        outcomes = []
        for template, mlp, fold in trials:
            start, error = perf_counter(), next(errors) if isinstance(fold, Fold) else fold
            if error is not None and self.error_score == "raise":
                raise error
            outcome = {
                "fit_time": fit_time,
                "fit_error": error and "".join(format_exception(error)),
            }
            for name in ("test", "train")[: 1 + self.return_train_score]:
                score = self.error_score
                if error is None and isinstance(fold, Fold):
                    part = getattr(fold, name)
                    fitted, X = self._to_score(data, template, mlp, fold, part)
                    score = _score(fitted, X, part.y, scorer, part.score_params, self.error_score)
                outcome[f"{name}_scores"] = score
            outcomes.append(outcome | {"score_time": perf_counter() - start})
        return outcomes

    @staticmethod
    def _attempt_fold(data: Split, template: Any, split: Any) -> Fold | Exception:
        try:
            return data.fold(template, *split)
        except Exception as error:
            return error

    def _to_score(self, data: Split, template: Any, mlp: Any, fold: Fold, part: Part) -> Any:
        """A model and its X. A named scorer needs only the last step; a function may need all."""
        scorings = self.scoring.values() if isinstance(self.scoring, dict) else [self.scoring]
        if part.transformed is not None and not any(map(callable, scorings)):
            return mlp, part.transformed
        if isinstance(template, Pipeline):
            earlier = [] if fold.front is None else fold.front.steps
            mlp = Pipeline([*earlier, (template.steps[-1][0], mlp)])
        return mlp, _safe_indexing(data.X, part.rows)  # afresh, as a step may write to it
