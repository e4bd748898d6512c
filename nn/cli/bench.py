"""`numbann bench`: the user's own shape on each backend, timed beside the NumPy backend."""

import argparse
import os
from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter, sleep
from timeit import timeit
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from numbann.kernels import BACKENDS
from numbann.kernels.formulas import ACTIVATIONS
from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.model import Array, Model, allocate
from numbann.network import Network

CANDIDATES, BATCH = 16, 128
ROUNDS = 5  # for each backend, of which the median counts
ROUND_SECONDS = 0.02  # a quicker call is repeated within a round
PAUSE_SECONDS = 0.1  # for the last backend's threads to stop spinning
UNITS = {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6}  # in seconds

# Relative differences from NumPy's answer.
ROUNDING = {"float32": 1e-3, "float64": 1e-9}
AT_KINKS = 0.02  # in a gradient: a unit within rounding of a kink may fall on either side
AFTER_TRAINING = 0.1  # Adam makes much of small differences


class BenchError(Exception):
    """The options describe no work that can be done, or a backend disagrees with NumPy."""


class Call(NamedTuple):
    """A row of the table. `run` returns the parts of an answer, which are compared one by one."""

    title: str
    run: Callable[[Network], Sequence[Array | float]]
    tolerance: float


def count(text: str) -> int:
    """A positive whole number from the command line."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--sizes", type=counts, required=True, help="inputs, hidden layers and outputs: 20,64,3")
    add("--rows", type=count, default=10_000, help="of random data; default: 10000")
    add("--activation", choices=list(ACTIVATIONS), default="relu", help="default: relu")
    outputs = "softmax", "sigmoid", "identity"
    add("--output", choices=outputs, help="default: softmax, or identity for one output")
    add("--dtype", choices=list(ROUNDING), default="float32", help="default: float32")
    # No default, which would replace a --backend that comes before `bench`.
    add("--backend", choices=BACKENDS, default=argparse.SUPPRESS, help="default: all available")


def require_memory(model: Model, rows: int) -> None:
    """Ask for it all at once: taken piece by piece, the system would grant it and then fail."""
    # X; the targets, the outputs of two backends, and temporaries; then the optimiser and copies.
    values = rows * (model.sizes[0] + 6 * model.sizes[-1] + 8) + (CANDIDATES + 16) * model.n_params
    allocate((values,), model.dtype, f"timing {rows:,} rows of this shape")


def start_network(options: argparse.Namespace) -> Network:
    """On the NumPy backend. The other backends get its parameters."""
    output = options.output or ("softmax" if options.sizes[-1] > 1 else "identity")
    settings = {"dtype": options.dtype, "backend": "numpy", "random_state": 0}
    try:
        net = Network(options.sizes, options.activation, output, **settings)
        require_memory(net.model, options.rows)
    except ValueError as error:
        raise BenchError(error) from error
    return net


def random_table(model: Model, rows: int) -> tuple[Array, Array]:
    """X, and a y that a linear map ties to it."""
    rng, (inputs, *_, outputs) = np.random.default_rng(0), model.sizes
    X = rng.standard_normal((rows, inputs), model.dtype)
    z = X @ (rng.standard_normal((inputs, outputs), model.dtype) / inputs**0.5)
    if model.output == "softmax":
        return X, z.argmax(axis=1)
    return X, z if model.output == "identity" else (z > 0).astype(model.dtype)


def calls(start: Network, X: Array, y: Array) -> list[Call]:
    candidates, rounding = start.sample(CANDIDATES), ROUNDING[start.dtype.name]

    def fit(net: Network) -> list[float]:
        net = Network.from_model(net.model, start.params, net.backend)
        # Unshuffled, so that every backend takes the same steps.
        history = net.fit(X, y, epochs=1, batch_size=BATCH, shuffle=False, progress=False)
        return [history.loss[0], float(np.linalg.norm(net.params - start.params))]

    def evaluate(net: Network) -> list[Array]:
        return [net.evaluate(candidates, X, y).loss]

    return [
        Call("forward", lambda net: [net.forward(X)], rounding),
        Call("forward, one row", lambda net: [net.forward(X[0])], rounding),
        Call("score", lambda net: [net.score(X, y).loss], rounding),
        Call("loss_and_gradient", lambda net: net.loss_and_gradient(X, y), AT_KINKS),
        Call(f"evaluate, {CANDIDATES} candidates", evaluate, rounding),
        Call(f"fit, 1 epoch, batch {BATCH}", fit, AFTER_TRAINING),
    ]


def check(call: Call, net: Network, expected: Sequence[Array | float]) -> None:
    for part, wanted in zip(call.run(net), expected, strict=True):
        if not np.linalg.norm(part - wanted) <= call.tolerance * np.linalg.norm(wanted):
            raise BenchError(f"{net.backend} and numpy disagree on {call.title}")


def median_seconds(call: Call, net: Network) -> float:
    sleep(PAUSE_SECONDS)
    start, repeats = perf_counter(), 0
    while repeats == 0 or perf_counter() < start + ROUND_SECONDS:
        call.run(net)
        repeats += 1
    return median(timeit(lambda: call.run(net), number=repeats) for _ in range(ROUNDS)) / repeats


def duration(seconds: float) -> str:
    """To three digits, in the largest unit that fits."""
    unit = next((unit for unit, size in UNITS.items() if seconds >= size), "us")
    return f"{float(f'{seconds / UNITS[unit]:.3g}'):g} {unit}"


def print_row(title: str, *figures: str) -> None:
    print(f"{title:26}" + "".join(f"{cell:>11}" for cell in figures), flush=True)


def blas_note() -> str:
    kernels = [each["architecture"] for each in threadpool_info() if "architecture" in each]
    if not kernels:
        return ""
    forced = " OPENBLAS_CORETYPE chose them: unset it, or NumPy may be slowed."
    return f"NumPy's BLAS uses {kernels[0]} kernels." + forced * ("OPENBLAS_CORETYPE" in os.environ)


def print_table(options: argparse.Namespace) -> None:
    """Time the named backend, or all that are available."""
    start, rows, backend = start_network(options), options.rows, options.backend
    model = start.model
    nets, notes = [], []
    for name in ["cpu", "cuda"] if backend is None else {backend} - {"numpy"}:
        try:
            nets.append(Network.from_model(model, start.params, name))
        except BackendUnavailableError as error:
            if backend is not None:
                raise
            notes.append(f"Not timed: {' '.join(str(error).split())}")

    table = calls(start, *random_table(model, rows))
    for call in table:  # which also compiles, so that no notice lands within the table
        expected = call.run(start)
        for net in nets:
            check(call, net, expected)

    hidden = f" {model.activations[0]}" * (len(model.sizes) > 2)
    shape = "-".join(map(str, model.sizes))
    amount = f"{rows:,} random row" + "s" * (rows > 1)
    print(f"{shape}{hidden}, {model.output} output, {amount} in {model.dtype}\n")
    print_row("Call", "numpy", *(cell for net in nets for cell in (net.backend, "Speed-up")))
    for call in table:
        baseline = median_seconds(call, start)
        figures = [duration(baseline)]
        for net in nets:
            seconds = median_seconds(call, net)
            figures += [duration(seconds), f"{baseline / seconds:.1f}x"]
        print_row(call.title, *figures)
    checked = " Every answer agrees with NumPy's." * bool(nets)
    print(f"\nMedians of {ROUNDS} rounds, without compiling.{checked}")
    print(*filter(None, [blas_note(), *notes]), sep="\n")
