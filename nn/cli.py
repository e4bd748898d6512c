"""The `numbann` command: nets on the Titanic table, timed beside the NumPy backend."""

import argparse
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

from numbann.data import load_titanic, titanic_candidates
from numbann.kernels import BACKENDS
from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.model import Array
from numbann.network import Network
from numbann.progress import Progress

REPEAT_SECONDS = 0.1  # a quicker job is repeated for this long, and its best time counts
BASELINE_SECONDS = 0.5  # the baseline is stopped after this long, and its time scaled up


class Outcome(NamedTuple):
    """A network after a job, and the time of the whole job, of which `share` was run."""

    net: Network
    seconds: float
    share: float

    def time(self) -> str:
        return f"{self.seconds * 1e3:,.2f}" if self.share == 1 else f"~{self.seconds * 1e3:,.0f}"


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


class CompileNotice(event.Listener):  # type: ignore[misc]
    """Speaks at Numba's first compile. Loading from the cache is not one."""

    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            print("Compiling the kernels. Later runs load them from the cache.", file=sys.stderr)
        self.said = True

    def on_end(self, _: object) -> None:
        pass


def titanic_jobs() -> list[Job]:
    jobs = []
    for sizes, drawn in titanic_candidates().items():
        title, candidates = f"search, {len(drawn):,} candidates", drawn.astype(np.float32)
        settings, warm_up = {"candidates": candidates}, {"candidates": candidates[:64]}
        jobs.append(Job(title, sizes, "identity", Network.search, settings, warm_up))
    return [
        *jobs,
        Job("evolve", (4, 100, 100, 2), "relu", Network.evolve, {}, {"generations": 1}),
        Job("fit (backpropagation)", (4, 100, 2), "relu", Network.fit, {}, {"epochs": 1}),
    ]


def print_row(method: str, net: str, *figures: str) -> None:
    print(f"{method:26}{net:23}" + "".join(f"{cell:>10}" for cell in figures), flush=True)


def print_table(backend: str) -> None:
    Network((4, 2), backend=backend)  # an unavailable backend fails here, before any output
    if backend == "cuda":  # numba-cuda sends no event when it compiles a kernel
        print("Compiling the CUDA kernels, unless they are in the cache.", file=sys.stderr)
    X, X_test, y, y_test = load_titanic()
    X32, jobs, compare = X.astype(np.float32), titanic_jobs(), backend != "numpy"
    with event.install_listener("numba:compile", CompileNotice()):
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
        folded = " *" if "identity" in ours.net.activation else ""
        print_row(job.title, f"{'-'.join(map(str, job.sizes))} {job.activation}{folded}", *figures)

    from sklearn.ensemble import RandomForestClassifier  # slow to import, so after our rows

    forest = RandomForestClassifier(random_state=0).fit(X, y)
    print_row("random forest", "(scikit-learn)", f"{forest.score(X_test, y_test):.1%}")
    print("\n* Folded: every backend merges identity layers into one affine map.")
    if compare:
        print(f"~ Estimated: NumPy was stopped after {BASELINE_SECONDS} s, and its time scaled up.")
    print("evolve and fit use their default settings. Times exclude compiling.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="numbann",
        description="Search, evolve and train nets on the bundled Titanic table, and print their "
        "test accuracy and their time beside that of the NumPy backend.",
    )
    parser.add_argument("--backend", choices=BACKENDS, default="cpu", help="default: cpu")
    backend = parser.parse_args(argv).backend
    try:
        print_table(backend)
    except BackendUnavailableError as error:
        print("numbann: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
