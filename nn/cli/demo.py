"""The command's demonstration: three tables of jobs, timed beside the NumPy backend."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from numbann.cli.bench import duration
from numbann.data import load_titanic, load_titanic_frame, titanic_candidates
from numbann.kernels.model import Array
from numbann.network import Network
from numbann.progress import Progress

REPEAT_SECONDS = 0.1  # a quicker job is repeated for this long, and its best time counts
BASELINE_SECONDS = 0.5  # the baseline is stopped after this long, and its time scaled up

SEARCHED_SIZES, TITANIC_SIZES = (10, 32, 2), (4, 100, 2)
CANDIDATE_COUNTS = 1000, 10_000, 100_000
# Only the CPU backend drops candidates early. The others would take minutes on its table.
GENERATED_ROWS = {"cpu": 1_000_000, "cuda": 100_000, "numpy": 200}
TEST_ROWS = 10_000

SEARCH_CAPTION = """\
Search: find the best of many random nets on {rows:,} generated rows.
The cpu backend drops most nets after a few hundred rows. NumPy reads every row."""
TITANIC_CAPTION = """
Titanic: learn who survived from 712 passengers, and test on 179 others."""
EXPERIMENTS_CAPTION = """
A search is only as good as its candidates. Here: 1,000 linear nets on Titanic.
Tiny positive weights in a hidden layer give every passenger the same answer."""


class Split(NamedTuple):
    """Rows to learn from, and others to test on."""

    X: Array
    X_test: Array
    y: Array
    y_test: Array


class Outcome(NamedTuple):
    """A network after a job, and the time of the whole job, of which `share` was run."""

    net: Network
    seconds: float
    share: float

    @property
    def mark(self) -> str:
        """What stands before a figure that rests on this time."""
        return "" if self.share == 1 else "~"


class Job(NamedTuple):
    """A row of a table: a new network, one of its methods, and that method's arguments."""

    title: str
    sizes: tuple[int, ...]
    activation: str
    method: Callable[..., object]
    data: Split
    settings: dict[str, Any]

    def run(self, backend: str, limit: float | None = None) -> Outcome:
        """Time the call, stopping it after `limit` seconds."""
        share = 1.0

        def overdue(progress: Progress) -> bool:
            nonlocal share
            share = progress.done / progress.total
            return limit is not None and perf_counter() > start + limit

        net = Network(self.sizes, self.activation, backend=backend, random_state=0)
        callback, start = None if limit is None else overdue, perf_counter()
        self.method(
            net, self.data.X, self.data.y, progress=False, callback=callback, **self.settings
        )
        return Outcome(net, (perf_counter() - start) / share, share)

    def best_run(self, backend: str, limit: float | None = None) -> Outcome:
        runs: list[Outcome] = []
        while sum(run.seconds for run in runs) < REPEAT_SECONDS:
            runs.append(self.run(backend, limit))
        return min(runs, key=lambda run: run.seconds)

    def accuracy(self, net: Network) -> float:
        return net.score(self.data.X_test, self.data.y_test).accuracy


def generated_table(rows: int) -> Split:
    """Normal inputs, whose class says whether their sum is above 0."""
    shape = TEST_ROWS + rows, SEARCHED_SIZES[0]
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = (X.sum(axis=1) > 0).astype(np.intp)
    return Split(X[TEST_ROWS:], X[:TEST_ROWS], y[TEST_ROWS:], y[:TEST_ROWS])


def titanic_table() -> Split:
    X, X_test, y, y_test = load_titanic()
    return Split(X.astype(np.float32), X_test, y, y_test)


def search_jobs(table: Split) -> list[Job]:
    return [
        Job(f"{n:,} nets", SEARCHED_SIZES, "relu", Network.search, table, {"n_candidates": n})
        for n in CANDIDATE_COUNTS
    ]


def titanic_jobs(titanic: Split) -> list[Job]:
    def job(title: str, method: Callable[..., object], **settings: Any) -> Job:
        return Job(title, TITANIC_SIZES, "relu", method, titanic, settings)

    return [
        job("search, 10,000 nets", Network.search, n_candidates=10_000),
        job("evolve", Network.evolve),
        job("fit (backprop)", Network.fit),
    ]


def experiment_jobs(titanic: Split) -> list[Job]:
    """The three searches among positive weights, and the last again as `search` draws them."""

    def job(title: str, sizes: tuple[int, ...], **settings: Any) -> Job:
        return Job(title, sizes, "identity", Network.search, titanic, settings)

    jobs = [
        job(f"from 0 to {drawn.max():.1g}", sizes, candidates=drawn.astype(np.float32))
        for sizes, drawn in titanic_candidates().items()
    ]
    return [*jobs, job("both signs (default)", jobs[-1].sizes, n_candidates=1000)]


def factor(ratio: float) -> str:
    """To two digits, which is all that so short a timing can tell."""
    return f"{float(f'{ratio:.2g}'):,g}x"


def print_row(title: str, model: str, *figures: str) -> None:
    print(f"{title:22}{model:14}" + "".join(f"{cell:>11}" for cell in figures), flush=True)


def print_table(caption: str, first_column: str, jobs: Sequence[Job], backend: str) -> None:
    compare = backend != "numpy"
    print(caption, end="\n\n")
    print_row(first_column, "Layers", "Accuracy", backend, *["numpy", "Speed-up"] * compare)
    for job in jobs:
        ours = job.best_run(backend)
        figures = [f"{job.accuracy(ours.net):.1%}", duration(ours.seconds)]
        if compare:
            baseline = job.best_run("numpy", BASELINE_SECONDS)
            speed_up = factor(baseline.seconds / ours.seconds)
            figures += [baseline.mark + duration(baseline.seconds), baseline.mark + speed_up]
        print_row(job.title, "-".join(map(str, job.sizes)), *figures)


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
    return [f"{model.score(X[test], y[test]):.1%}", duration(seconds)]


def print_other_models(titanic: Split, backend: str) -> None:
    """The rows of the Titanic table that are not a `Network`'s."""
    X, X_test, y, y_test = titanic
    print_row("TabularClassifier", "(raw columns)", *tabular_figures(backend, len(y)))

    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=0).fit(X, y)
    print_row("random forest", "(scikit-learn)", f"{forest.score(X_test, y_test):.1%}")
    print_row("guess that all died", "(no model)", f"{np.mean(y_test == 0):.1%}")


def print_tables(backend: str) -> None:
    Network((4, 2), backend=backend)  # an unavailable backend fails here, before any output
    rows, titanic = GENERATED_ROWS[backend], titanic_table()
    searches = search_jobs(generated_table(rows))
    methods, experiments = titanic_jobs(titanic), experiment_jobs(titanic)
    if backend != "numpy":
        # Compile first, so that no time includes it and no notice lands within a table.
        for job in (*searches, *methods, *experiments):
            job.accuracy(job.run(backend).net)

    print_table(SEARCH_CAPTION.format(rows=rows), "Candidates", searches, backend)
    if backend != "numpy":
        print(f"~ means estimated from the first {BASELINE_SECONDS} s. No time includes compiling.")
    print_table(TITANIC_CAPTION, "Method", methods, backend)
    print_other_models(titanic, backend)
    print_table(EXPERIMENTS_CAPTION, "Random weights", experiments, backend)
