"""What the classifier and the regressor share: their parameters, the way in, and the file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numba
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from numbann.checks import arguments
from numbann.checks.arrays import row_weights
from numbann.checks.frames import Columns, names_of, refuse_duplicates
from numbann.files import storage
from numbann.kernels import BACKENDS, open_backend
from numbann.kernels.model import Array, Model
from numbann.progress import Monitor
from numbann.tabular import columns, inference, labels, leaks, predictors, recipe, rows
from numbann.tabular.cells import CATEGORY
from numbann.tabular.columns import Reader
from numbann.tabular.groups import Key
from numbann.tabular.predictors import Predictor
from numbann.tabular.targets import Task, relative_weights
from numbann.tabular.vectors import group_indices, target_vector

MOST_EFFORT = 1000.0
NEW = "new_groups_"  # before the names of the second predictor's parts
PARTS = ["tabular", "columns", "importances", "out_of_fold", *predictors.PARTS]
PARTS += [NEW + name for name in ["key", *predictors.PARTS]]

Answer = Callable[[Any, Array], Array]  # from a predictor and values, with one entry for each row

PARAMETERS = """
    effort : float
        About how long to train, relative to the default. More gives wider nets and more steps.
    categorical_features : list of names, positions or flags, optional
        Columns to take as categories. Text and categorical columns are, without being listed.
    random_state : int, Generator or RandomState, optional
    backend : {"cpu", "cuda", "numpy"}
    n_jobs : int, optional
        The threads for training. None or -1 takes all of Numba's. It does not change the result.
    progress : bool
        Whether a fit that takes over a second shows a bar, in a terminal or a notebook.

    Attributes
    ----------
    columns_ : DataFrame
        For each column: its `kind`, its `spelling`, and why it is `unused`, if it is.
    feature_importances_ : array
        For each column, its share of the growth in out-of-fold loss when columns are shuffled.
    feature_names_in_ : array
        The columns' names, if they had any.
    n_features_in_ : int"""


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    if n_jobs is None:  # asking Numba would start its threads
        yield
        return
    wanted, before = arguments.worker_count(n_jobs), numba.get_num_threads()
    numba.set_num_threads(min(wanted, before))
    try:
        yield
    finally:
        numba.set_num_threads(before)


class Intake:
    """From a table to its values."""

    def __init__(self, names: list[str] | None, reader: Reader) -> None:
        self.names, self.reader = names, reader
        self.match = Columns(names, len(reader.columns)).select

    def read(self, X: Any, owner: str) -> Array:
        """Columns x rows."""
        table, needed = self.match(columns.as_table(X)), len(self.reader.columns)
        if table.shape[1] != needed:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {needed} features "
                "as input."
            )
        return self.reader.read(table)


class BaseTabular(BaseEstimator, ABC):  # type: ignore[misc]
    """Subclasses say what their targets are."""

    _file_class: ClassVar[str]  # its name in a file, which a subclass of the user's inherits
    _predictor_class: ClassVar[type[Predictor]]
    _out_of_fold: ClassVar[str]  # the attribute that holds the out-of-fold predictions
    _internal = "_intake", "_predictor", "_new_groups"  # attributes that a pickle holds as parts

    effort: float
    categorical_features: Any
    random_state: arguments.Seed
    backend: str
    n_jobs: int | None
    progress: bool
    oof_score_: float

    @abstractmethod
    def _read_targets(self, y: Array, weight: Array) -> tuple[Array, Array]:
        """The targets as numbers, and the final weight of each row."""

    @abstractmethod
    def _task(self, y: Array, weight: Array | None) -> Task:
        """For these of the targets that `_read_targets` gave."""

    @abstractmethod
    def _validation_task(self, y_val: Array, task: Task) -> Task:
        """For these targets as they were given, in the terms of the training rows' task."""

    @abstractmethod
    def _score_of(self, predictions: Array, y: Array, weight: Array) -> float:
        """`y` is as `_read_targets` gave it."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train on a table as it comes. After an error or Ctrl-C, the model is as it was before.

        Parameters
        ----------
        X : frame of pandas, polars or Arrow, or array
            Numbers, truth values, text, categories and dates, any of which may be missing.
        y : one value for each row
        sample_weight : one number for each row, optional
            A whole number has the effect of so many copies of the row.
        groups : one label for each row, optional
            Such as the patient of each visit. Every inner fold keeps a group whole, so the score,
            the calibration and the intervals hold for new groups.
        X_val, y_val : optional
            Rows like those to come, such as the latest period's. No net trains on them. They decide
            when training stops, the calibration and the width of the intervals.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together")
        draft = type(self)(**self.get_params(deep=False))
        with Monitor(100, "%", self.progress, None) as monitor, thread_limit(self.n_jobs):
            draft._fit(columns.as_table(X), y, sample_weight, groups, X_val, y_val, monitor)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(draft))
        return self

    def _fit(
        self,
        table: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        X_val: Any,
        y_val: Any,
        monitor: Monitor,
    ) -> None:
        effort = arguments.positive(self.effort, "effort", below=MOST_EFFORT)
        backend = arguments.choice(self.backend, "backend", BACKENDS)
        context = recipe.Context(backend, arguments.generator(self.random_state), monitor, effort)
        names, count = names_of(table), len(table)
        refuse_duplicates(names or (), "X")
        categorical = inference.categorical_positions(self.categorical_features, table)
        y = target_vector(y, count)
        sample_weight = (
            np.ones(count) if sample_weight is None else row_weights(sample_weight, count)
        )
        y, weight = self._read_targets(y, sample_weight / sample_weight.max())
        counted = np.flatnonzero(weight)
        if len(counted) < 2:
            raise ValueError("X has only 1 sample that counts, and fitting needs at least 2")
        group = None if groups is None else group_indices(groups, count, counted)

        found, values = inference.learn_columns(table, categorical, counted)
        inference.warn_if_only_unread_text(found)
        given = rows.Given(values, y[counted], sample_weight[counted], weight[counted], group)
        values, task, place = self._training_rows(table, found, given)
        del given  # its memory
        found = [
            inference.with_novelty(*each, task.group) for each in zip(found, values, strict=True)
        ]
        self._intake = Intake(names, Reader(found))
        validation = self._validation(X_val, y_val, task)
        if validation is not None:
            leaks.warn_of_trained_rows(values, task, place, validation)
        fit = recipe.fit(found, values, task, validation, context)
        self._predictor, self._new_groups = fit.predictor, fit.new_groups
        self._describe_columns(fit.importances)

        predictions = np.empty((count, *fit.out_of_fold.shape[1:]))
        predictions[counted] = fit.out_of_fold[place]
        if len(counted) < count:  # no member has seen the rows of weight 0
            predictions[weight == 0] = self._predict(table)[weight == 0]
        self.oof_score_ = self._score_of(predictions, y, sample_weight)
        setattr(self, self._out_of_fold, predictions)

    def _training_rows(
        self, table: Any, found: list[columns.Column], given: rows.Given
    ) -> tuple[Array, Task, Array]:
        """Their values and their task, and for each given row the one that stands for it."""
        is_category = np.array([column.kind == CATEGORY for column in found])
        leaks.warn_of_numbered_copies(table, given, is_category)
        source, weight, place = rows.arrange(given, is_category, is_classifier(self))
        task = self._task(given.target[source], relative_weights(weight))
        if given.group is not None:
            task = task._replace(group=given.group[source])
        return given.values.take(source, axis=1), task, place

    def _validation(self, X_val: Any, y_val: Any, task: Task) -> recipe.Validation | None:
        if X_val is None:
            return None
        try:
            values = self._intake.read(X_val, type(self).__name__)
        except (TypeError, ValueError) as error:
            raise type(error)(f"X_val cannot stand in for X: {error}") from None
        y_val = target_vector(y_val, values.shape[1], "_val")
        return recipe.Validation(values, self._validation_task(y_val, task))

    def _describe_columns(self, importances: Array) -> None:
        self.feature_importances_, self.n_features_in_ = importances, len(importances)
        if self._intake.names is not None:
            self.feature_names_in_ = np.array(self._intake.names, object)

    @property
    def columns_(self) -> pd.DataFrame:
        """How each column was read, or why it is unused."""
        check_is_fitted(self)
        found, encoders = self._intake.reader.columns, [self._predictor.encoder]
        if self._new_groups is not None:
            encoders.append(self._new_groups.predictor.encoder)
        used = [each.column_of_each_input(len(found))[each.gain != 0] for each in encoders]
        return columns.report(found, self._intake.names, np.concatenate(used))

    def _for_each_row(self, X: Any, answer: Answer) -> Array:
        """A chunk at a time, so that the inputs and the logits take little memory."""
        if not hasattr(self, "_predictor"):
            check_is_fitted(self)
        values, step = self._intake.read(X, type(self).__name__), self._predictor.chunk_rows
        starts = range(0, values.shape[1], step)
        first = self._answer_chunk(values[:, :step], answer)
        if len(starts) == 1:
            return first
        answers = np.empty((values.shape[1], *first.shape[1:]))
        answers[:step] = first
        for start in starts[1:]:
            chunk = slice(start, start + step)
            answers[chunk] = self._answer_chunk(values[:, chunk], answer)
        return answers

    def _answer_chunk(self, values: Array, answer: Answer) -> Array:
        """Each row goes to the predictor that is meant for it."""
        if self._new_groups is None:
            return answer(self._predictor, values)
        key, of_new_groups = self._new_groups
        is_new = key.is_new(values)
        if is_new.all():
            return answer(of_new_groups, values)
        answers = answer(self._predictor, values)
        if is_new.any():
            answers[is_new] = answer(of_new_groups, values[:, is_new])
        return answers

    def _predict(self, X: Any) -> Array:
        return self._for_each_row(X, lambda each, values: each.predict(values, self.backend))

    def _parts(self) -> dict[str, Any]:
        """The fitted state, as arrays of numbers and values that JSON can hold."""
        check_is_fitted(self)
        facts, arrays = self._predictor.parts()
        facts |= {"class": self._file_class, "names": self._intake.names, "score": self.oof_score_}
        arrays["importances"] = self.feature_importances_
        arrays["out_of_fold"] = getattr(self, self._out_of_fold)
        if self._new_groups is not None:
            key, predictor = self._new_groups
            facts["new_groups"], its_arrays = predictor.parts()
            facts["new_groups"]["network"] = storage.describe(predictor.ensemble.model)
            facts["new_groups"]["key"] = key.columns.tolist()
            arrays |= {NEW + name: each for name, each in (its_arrays | {"key": key.known}).items()}
        stored = columns.plain_columns(self._intake.reader.columns)
        return {"tabular": facts, "columns": stored, **arrays}

    def _adopt_parts(self, model: Model, parts: Mapping[str, Any]) -> None:
        facts = parts["tabular"]
        stored = parts["columns"] if "columns" in parts else facts["columns"]  # in older files
        reader = Reader(list(map(columns.column_from, stored)))
        self._intake, self._new_groups = Intake(facts["names"], reader), None
        restore, width = self._predictor_class.from_parts, len(reader.columns)
        self._predictor = restore(model, facts, parts, width, self.backend)
        self._describe_columns(parts["importances"])
        self.oof_score_ = facts["score"]
        setattr(self, self._out_of_fold, parts["out_of_fold"])
        if its_facts := facts.get("new_groups"):
            its_parts = {k.removeprefix(NEW): v for k, v in parts.items() if k.startswith(NEW)}
            its_model = arguments.architecture(**its_facts["network"])
            self._new_groups = recipe.NewGroups(
                Key.checked(its_facts["key"], its_parts["key"], width),
                restore(its_model, its_facts, its_parts, width, self.backend),
            )

    def save(self, path: storage.FilePath) -> None:
        """Write the whole model to exactly `path`, as an `.npz` file with no pickle in it."""
        parts, ensemble = self._parts(), self._predictor.ensemble
        parts["tabular"]["parameters"] = labels.plain_parameters(self.get_params(deep=False))
        parts["tabular"] |= self._own_file_facts()
        # A file's own network is the first member. Nothing draws from its generator.
        generator = np.random.default_rng(0)
        storage.save(path, storage.Contents(ensemble.model, ensemble.params[0], generator, parts))

    def _own_file_facts(self) -> dict[str, Any]:
        """What a pickle holds as it is, and a file has to spell out."""
        return {}

    def _adopt_own_file_facts(self, facts: dict[str, Any]) -> None:
        """The reverse of `_own_file_facts`."""

    @classmethod
    def load(cls, path: storage.FilePath, backend: str = "cpu") -> Self:
        """Open a file that `save` wrote, on any backend. It runs no code from the file."""
        model, _, _, parts = storage.load(path, known_parts=[*PARTS, "feature_names"])
        facts = parts.get("tabular")
        held = facts.get("class") if isinstance(facts, dict) else "Network"
        if held != cls._file_class:
            raise ValueError(f"{path} holds a {held}, not a {cls._file_class}: use {held}.load")
        open_backend(backend, model)
        with storage.blaming(path):
            loaded = cls(**labels.parameters_from(parts["tabular"]["parameters"]), backend=backend)
            loaded._adopt_own_file_facts(parts["tabular"])
            loaded._adopt_parts(model, parts)
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """Only plain data, so that a pickle does not depend on the classes inside this package."""
        state = {k: v for k, v in super().__getstate__().items() if k not in self._internal}
        if self.__sklearn_is_fitted__():
            network = storage.describe(self._predictor.ensemble.model)
            state["_fitted"] = {"network": network, "parts": self._parts()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        fitted = state.pop("_fitted", None)
        super().__setstate__(state)
        if fitted is not None:
            model = arguments.architecture(**fitted["network"])
            self.backend = arguments.usable_backend(self.backend, model)
            self._adopt_parts(model, fitted["parts"])
