"""A grid search whose fits all train together."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from numbers import Real
from operator import attrgetter
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable

from numbann.estimators.base import BaseMLP
from numbann.estimators.folds import Fold, unseeded
from numbann.estimators.waves import SEEDS, Task, fit_in_waves, in_shares

Outcome = dict[str, Any]  # a trial's times, scores such as "test_f1", and "is_multimetric"


def last_step(estimator: Any) -> Any:
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if not isinstance(last, BaseMLP):
        raise TypeError(
            "estimator must be numbann's MLPClassifier or MLPRegressor, or a Pipeline that ends in "
            f"one, not {last!r}"
        )
    return last


def is_usual(search: GridSearchCV, params: dict[str, Any]) -> bool:
    """Whether the search needs none of the rules that only `GridSearchCV.fit` knows."""
    estimator = search.estimator
    if isinstance(estimator, Pipeline):
        slices_columns = get_tags(estimator).input_tags.pairwise
        transforms_params = estimator.transform_input != Pipeline([]).transform_input
        if type(estimator) is not Pipeline or transforms_params or slices_columns:
            return False
    return (
        params.keys() <= {"groups"}
        and not get_config()["enable_metadata_routing"]
        and isinstance(search.refit, bool | str)
        and (isinstance(search.error_score, Real) or search.error_score == "raise")
        and not isinstance(search.cv, Iterator)  # after a failure, its splits would be used up
    )


def earlier_setting(estimator: Any, setting: dict[str, Any]) -> tuple[Any, ...]:
    """Equal for the settings of a grid that give a pipeline's earlier steps the same values."""
    if not isinstance(estimator, Pipeline):
        return ()
    last = estimator.steps[-1][0]
    return tuple(
        (key, type(value), value if isinstance(value, int | float | str) else id(value))
        for key, value in sorted(setting.items())
        if key.partition("__")[0] != last
    )


class Trial(NamedTuple):
    """One setting on one fold. Its seeds are drawn at home, so any worker gives the same result."""

    place: int  # among the outcomes
    template: Any  # the estimator with the setting, unfitted
    random_state: Any  # of its last step, if that has none
    fold: tuple[int, int, int | None]  # the earlier steps' setting, the split, and their seed


def plan(templates: list[Any], keys: list[Any], n_splits: int) -> list[Trial]:
    """The trials, with those that share a fitted fold next to each other."""
    by_earlier = defaultdict(list)
    for number, key in enumerate(keys):
        by_earlier[key].append(number)
    trials = []
    for earlier, numbers in enumerate(by_earlier.values()):
        first = templates[numbers[0]]
        draws = isinstance(first, Pipeline) and len(first) > 1 and unseeded(first[:-1])
        for split in range(n_splits):
            fold = earlier, split, np.random.randint(SEEDS) if draws else None
            for number in numbers:
                template = templates[number]
                seeded = last_step(template).random_state is not None
                seed = None if seeded else np.random.randint(SEEDS)
                trials.append(Trial(number * n_splits + split, template, seed, fold))
    return trials


class Contest(NamedTuple):
    """Runs trials. It holds a fold or a model only until the last of its scores is known."""

    X: Any
    y: Any
    splits: list[Any]
    scorer: Any
    parts: tuple[str, ...]  # of each fold, that are scored
    scores_pipeline: bool  # a named scorer needs only the last step; a function may need all

    def run(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Raises the first error of any fit or score."""
        in_wave: dict[int, tuple[Trial, Fold]] = {}  # by the id of the last step

        def tasks() -> Iterator[Task]:
            for (_, split, seed), group in groupby(trials, attrgetter("fold")):
                sharing = list(group)
                fold = Fold(sharing[0].template, self.X, self.y, self.splits[split], seed)
                for trial in sharing:
                    mlp = deepcopy(last_step(trial.template))  # a clone already, and quicker
                    in_wave[id(mlp)] = trial, fold
                    own = trial.random_state is None
                    yield Task(mlp, fold.dataset, mlp.random_state if own else trial.random_state)

        def finish(task: Task, error: Exception | None) -> Outcome:
            if error is not None:
                raise error
            trial, fold = in_wave.pop(id(task.estimator))
            return self.score(trial.template, task.estimator, fold)

        start = perf_counter()
        outcomes = list(fit_in_waves(tasks(), finish))
        fit_time = perf_counter() - start - sum(each["score_time"] for each in outcomes)
        return [{"fit_time": fit_time / len(trials)} | each for each in outcomes]

    def score(self, template: Any, mlp: Any, fold: Fold) -> Outcome:
        start = perf_counter()
        outcome: Outcome = {}
        for part in self.parts:
            if self.scores_pipeline and isinstance(template, Pipeline):
                pipeline = Pipeline([*fold.steps, (template.steps[-1][0], mlp)])
                found = self.scorer(pipeline, *fold.take(part))
            else:
                found = self.scorer(mlp, *fold.for_last_step(part))
            outcome["is_multimetric"] = isinstance(found, dict)
            for metric, score in found.items() if isinstance(found, dict) else [("score", found)]:
                if not math.isfinite(score):
                    raise ValueError(f"the {part} {metric} is {score}")
                outcome[f"{part}_{metric}"] = score
        return {"score_time": perf_counter() - start} | outcome


def results_table(settings: list[dict[str, Any]], outcomes: list[Outcome]) -> dict[str, Any]:
    """`cv_results_`, from an outcome for each setting and then each split."""
    table: dict[str, Any] = {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        given = {row: setting[name] for row, setting in enumerate(settings) if name in setting}
        are_numbers = all(isinstance(value, Real | np.bool_) for value in given.values())
        dtype = np.array(list(given.values())).dtype if are_numbers else object
        table[f"param_{name}"] = column = np.ma.MaskedArray(np.empty(len(settings), dtype), True)
        for row, value in given.items():
            column[row] = value
    table["params"] = settings
    scores = [name for name in outcomes[0] if name.startswith(("test_", "train_"))]
    for name in ("fit_time", "score_time", *scores):
        values = np.array([each[name] for each in outcomes], float).reshape(len(settings), -1)
        if name in scores:
            table |= {f"split{split}_{name}": each for split, each in enumerate(values.T)}
        table[f"mean_{name}"], table[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)
        if name.startswith("test_"):
            table[f"rank_{name}"] = rankdata(-table[f"mean_{name}"], "min").astype(np.int32)
    return table


class MLPGridSearchCV(GridSearchCV):  # type: ignore[misc]
    """`GridSearchCV`, with all folds and settings trained together as by `fit_many`.

    It has that class's arguments and results. `estimator` is an `MLPClassifier` or `MLPRegressor`
    of numbann, or a Pipeline that ends in one. A pipeline's earlier steps are fitted on each
    training fold once for each distinct setting of theirs. The fits' time is split evenly among
    them in `cv_results_`. `n_jobs` is for a cluster: one process already uses every core.

    A search with a fit that fails, or with unusual arguments, is left to `GridSearchCV.fit`.
    """

    __module__ = "numbann"  # where pickles find it

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every setting on every fold. `params` are `groups` and the estimator's own."""
        last_step(self.estimator)
        if not (is_usual(self, params) and self._search_together(X, y, params.get("groups"))):
            return super().fit(X, y, **params)  # type: ignore[no-any-return]
        if self.refit:
            start = perf_counter()
            self.best_estimator_ = self._configured(self.best_params_).fit(*indexable(X, y))
            self.refit_time_ = perf_counter() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _search_together(self, X: Any, y: Any, groups: Any) -> bool:
        """Set the results. After any error return False, so that `GridSearchCV` deals with it."""
        with suppress(Exception):
            X, y = indexable(X, y)
            cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
            splits = list(cv.split(X, y, groups=groups))
            settings = list(ParameterGrid(self.param_grid))
            if self.verbose:
                print(f"Training {len(settings)} settings on {len(splits)} folds together")
            keys = [earlier_setting(self.estimator, setting) for setting in settings]
            trials = plan([*map(self._configured, settings)], keys, len(splits))
            outcomes = in_shares(self._contest(X, y, splits).run, trials, self.n_jobs)
            order = np.argsort([trial.place for trial in trials])
            self.cv_results_ = results_table(settings, [outcomes[k] for k in order])
            self.n_splits_, self.multimetric_ = len(splits), outcomes[0]["is_multimetric"]
            if self.refit or not self.multimetric_:
                metric = self.refit if self.multimetric_ else "score"
                self.best_index_ = self.cv_results_[f"rank_test_{metric}"].argmin()
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
                self.best_params_ = settings[self.best_index_]
            return True
        return False

    def _contest(self, X: Any, y: Any, splits: list[Any]) -> Contest:
        """Also sets `scorer_`."""
        scoring, estimator = self.scoring, self.estimator
        self.scorer_ = scorer = check_scoring(estimator, scoring)
        has_function = callable(scoring)
        if isinstance(scoring, list | tuple | set | dict):
            named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
            if self.refit is not False and self.refit not in named:
                raise ValueError("refit names none of the metrics")
            self.scorer_ = {name: check_scoring(estimator, each) for name, each in named.items()}
            has_function = any(map(callable, named.values()))
        parts = ("test", "train") if self.return_train_score else ("test",)
        return Contest(X, y, splits, scorer, parts, has_function)

    def _configured(self, setting: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(setting, safe=False))
