"""What the classifier and the regressor share: their parameters, the way in, and the file."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numba
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from numbann.checks import arguments
from numbann.checks.arrays import row_weights
from numbann.checks.frames import Columns, is_frame, labels_of, names_of, refuse_duplicates
from numbann.files import storage
from numbann.kernels import BACKENDS, open_backend
from numbann.kernels.model import Array, Model
from numbann.progress import Monitor
from numbann.tabular import columns, inference, labels, recipe, rows
from numbann.tabular.columns import Reader
from numbann.tabular.encoding import Encoder
from numbann.tabular.ensemble import CHUNK_ROWS, Ensemble
from numbann.tabular.targets import FLOAT, Task

LEAST_WEIGHT = 1e-9  # relative to the mean; a fold's weights must not add up to a float32's 0
MOST_EFFORT = 1000.0
PARTS = ["tabular", "columns", "members", "importances", "out_of_fold", "spread", "errors"]
PARTS += [*Encoder.part_names(), *Encoder.part_names("spread_")]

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


def target_vector(y: Any, count: int) -> Array:
    """One value for each row, none of them missing."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    names = labels_of(y) if is_frame(y) else [getattr(y, "name", None)]
    title = f"y ({names[0]!r})" if names and names[0] else "y"
    vector = np.asarray(y)
    if vector.dtype.kind in "US" and not isinstance(y, np.ndarray):
        vector = np.array(y, object)  # or a NaN among text would become "nan"
    if vector.ndim == 2 and vector.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one.",
            DataConversionWarning,
            stacklevel=4,
        )
        vector = vector[:, 0]
    if vector.shape != (count,):
        raise ValueError(
            f"{title} must be a 1d array with one value for each of the {count:,} rows of X, but "
            f"has the shape {vector.shape}"
        )
    if vector.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    missing = pd.isna(vector)
    if vector.dtype.kind == "f":
        missing |= np.isinf(vector)
    if isinstance(y, np.ma.MaskedArray):
        missing |= np.ma.getmaskarray(y).ravel()
    if missing.any():
        raise ValueError(
            f"The target {title} is missing (NaN) or infinity in {missing.sum():,} of its rows, "
            f"first at position {missing.argmax():,}. Drop those rows or fill them in."
        )
    return vector


def relative_weights(weight: Array) -> Array | None:
    """With a mean of 1, or None if they are all alike."""
    relative = np.maximum(weight / weight.mean(), LEAST_WEIGHT).astype(FLOAT)
    return None if relative.min() == relative.max() else relative


class Predictor:
    """From a table to the members' logits."""

    def __init__(
        self, names: list[str] | None, reader: Reader, encoder: Encoder, ensemble: Ensemble
    ) -> None:
        self.names, self.reader, self.encoder, self.ensemble = names, reader, encoder, ensemble
        self.match = Columns(names, len(reader.columns)).select

    def chunks(self, X: Any, owner: str) -> list[Array]:
        """The table's values, columns x rows, cut so that their inputs take little memory."""
        table, needed = self.match(columns.as_table(X)), len(self.reader.columns)
        if table.shape[1] != needed:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting {needed} features "
                "as input."
            )
        values = self.reader.read(table)
        return [values[:, k : k + CHUNK_ROWS] for k in range(0, values.shape[1], CHUNK_ROWS)]


class BaseTabular(BaseEstimator, ABC):  # type: ignore[misc]
    """Subclasses say what their targets are, and what to make of the members' logits."""

    _file_class: ClassVar[str]  # its name in a file, which a subclass of the user's inherits
    _internal: ClassVar[tuple[str, ...]]  # attributes that a pickle holds as parts

    effort: float
    categorical_features: Any
    random_state: arguments.Seed
    backend: str
    n_jobs: int | None
    progress: bool

    @abstractmethod
    def _read_targets(self, y: Array, weight: Array) -> tuple[Array, Array]:
        """The targets as numbers, and the final weight of each row."""

    @abstractmethod
    def _task(self, y: Array, weight: Array | None) -> Task:
        """For these of the targets that `_read_targets` gave."""

    @abstractmethod
    def _finish(self, fit: recipe.Fit, task: Task) -> Array:
        """Learn what remains from the out-of-fold logits, and return their predictions."""

    @abstractmethod
    def _combine(self, logits: Array) -> Array:
        """The prediction from members x rows x outputs."""

    @abstractmethod
    def _record(self, predictions: Array, y: Array, weight: Array) -> None:
        """Set the out-of-fold attributes."""

    @abstractmethod
    def _own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The subclass's fitted state: what JSON can hold, and arrays."""

    @abstractmethod
    def _adopt_own_parts(self, facts: dict[str, Any], parts: Mapping[str, Any]) -> None:
        """The reverse of `_own_parts`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a table as it comes. After an error or Ctrl-C, the model is as it was before.

        Parameters
        ----------
        X : frame of pandas, polars or Arrow, or array
            Numbers, truth values, text, categories and dates, any of which may be missing.
        y : one value for each row
        sample_weight : one number for each row, optional
        """
        draft = type(self)(**self.get_params(deep=False))
        with Monitor(100, "%", self.progress, None) as monitor, thread_limit(self.n_jobs):
            draft._fit(columns.as_table(X), y, sample_weight, monitor)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(draft))
        return self

    def _fit(self, table: Any, y: Any, sample_weight: Any, monitor: Monitor) -> None:
        effort = arguments.positive(self.effort, "effort", below=MOST_EFFORT)
        backend = arguments.choice(self.backend, "backend", BACKENDS)
        context = recipe.Context(backend, arguments.generator(self.random_state), monitor)
        names, count = names_of(table), len(table)
        refuse_duplicates(names or (), "X")
        categorical = inference.categorical_positions(self.categorical_features, table)
        y = target_vector(y, count)
        given = np.ones(count) if sample_weight is None else row_weights(sample_weight, count)
        y, weight = self._read_targets(y, given / given.max())
        counted = np.flatnonzero(weight)
        if len(counted) < 2:
            raise ValueError("X has only 1 sample that counts, and fitting needs at least 2")

        found, values = inference.learn_columns(table, categorical, counted)
        order, place = rows.arrange(values, y[counted])
        values = values.take(order, axis=1)
        task = self._task(y[counted[order]], relative_weights(np.bincount(place, weight[counted])))
        fit = recipe.fit(found, values, task, effort, context)
        self._adopt(Predictor(names, Reader(found), fit.encoder, fit.ensemble), fit.importances)

        out_of_fold = self._finish(fit, task)
        predictions = np.empty((count, *out_of_fold.shape[1:]))
        predictions[counted] = out_of_fold[place]
        if len(counted) < count:  # no member has seen the rows of weight 0
            predictions[weight == 0] = self._predict(table)[weight == 0]
        self._record(predictions, y, given)

    def _adopt(self, predictor: Predictor, importances: Array) -> None:
        self._predictor, self.feature_importances_ = predictor, importances
        self.n_features_in_ = len(importances)
        if predictor.names is not None:
            self.feature_names_in_ = np.array(predictor.names, object)

    @property
    def columns_(self) -> pd.DataFrame:
        """How each column was read, or why it is unused."""
        check_is_fitted(self)
        found, encoder = self._predictor.reader.columns, self._predictor.encoder
        used = encoder.column_of_each_input(len(found))[encoder.gain != 0]
        return columns.report(found, self._predictor.names, used)

    def _chunks(self, X: Any) -> list[Array]:
        if not hasattr(self, "_predictor"):
            check_is_fitted(self)
        return self._predictor.chunks(X, type(self).__name__)

    def _logits(self, values: Array) -> Array:
        """Members x rows x outputs, for one of `_chunks`."""
        return self._ensemble.logits(self._predictor.encoder.encode(values))

    def _predict(self, X: Any) -> Array:
        chunks = [self._combine(self._logits(values)) for values in self._chunks(X)]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    @property
    def _ensemble(self) -> Ensemble:
        return self._predictor.ensemble.on(self.backend)

    def _parts(self) -> dict[str, Any]:
        """The fitted state, as arrays of numbers and values that JSON can hold."""
        check_is_fitted(self)
        predictor, (facts, arrays) = self._predictor, self._own_parts()
        facts |= {
            "class": self._file_class,
            "names": predictor.names,
        }
        arrays |= predictor.encoder.parts()
        arrays |= {"members": predictor.ensemble.params, "importances": self.feature_importances_}
        return {
            "tabular": facts,
            "columns": columns.plain_columns(predictor.reader.columns),
            **arrays,
        }

    def _adopt_parts(self, model: Model, parts: Mapping[str, Any]) -> None:
        facts = parts["tabular"]
        stored = parts["columns"] if "columns" in parts else facts["columns"]  # as it once was
        reader = Reader(list(map(columns.column_from, stored)))
        encoder = Encoder.from_parts(parts, len(reader.columns), model.sizes[0])
        ensemble = Ensemble.checked(model, parts["members"], self.backend)
        self._adopt(Predictor(facts["names"], reader, encoder, ensemble), parts["importances"])
        self._adopt_own_parts(facts, parts)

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
