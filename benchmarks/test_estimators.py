"""The estimators beside scikit-learn's, on real tables."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, normalize, scale

import numbann
from benchmarks.peers.scikit import with_one_thread_too
from numbann.data import load_titanic

MODULES = {"numbann": numbann, "scikit-learn": neural_network}
TABLES = ["Titanic", "iris", "wine", "breast_cancer", "digits", "diabetes", "50,000 rows"]
SLOW_TABLES = ["digits", "50,000 rows", "sparse text"]
GRIDS = {
    6: {"mlp__hidden_layer_sizes": [(16,), (100,)], "mlp__alpha": [1e-4, 1e-2, 1]},
    24: {
        "mlp__hidden_layer_sizes": [(16,), (100,), (32, 32)],
        "mlp__alpha": [1e-4, 1e-1],
        "mlp__activation": ["relu", "tanh"],
        "mlp__learning_rate_init": [1e-3, 1e-2],
    },
}

each_library = pytest.mark.parametrize("library", MODULES)


@cache
def table(name):
    if name == "Titanic":
        return load_titanic()[::2]
    if name == "50,000 rows":
        return datasets.make_classification(50_000, 20, n_informative=10, random_state=0)
    if name == "sparse text":
        rng = np.random.default_rng(0)
        words = (50_000 ** rng.random((20_000, 80))).astype(np.int32)  # Zipf's law
        X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 80)))
        X.resize(20_000, 50_000)
        X.sum_duplicates()
        return normalize(X), np.digitize(X @ rng.standard_normal(50_000), [-5, 5])
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X), scale(y) if name == "diabetes" else y


def race_fits(race, library, work, name, dtype, tolerance, **settings):
    """Both libraries run the same number of epochs, and must reach the same loss."""
    X, y = table(name)
    X, kind = X.astype(dtype), "MLPRegressor" if name == "diabetes" else "MLPClassifier"
    settings |= {"random_state": 0, "n_iter_no_change": np.inf}

    def fit(module):
        return getattr(module, kind)(**settings).fit(X, y)

    def check(model):
        expected = fit(numbann)
        assert model.n_iter_ == expected.n_iter_
        assert model.loss_ == pytest.approx(expected.loss_, rel=tolerance)

    way, uses_blas = partial(fit, MODULES[library]), library != "numbann" and not sparse.issparse(X)
    race(
        f"{work}, {name.replace('_', ' ')}, {dtype}",
        library,
        with_one_thread_too(way) if uses_blas else [way],
        check,
        slow=name in SLOW_TABLES,
    )


@each_library
@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_default_fit(race, library, name, dtype):
    epochs, tolerance = 10 if name == "50,000 rows" else 200, 0.02 if dtype == "float32" else 1e-6
    race_fits(race, library, f"MLP fit, {epochs} epochs", name, dtype, tolerance, max_iter=epochs)


@each_library
@pytest.mark.parametrize("name", ["Titanic", "breast_cancer", "digits", "diabetes"])
def test_lbfgs(race, library, name):
    settings = {"solver": "lbfgs", "max_iter": 25, "tol": 0}
    race_fits(race, library, "MLP fit, lbfgs, 25 iterations", name, "float64", 0.01, **settings)


@each_library
def test_sparse(race, library):
    race_fits(
        race,
        library,
        "MLP fit, 1 epoch, 20,000 × 50,000",
        "sparse text",
        "float64",
        1e-6,
        max_iter=1,
    )


@each_library
@pytest.mark.parametrize(("name", "settings"), [("wine", 6), ("breast_cancer", 24)])
def test_grid_search(race, library, name, settings):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)

    def search(library):
        mlp = MODULES[library].MLPClassifier(random_state=0)
        kind = numbann.MLPGridSearchCV if library == "numbann" else partial(GridSearchCV, n_jobs=-1)
        found = kind(Pipeline([("scale", StandardScaler()), ("mlp", mlp)]), GRIDS[settings]).fit(
            X, y
        )
        return found.cv_results_["mean_test_score"]

    work = f"grid search, {settings} settings × 5 folds, {name.replace('_', ' ')}"
    race(
        work,
        library,
        [partial(search, library)],
        partial(np.testing.assert_allclose, search("numbann")),
        slow=True,
    )


SEARCH_PEAK = """
import sys, warnings
import numpy as np
from scipy import sparse
from sklearn import model_selection, neural_network
import numbann

warnings.simplefilter("ignore")
X = sparse.random_array((500, 20_000), density=0.002, format="csr", rng=0)
grid = {"alpha": np.logspace(-5, 0, int(sys.argv[2]))}
if sys.argv[1] == "numbann":
    search = numbann.MLPGridSearchCV(numbann.MLPClassifier(max_iter=1, random_state=0), grid)
else:
    search = model_selection.GridSearchCV(neural_network.MLPClassifier(max_iter=1), grid)
search.fit(X, np.arange(500) % 2)
# Not ru_maxrss, which starts from the peak of the parent process.
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def peak_bytes(library, settings):
    command = [sys.executable, "-c", SEARCH_PEAK, library, str(settings)]
    return int(subprocess.run(command, check=True, capture_output=True).stdout) * 1024


@pytest.mark.parametrize("settings", [4, 12])
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_grid_search_memory(benchmark, settings):
    """The peak of a whole process, for models of two million parameters."""
    benchmark.group = f"grid search in a new process, {settings} settings × 5 folds, 500 × 20,000"
    ours = benchmark.pedantic(peak_bytes, ("numbann", settings))
    theirs = peak_bytes("scikit-learn", settings)
    note = f": {ours / 1e9:.2f} GB at the peak, against scikit-learn's {theirs / 1e9:.2f} GB"
    benchmark.extra_info.update(library="numbann", note=note)
    assert max(ours, theirs) < 1e9
