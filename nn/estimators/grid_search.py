"""A grid search whose fits all train together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from operator import attrgetter
from time import perf_counter
from traceback import format_exception
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable

from numbann.estimators import sklearn_private
from numbann.estimators.base import BaseMLP
from numbann.estimators.folds import Fold, Part, SearchData, unseeded
from numbann.estimators.problem import Extras
from numbann.estimators.waves import SEEDS, Task, fit_in_waves, in_shards

Outcome = dict[str, Any]  # a trial's scores, times and error, under `GridSearchCV`'s keys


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


class Trial(NamedTuple):
    """One setting on one fold. Its seeds are drawn at home, so any worker gives the same result."""

    place: int  # among the outcomes
    template: Any  # the estimator with the setting, unfitted
    random_state: Any  # of its last step, if that has none
    fold: tuple[int, int, int | None]  # the earlier steps' setting, the split, and their seed


def plan(templates: list[Any], keys: list[Any], n_splits: int) -> list[Trial]:
    """The trials, with those that share a fitted fold next to each other."""
    by_front = defaultdict(list)
    for number, key in enumerate(keys):
        by_front[key].append(number)
    trials = []
    for front, numbers in enumerate(by_front.values()):
        first = templates[numbers[0]]
        draws = isinstance(first, Pipeline) and len(first) > 1 and unseeded(first[:-1])
        for split in range(n_splits):
            fold = front, split, np.random.randint(SEEDS) if draws else None
            for number in numbers:
                template = templates[number]
                seeded = last_step(template).random_state is not None
                seed = None if seeded else np.random.randint(SEEDS)
                trials.append(Trial(number * n_splits + split, template, seed, fold))
    return trials


class Contest(NamedTuple):
    """Runs trials. It holds a fold or a model only until the last of its scores is known."""

    data: SearchData
    splits: list[Any]
    scorer: Any
    error_score: Any
    scores_pipeline: bool  # a named scorer needs only the last step; a function may need all

    def run(self, trials: Sequence[Trial]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        in_wave: dict[int, tuple[Trial, Fold]] = {}  # by the id of the last step

        def tasks() -> Iterator[Task]:
            for (_, split, seed), group in groupby(trials, attrgetter("fold")):
                sharing = list(group)
                try:
                    fold = self.data.fold(sharing[0].template, self.splits[split], seed)
                except Exception as error:
                    outcomes.update((trial.place, self.failure(error)) for trial in sharing)
                    continue
                for trial in sharing:
                    mlp = deepcopy(last_step(trial.template))  # a clone already, and quicker
                    in_wave[id(mlp)] = trial, fold
                    own = trial.random_state is None
                    yield Task(mlp, fold.dataset, mlp.random_state if own else trial.random_state)

        def finish(task: Task, error: Exception | None) -> tuple[int, Outcome]:
            trial, fold = in_wave.pop(id(task.estimator))
            if error is not None:
                return trial.place, self.failure(error)
            return trial.place, self.success(trial.template, task.estimator, fold)

        start = perf_counter()
        outcomes.update(fit_in_waves(tasks(), finish, strict=self.error_score == "raise"))
        fit_time = perf_counter() - start - sum(each["score_time"] for each in outcomes.values())
        return [outcomes[trial.place] | {"fit_time": fit_time / len(trials)} for trial in trials]

    def failure(self, error: Exception) -> Outcome:
        if self.error_score == "raise":
            raise error
        scores = dict.fromkeys(("test_scores", "train_scores"), self.error_score)
        return scores | {"fit_error": "".join(format_exception(error)), "score_time": 0.0}

    def success(self, template: Any, mlp: Any, fold: Fold) -> Outcome:
        start = perf_counter()
        outcome = {"test_scores": self.score(template, mlp, fold, fold.test), "train_scores": None}
        if self.data.scores_training:
            outcome["train_scores"] = self.score(template, mlp, fold, fold.train)
        return outcome | {"fit_error": None, "score_time": perf_counter() - start}

    def score(self, template: Any, mlp: Any, fold: Fold, part: Part) -> Any:
        model, X = mlp, part.transformed
        if X is None or self.scores_pipeline:
            X = sklearn_private.take_rows(self.data.X, part.rows)  # afresh: a step may write to it
            if isinstance(template, Pipeline):
                earlier = [] if fold.front is None else fold.front.steps
                model = Pipeline([*earlier, (template.steps[-1][0], mlp)])
        params = part.score_params
        return sklearn_private.score(model, X, part.y, self.scorer, params, self.error_score)


class MLPGridSearchCV(GridSearchCV):  # type: ignore[misc]
    """`GridSearchCV`, with all folds and settings trained together as by `fit_many`.

    It has that class's arguments and results. `estimator` is an `MLPClassifier` or `MLPRegressor`
    of numbann, or a Pipeline that ends in one. A pipeline's earlier steps are fitted on each
    training fold once for each distinct setting of theirs. The fits' time is split evenly among
    them in `cv_results_`. `n_jobs` is for a cluster: one process already uses every core.
    """

    __module__ = "numbann"  # where pickles find it

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every setting on every fold. `params` are `groups` and the estimator's own."""
        last_step(self.estimator)
        if not can_fuse(self.estimator, params):
            return super().fit(X, y, **params)  # type: ignore[no-any-return]
        scorer, routed = sklearn_private.begin_search(self, params)
        X, y = indexable(X, y)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(cv.split(X, y, **routed.splitter.split))
        settings = list(ParameterGrid(self.param_grid))
        if y is None or not splits or not settings:
            raise ValueError(
                "a search needs y, at least one fold in cv and a setting in param_grid"
            )
        if self.verbose:
            print(f"Training {len(settings)} settings on {len(splits)} folds together")

        data = SearchData(X, y, routed.estimator.fit, routed.scorer.score, self.return_train_score)
        scorings = self.scoring.values() if isinstance(self.scoring, dict) else [self.scoring]
        contest = Contest(data, splits, scorer, self.error_score, any(map(callable, scorings)))
        keys = [front_setting(self.estimator, setting) for setting in settings]
        trials = plan([*map(self._configured, settings)], keys, len(splits))
        outcomes = in_shards(contest.run, trials, self.n_jobs)
        by_place = dict(zip((trial.place for trial in trials), outcomes, strict=True))
        sklearn_private.report(self, scorer, settings, [by_place[k] for k in range(len(trials))])
        if self.refit:
            start = perf_counter()
            self.best_estimator_ = self._configured(self.best_params_).fit(X, y, **data.fit_params)
            self.refit_time_ = perf_counter() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _configured(self, setting: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(setting, safe=False))
