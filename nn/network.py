"""The model API."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from types import NoneType
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numbann.checks import arguments, arrays
from numbann.checks.arguments import Seed, integer
from numbann.checks.frames import Columns, learns_names, row_chunks
from numbann.files import importing, storage
from numbann.kernels import BACKENDS, open_backend
from numbann.kernels.interface import Backend
from numbann.kernels.interrupts import NumbaTypeAttribute, holding_ctrl_c
from numbann.kernels.model import Array, Model, allocate
from numbann.kernels.operands import Scores
from numbann.learner import Learner, new_key, seeded
from numbann.outputs import backward, jacobian, member_outputs, one_vector, outputs
from numbann.parameters import ParameterVector, Views, randomise
from numbann.progress import Callback, Monitor
from numbann.searching import distributions, evolution, search
from numbann.searching.calls import run_evolution, run_search
from numbann.searching.distributions import Distribution
from numbann.searching.fitness import FitnessFunction
from numbann.training.driver import Member
from numbann.training.fit import NO_FIT, History, LastFit, checked_options, fit, new_member
from numbann.training.loss_function import Function
from numbann.training.optimizers import Adam, LevenbergMarquardt, Optimizer

CHUNK = 2**22  # values in a temporary array
STATELESS_SEEDS = int, np.integer, NoneType


class Score(NamedTuple):
    """The mean loss, and the share of rows predicted wholly right (NaN for a regression)."""

    loss: float
    accuracy: float


def refuse_in_njit() -> NoReturn:
    raise TypeError(
        "a network on backend='cuda' cannot be called from @njit: set net.backend = 'cpu'"
    )


class Network:
    """A dense neural network whose parameters are one flat vector.

    Parameters
    ----------
    sizes : sequence of int
        The number of inputs, the width of each hidden layer, and the number of outputs.
    activation : str or sequence of str
        One name, or one for each hidden layer: identity, relu, leaky_relu, sigmoid, tanh, selu,
        silu, gelu or softplus.
    output, loss : str
        softmax (cross_entropy), sigmoid (cross_entropy, squared_error), tanh
        (squared_error), identity (squared_error, absolute_error, quantile) or exp (poisson). The
        default loss is the first of its output.
    bias : bool
        Whether the layers have biases.
    dtype : {"float32", "float64"}
    backend : {"cpu", "cuda", "numpy"}
    random_state : int, Generator, RandomState or None
        Seeds the network's own generator. That draws the first parameters, and serves any method
        that is given no `random_state`.
    quantile : float, optional
        For the quantile loss, between 0 and 1. The default is the median.

    Notes
    -----
    `X` is rows x inputs: an array of any numeric dtype and layout, a list, a DataFrame or a SciPy
    sparse matrix. `y` is class indices for softmax, and otherwise has a column for each output
    (or is 1-D for one output). `sample_weight` turns means over rows into weighted means.

    A network that has learnt from a frame matches later frames by name: see `feature_names`.

    `search`, `evolve` and `fit` show a progress bar after a second unless `progress` is False.
    Their `callback` gets `.done`, `.total` and `.loss` (or its negative, `.fitness`), and stops the
    run by returning True. Ctrl-C raises KeyboardInterrupt and leaves whole parameters.
    """

    __module__ = "numbann"  # where pickles find it

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Sequence[str] = "relu",
        output: str = "softmax",
        loss: str | None = None,
        bias: bool = True,
        dtype: DTypeLike = "float32",
        backend: str = "cpu",
        random_state: Seed = None,
        *,
        quantile: float | None = None,
    ) -> None:
        model = arguments.architecture(sizes, activation, output, loss, bias, dtype, quantile)
        generator = seeded(random_state)
        if not isinstance(random_state, STATELESS_SEEDS):  # share no state with the caller
            generator = np.random.default_rng(generator.integers(2**63))
        try:
            self._assemble(model, model.initial_scale(), generator, backend)
        except MemoryError:
            raise ValueError(
                f"sizes gives {model.n_params:,} parameters, which do not fit in memory"
            ) from None
        randomise(self._params, generator)

    @classmethod
    def from_model(cls, model: Model, params: Array | float, backend: str = "cpu") -> Self:
        """A network with the architecture `model` and a copy of `params`, or one value in all."""
        network = cls.__new__(cls)
        network._assemble(model, params, seeded(0), backend)
        return network

    @classmethod
    def from_torch(cls, module: Any, backend: str = "cpu") -> Self:
        """A copy of an `nn.Sequential` of Linear layers and activations, in its dtype.

        Dropout, Flatten and Identity are passed over, and a BatchNorm1d is merged into a layer.
        """
        return cls._imported(importing.read_torch(module), backend)

    @classmethod
    def from_sklearn(cls, mlp: Any, backend: str = "cpu") -> Self:
        """A copy of a fitted scikit-learn MLPClassifier or MLPRegressor."""
        return cls._imported(importing.read_sklearn(mlp), backend)

    @classmethod
    def _imported(cls, found: importing.Imported, backend: str) -> Self:
        network = cls.from_model(found.model, found.params, backend)
        network.feature_names = found.feature_names
        return network

    @NumbaTypeAttribute
    def _numba_type_(self) -> Any:
        """Numba asks for this when a network is passed to an `@njit` function."""
        return self._native.numba_type if self._backend_name != "cuda" else refuse_in_njit()

    @cached_property
    def _native(self) -> Any:
        from numbann.kernels.cpu.embedded.handle import Handle

        return Handle(self._model, self._params)

    def _assemble(
        self, model: Model, params: Array | float, generator: np.random.Generator, backend: str
    ) -> None:
        self._model, self._generator = model, generator
        self._open(backend)
        self._vector = ParameterVector(model, params)
        self._params = self._vector.buffer  # for the kernels alone
        self._columns: Columns | None = None
        self._last_fit = NO_FIT
        self._member: Member | None = None  # during a `fit`

    def _open(self, name: str) -> None:
        self._backend = open_backend(arguments.choice(name, "backend", BACKENDS), self._model)
        self._backend_name = name

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, beside any attributes that a user or a subclass has added."""
        cached = "_logit_backend", "_native", "_numba_type_"
        rebuilt = "_backend", "_vector", "_columns", "_member", *cached
        state = {name: value for name, value in vars(self).items() if name not in rebuilt}
        last_fit = state.pop("_last_fit").after(self._member)
        return state | {
            "_model": storage.describe(self._model),
            "_params": self._params.view(),
            "_generator": self._generator.bit_generator.state,
            "_feature_names": self.feature_names,
            "_optimizer": last_fit.to_plain(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        model, generator = arguments.architecture(**state["_model"]), state["_generator"]
        if isinstance(generator, np.random.Generator):  # as release 0.1.0 pickled it
            generator = generator.bit_generator.state
        backend = arguments.usable_backend(state["_backend_name"], model)
        self._assemble(model, state["_params"], storage.generator_at(generator), backend)
        self.feature_names = vars(self).pop("_feature_names", None)
        if plain := vars(self).pop("_optimizer", None):
            self._last_fit = LastFit.from_plain(**plain)

    def __repr__(self) -> str:
        settings = storage.describe(self._model) | {"backend": self.backend}
        sizes, names = settings.pop("sizes"), settings["activation"]
        settings["activation"] = names[0] if len(set(names)) == 1 else names
        return f"Network({sizes}, {', '.join(f'{k}={v!r}' for k, v in settings.items())})"

    @property
    def model(self) -> Model:
        """The architecture, as the kernels take it. It never changes."""
        return self._model

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The name of each input, by which the columns of a frame are matched, or None.

        While it is None, `fit`, `search` and `evolve` set it to the labels of a frame, as text,
        unless they are 0, 1, 2 and so on. Arrays are always taken by position. It can be assigned.
        """
        return None if self._columns is None else self._columns.names

    @feature_names.setter
    def feature_names(self, names: Iterable[str] | None) -> None:
        self._columns = None if names is None else Columns(names, self.sizes[0])

    @property
    def sizes(self) -> tuple[int, ...]:
        """Inputs, hidden widths and outputs."""
        return self._model.sizes

    @property
    def activation(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return self._model.activations[:-1]

    @property
    def output(self) -> str:
        """The name of the output function."""
        return self._model.output

    @property
    def loss(self) -> str:
        """The name of the loss."""
        return self._model.loss

    @property
    def bias(self) -> bool:
        """Whether the layers have biases."""
        return self._model.bias

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the parameters and of all arithmetic."""
        return self._model.dtype

    @property
    def backend(self) -> str:
        """Where the network runs. Assign another name to move it."""
        return self._backend_name

    @backend.setter
    def backend(self, name: str) -> None:
        self._open(name)
        vars(self).pop("_logit_backend", None)
        vars(self).pop("_numba_type_", None)

    @cached_property
    def _logit_backend(self) -> Backend:
        return open_backend(self.backend, self._model.truncated(len(self._model.layers)))

    @property
    def params(self) -> Array:
        """For each layer, W (fan_in x fan_out, C order) and then b. Assigning copies into it.

        PyTorch keeps each W transposed, so its `parameters_to_vector` is wrong here: use
        `from_torch`.
        """
        return self._vector.view

    @params.setter
    def params(self, values: ArrayLike) -> None:
        params = self._vector.for_writing()
        params[:] = arrays.finite(values, self.dtype, "params", params.shape)
        self._last_fit = NO_FIT

    @property
    def weights(self) -> list[Array]:
        """Each layer's W, as a view of `params`."""
        model = self._model
        return Views((model.weights(self.params, layer) for layer in model.layers), "weights")

    @weights.setter
    def weights(self, arrays: Sequence[Any]) -> None:
        self.weights[:] = arrays

    @property
    def biases(self) -> list[Array]:
        """Each layer's b, as a view of `params`; an empty list with ``bias=False``."""
        layers = self._model.layers if self.bias else ()
        return Views((self._model.biases(self.params, layer) for layer in layers), "biases")

    @biases.setter
    def biases(self, arrays: Sequence[Any]) -> None:
        self.biases[:] = arrays

    def _learner(self, seed: Seed) -> Learner:
        params, name = self._vector.for_writing(), self._backend_name
        return Learner(self._backend, name, params, self._columns, self._generator, seed)

    def _by_name(self, X: Any) -> Any:
        return X if self._columns is None else self._columns.select(X)

    def forward(
        self, X: ArrayLike, params: ArrayLike | None = None, out: Array | None = None
    ) -> Array:
        """The outputs after the output function. This also works inside an `@njit` function.

        Parameters
        ----------
        X : array
            One row, or rows x inputs. For a population, also members x rows x inputs.
        params : array, optional
            To use in the place of the network's own: one vector, or members x parameters.
        out : array, optional
            Receives the result.

        Returns
        -------
        array
            (Members x) (rows x) outputs.
        """
        if params is None and out is None:
            return outputs(self._backend, self._params, X, self._columns)
        params = self._params if params is None else params
        return member_outputs(self._backend, params, X, self._columns, out)

    def _vector_of(self, params: ArrayLike | None) -> Array:
        return self._params if params is None else one_vector(params, self._backend)

    def jacobian(
        self, X: ArrayLike, params: ArrayLike | None = None, out: Array | None = None
    ) -> Array:
        """The derivatives of `forward`: (rows x) outputs x inputs. It also works inside `@njit`.

        `params` and `out` are as `forward` has them, but `params` is one vector.
        """
        return jacobian(self._backend, self._vector_of(params), X, self._columns, out)

    def backward(
        self,
        X: ArrayLike,
        d_outputs: ArrayLike,
        params: ArrayLike | None = None,
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradients of ``sum(d_outputs * forward(X))``, shaped as `params` and as `X`.

        `params` is one vector to use in the place of the network's own, and `out` a pair of arrays
        that receive the result. This also works inside `@njit`.
        """
        return backward(self._backend, self._vector_of(params), X, self._columns, d_outputs, out)

    def logits(self, X: ArrayLike) -> Array:
        """The last layer's values before the output function, shaped as those of `forward`."""
        return outputs(self._logit_backend, self._params, X, self._columns)

    def predict(self, X: Any) -> Array:
        """Class indices (softmax; a tie goes to the first), 0 or 1 (sigmoid), or values.

        The result has the shape that `y` has: 1-D for softmax and for a single output.
        """
        step = CHUNK // self.sizes[-1] + 1  # rows whose logits are held at once
        if self.output == "softmax" and arrays.is_table(X) and len(X) > step:
            return np.concatenate([self.predict(part) for part in row_chunks(X, step)])
        if self._model.classifies:
            logits = self.logits(X)
            if self.output == "softmax":
                return logits.argmax(axis=-1)  # type: ignore[no-any-return, unused-ignore]
            values = (logits > 0).astype(np.intp)
        else:
            values = self.forward(X)
        return values[..., 0] if self.sizes[-1] == 1 else values

    def embed(self, X: ArrayLike) -> Array:
        """The activations of the last hidden layer, rows x its width."""
        if len(self.sizes) == 2:
            raise ValueError("embed needs a network with a hidden layer")
        hidden = self._model.truncated(len(self.sizes) - 2)
        return outputs(open_backend(self.backend, hidden), self._params, X, self._columns)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Score:
        """The mean `.loss` and the `.accuracy` of the current parameters."""
        data = arrays.dataset(self._backend, self._by_name(X), y, sample_weight, once=True)
        loss, accuracy = self._backend.evaluate(self._params[None], data)
        return Score(loss.item(), accuracy.item())

    def loss_and_gradient(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[float, Array]:
        """The mean loss, and its gradient laid out as `params`."""
        data = arrays.dataset(self._backend, self._by_name(X), y, sample_weight, once=True)
        return self._backend.gradient(self._params, data)

    def evaluate(
        self,
        candidates: ArrayLike,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> Scores:
        """Score each row of `candidates` as a parameter vector: arrays `.loss` and `.accuracy`."""
        backend = self._backend
        candidates, X = arrays.candidate_matrix(candidates, backend), self._by_name(X)
        data = backend.place(arrays.dataset(backend, X, y, sample_weight, once=True))
        return search.evaluate(backend, candidates, data, search.candidate_cost(self._model, data))

    def sample(
        self,
        n: int,
        distribution: Distribution = None,
        *,
        start: int = 0,
        random_state: Seed = None,
    ) -> Array:
        """Candidates `start` to ``start + n - 1`` of those that `search` draws with this seed."""
        n, start = integer(n, "n", least=0), integer(start, "start", least=0)
        out = allocate((n, len(self._params)), self.dtype, f"a sample of n={n:,}")
        key = new_key(self._generator, random_state)
        draws = distributions.draws(self._model, distribution, key, start, n)
        if n:
            self._backend.sample(draws, out)
        return out

    @learns_names
    def search(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        fitness: FitnessFunction | None = None,
        n_candidates: int = 1000,
        distribution: Distribution = None,
        candidates: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool = True,
        callback: Callback = None,
    ) -> search.SearchResult:
        """Try many parameter vectors, and leave the one with the lowest loss in `params`.

        Parameters
        ----------
        fitness : callable, optional
            Takes the place of `X` and `y`. It gets slices of the candidates, as candidates x
            parameters, and returns one number for each, higher being better.
        n_candidates : int
            How many to draw. They are never all stored.
        distribution : Uniform, Normal or None
            None draws as a new network does.
        candidates : array, optional
            Try these rows instead of drawing.
        n_jobs : int, optional
            Hand ranges of the draws to this many joblib workers. One process already uses every
            core, so this is for a cluster, or for a `fitness` in plain Python.

        Returns
        -------
        SearchResult
            The winner's `.index`, `.loss` and `.accuracy`, and `.improvements` with an array of
            each. A candidate whose loss is not finite never wins. With a `fitness`, read
            `.fitness`: the loss is its negative.
        """
        net, table = self._learner(random_state), (X, y, sample_weight)
        wanted = candidates, n_candidates, distribution
        return run_search(net, table, fitness, wanted, n_jobs, progress, callback)

    @learns_names
    def evolve(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        fitness: FitnessFunction | None = None,
        generations: int = 200,
        population: int | None = None,
        objective: evolution.Objective | None = None,
        noise: float | None = None,
        step: float | None = None,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        progress: bool = True,
        callback: Callback = None,
    ) -> evolution.EvolutionResult:
        """Improve `params` by an evolution strategy, which needs no gradient.

        Parameters
        ----------
        fitness : callable, optional
            Takes the place of `X`, `y` and `objective`. It gets candidates x parameters, and
            returns one number for each, higher being better. It may be noisy, and may give all
            rows of a call the same random start: the last calls then have only a few rows.
        population : int
            Candidates in a generation, in mirrored pairs: an odd number is rounded up. The mean
            is evaluated besides. The default is 50, or with a `fitness` 100.
        objective : "loss" (the default), "accuracy" or callable
            A function gets outputs as members x rows x outputs, and returns one number for each
            member, lower being better. It needs no `y`.
        noise, step : float
            The candidates' standard deviation, and the mean's first step, which falls to 0 along
            a cosine. Both are relative to the scale of each layer's initial weights. The defaults
            are 0.02 and 0.08. With a `fitness` both are 0.6, and unless you give a `noise`, both
            adapt for each parameter.
        n_jobs : int, optional
            Share the candidates of a `fitness` among this many joblib workers.

        Returns
        -------
        EvolutionResult
            `.objective`, `.loss`, `.accuracy` and `.generation` of the best candidate evaluated,
            which is left in `params`, and the `.history` of the best objective. Under a function,
            `.loss` is its value too. With a `fitness`, the best is picked on new evaluations, and
            `.fitness` is their average.
        """
        net, table = self._learner(random_state), (X, y, sample_weight)
        generations, tuning = integer(generations, "generations"), (population, noise, step)
        monitor = Monitor(generations, "generations", progress, callback, fitness is not None)
        return run_evolution(net, table, fitness, objective, tuning, n_jobs, monitor)

    @learns_names
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        loss: Function | None = None,
        optimizer: Optimizer | LevenbergMarquardt = Adam(),  # noqa: B008 (immutable)
        epochs: int = 100,
        batch_size: int | None = 128,
        shuffle: bool = True,
        dropout: float = 0.0,
        validation: tuple[ArrayLike, ...] | None = None,
        patience: int | None = None,
        resume: bool = True,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = None,
        progress: bool = True,
        callback: Callback = None,
    ) -> History:
        """Train `params` by backpropagation.

        Parameters
        ----------
        loss : callable, optional
            ``loss(outputs, y)`` gets a batch's outputs and its rows of `y`, which may then be any
            numbers, NaN included. It returns each row's loss, and that loss's gradient at the
            row's outputs. It takes the place of the network's own loss for this call.
        optimizer : SGD, Adam or LevenbergMarquardt
            The last takes all rows in each step, so `batch_size` and `shuffle` have no effect.
        batch_size : int or None
            None, or more than there are rows, takes all rows in each step.
        shuffle : bool
            Take the rows in a new random order in each epoch.
        dropout : float
            The chance that a hidden unit is left out for a row.
        validation : (X, y) or (X, y, sample_weight), optional
            Scored after each epoch.
        patience : int, optional
            Stop after this many epochs without a lower validation loss. With it, the run ends on
            the parameters of its best epoch.
        resume : bool
            Go on from the last fit's optimiser state, unless the kind of optimiser or `params`
            has changed since.
        callback : callable, optional
            Called after each epoch, and within a long one with a fractional `.done`.

        Returns
        -------
        History
            `.loss` and `.validation_loss`, one for each epoch. A row's training loss is taken
            before its update, and includes no L2 term.

        Raises
        ------
        ValueError
            If training diverges. `params` then holds the last finite parameters, or with
            `patience` the best.
        """
        options = checked_options(optimizer, epochs, batch_size, shuffle, dropout, patience)
        monitor = Monitor(epochs, "epochs", progress, callback)
        last_fit = self._last_fit if arguments.flag(resume, "resume") else NO_FIT
        net, table = self._learner(random_state), (X, y, sample_weight)
        member = new_member(net, table, validation, loss, options, last_fit)
        try:
            self._member = member
            return fit(member, monitor)
        finally:
            self._member, self._last_fit = None, self._last_fit.after(member)

    def save(self, path: storage.FilePath) -> None:
        """Write an `.npz` file to exactly `path`. An old file is replaced only by a whole one."""
        parts = {} if self.feature_names is None else {"feature_names": self.feature_names}
        storage.save(path, storage.Contents(self._model, self._params, self._generator, parts))

    @classmethod
    def load(cls, path: storage.FilePath, backend: str = "cpu") -> Self:
        """Open a file that `save` wrote, on any backend. It runs no code from the file."""
        model, params, generator, parts = storage.load(path, known_parts=["feature_names"])
        network = cls.__new__(cls)
        network._assemble(model, params, generator, backend)
        with storage.blaming(path):
            network.feature_names = parts.get("feature_names")
        return network

    def to_onnx(self, path: storage.FilePath) -> None:
        """Write `forward` as an ONNX graph from "X" to "output". Needs the onnx package."""
        with holding_ctrl_c():
            from numbann.files.export import write_onnx

        write_onnx(path, self._model, self._params, self.feature_names)
