"""The `numbann` command: nets on the Titanic table, timed beside the NumPy backend."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from numbann.cli import bench
from numbann.data import load_titanic, load_titanic_frame, titanic_candidates
from numbann.kernels import BACKENDS
from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.model import Array
from numbann.network import Network
from numbann.progress import Progress

REPEAT_SECONDS = 0.1  # a quicker job is repeated for this long, and its best time counts
BASELINE_SECONDS = 0.5  # the baseline is stopped after this long, and its time scaled up
NOTES = """\
The first three searches draw tiny positive weights. In a deep net those give
  every passenger nearly the same output, so it always guesses the larger class.
The fourth draws 1,000 candidates as a new net would, with weights of both signs.
TabularClassifier reads all 11 raw columns, and the others 4 prepared ones.
evolve and fit use their default settings. Times exclude compiling."""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f}"


class Outcome(NamedTuple):
    """A network after a job, and the time of the whole job, of which `share` was run."""

    net: Network
    seconds: float
    share: float

    def time(self) -> str:
        return milliseconds(self.seconds) if self.share == 1 else f"~{self.seconds * 1e3:,.0f}"


class Job(NamedTuple):
    """A row of the table: a method of `Network`, its arguments, and those of a brief run."""

    title: str
    sizes: tuple[int, ...]
    activation: str
    method: Callable[..., object]
    settings: dict[str, Any]
    warm_up: dict[str, Any]

    def run(self, backend: str, X: Array, y: Array, limit: float | None, **changes: Any) -> Outcome:
        """Time the call on a new network, stopping it after `limit` seconds."""
        share = 1.0

        def overdue(progress: Progress) -> bool:
            nonlocal share
            share = progress.done / progress.total
            return limit is not None and perf_counter() > start + limit

        net = Network(self.sizes, self.activation, backend=backend, random_state=0)
        callback, start = None if limit is None else overdue, perf_counter()
        self.method(net, X, y, progress=False, callback=callback, **self.settings | changes)
        return Outcome(net, (perf_counter() - start) / share, share)

    def best_run(self, backend: str, X: Array, y: Array, limit: float | None = None) -> Outcome:
        runs: list[Outcome] = []
        while sum(run.seconds for run in runs) < REPEAT_SECONDS:
            runs.append(self.run(backend, X, y, limit))
        return min(runs, key=lambda run: run.seconds)


def titanic_jobs() -> list[Job]:
    jobs = []
    for sizes, drawn in titanic_candidates().items():
        title, candidates = f"search, {len(drawn):,} candidates", drawn.astype(np.float32)
        settings, warm_up = {"candidates": candidates}, {"candidates": candidates[:64]}
        jobs.append(Job(title, sizes, "identity", Network.search, settings, warm_up))
    signed = {"n_candidates": 1000}, {"n_candidates": 64}
    return [
        *jobs,
        Job("search, signed weights", (4, 100, 100, 2), "identity", Network.search, *signed),
        Job("evolve", (4, 100, 100, 2), "relu", Network.evolve, {}, {"generations": 1}),
        Job("fit (backpropagation)", (4, 100, 2), "relu", Network.fit, {}, {"epochs": 1}),
    ]


def print_row(method: str, net: str, *figures: str) -> None:
    print(f"{method:26}{net:23}" + "".join(f"{cell:>10}" for cell in figures), flush=True)


def tabular_figures(backend: str, training_rows: int) -> list[str]:
    """Its accuracy and its time. It cannot be stopped early, so NumPy is not timed beside it."""
    from numbann import TabularClassifier  # slow to import, so after the nets' rows

    X, y = load_titanic_frame()
    model = TabularClassifier(random_state=0, backend=backend, progress=False)
    train, test = slice(training_rows), slice(training_rows, None)
    if backend != "numpy":
        model.fit(X[train], y[train])  # which compiles
    start = perf_counter()
    model.fit(X[train], y[train])
    seconds = perf_counter() - start
    return [f"{model.score(X[test], y[test]):.1%}", milliseconds(seconds)]


def print_table(backend: str) -> None:
    Network((4, 2), backend=backend)  # an unavailable backend fails here, before any output
    X, X_test, y, y_test = load_titanic()
    X32, jobs, compare = X.astype(np.float32), titanic_jobs(), backend != "numpy"
    for name in dict.fromkeys([backend, "numpy"]):
        for job in jobs:
            job.run(name, X32, y, None, **job.warm_up).net.score(X_test, y_test)

    print(
        f"Titanic in float32: {len(y)} passengers to train on, accuracy on {len(y_test)} others\n"
    )
    print_row("Method", "Net", "Accuracy", f"{backend} ms", *["numpy ms", "Speed-up"] * compare)
    for job in jobs:
        ours = job.best_run(backend, X32, y)
        figures = [f"{ours.net.score(X_test, y_test).accuracy:.1%}", ours.time()]
        if compare:
            baseline = job.best_run("numpy", X32, y, BASELINE_SECONDS)
            figures += [baseline.time(), f"{baseline.seconds / ours.seconds:.1f}x"]
        merged = " *" if "identity" in ours.net.activation else ""
        print_row(job.title, f"{'-'.join(map(str, job.sizes))} {job.activation}{merged}", *figures)
    print_row("TabularClassifier", "(an ensemble)", *tabular_figures(backend, len(y)))

    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=0).fit(X, y)
    print_row("random forest", "(scikit-learn)", f"{forest.score(X_test, y_test):.1%}")
    larger_class = np.bincount(y).argmax()
    print_row("always the larger class", "(no model)", f"{np.mean(y_test == larger_class):.1%}")
    print("\n* Every backend merges identity layers into one affine map.")
    if compare:
        print(f"~ Estimated: NumPy was stopped after {BASELINE_SECONDS} s, and its time scaled up.")
    print(NOTES)


def version() -> str:
    try:
        return metadata.version("numbann")
    except metadata.PackageNotFoundError:  # as in a frozen program
        return "(not installed as a package)"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="numbann",
        description="Search, evolve and train nets on the bundled Titanic table, and print their "
        "test accuracy and their time beside that of the NumPy backend.",
    )
    parser.add_argument("--backend", choices=BACKENDS, help="default: cpu")
    parser.add_argument("--version", action="version", version=f"numbann {version()}")
    commands = parser.add_subparsers(dest="command", title="instead of that table")
    purpose = "time a shape of your own on each backend, beside NumPy"
    bench.add_arguments(commands.add_parser("bench", help=purpose, description=purpose))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = make_parser()
    options = parser.parse_args(argv)
    try:
        if options.command == "bench":
            bench.print_table(options)
        else:
            print_table(options.backend or "cpu")
    except (BackendUnavailableError, bench.BenchError, MemoryError) as error:
        print("numbann: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
