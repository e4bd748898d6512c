"""The CUDA backend beside PyTorch and JAX on the same card, and beside the CPU backend.

Every job starts and ends with host arrays. In the simulator the sizes shrink and the peers run on
the CPU, which checks the suite and measures nothing.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.cases import Case, flat, titanic_case
from benchmarks.gpu import ours
from numbann import TabularClassifier
from numbann.kernels.cuda import toolkit

BACKENDS = {"CUDA": "cuda", "CPU": "cpu"}
PEERS = {"PyTorch": ("torch", "pytorch"), "JAX": ("optax", "xla")}
PEERS |= {f"{name} TF32": modules for name, modules in PEERS.items()}
TF32_TOLERANCE = 1e-2  # its products keep 10 bits of each factor
DEEP = (32, 64, 64, 1)
TABLE_ROWS, HELD_BACK = 50_000, 5000

CASES = [
    # Work that fills a GPU
    *(titanic_case("search", hidden, members=100_000) for hidden in [(), (100,), (100, 100)]),
    Case("fit_many", DEEP, 10_000, output="sigmoid", members=1024, batch=128, epochs=10),
    Case("fit", DEEP, 1_000_000, output="sigmoid", batch=16_384, epochs=10),
    titanic_case("fit_many", (32,), 1, output="sigmoid", members=256, batch=200, epochs=100),
    titanic_case("evolve", (100, 100), members=1000, epochs=50),
    Case("forward_members", (17, 64, 64, 6), 64, "tanh", "identity", members=4096),
    # Work that does not
    Case("fit", (784, 100, 10), 20_000, batch=200, epochs=3),  # too large for shared memory
    Case("forward_members", (17, 64, 64, 6), 1, "tanh", "identity", members=1000),
    titanic_case("evolve", (16,), members=50, epochs=200),
    titanic_case("search", (16,), members=100),
    titanic_case("fit", (100,), batch=32, epochs=20),
    Case("forward", (4, 100, 2), 1),
]


def shrunk(case):
    sizes = tuple(min(size, 3) for size in case.sizes)
    limits = {"rows": 7, "members": 2, "batch": 4, "epochs": 2}
    small = {name: min(getattr(case, name), limit) for name, limit in limits.items()}
    return replace(case, sizes=sizes, titanic=False, **small)


if toolkit.simulated():
    CASES = [shrunk(case) for case in CASES]


def ways(library, case):
    if library in BACKENDS:
        return [getattr(ours, case.call)(case, BACKENDS[library])]
    needed, name = PEERS[library]
    pytest.importorskip(needed)
    peer = pytest.importorskip(f"benchmarks.gpu.{name}")
    if not (peer.ON_GPU or toolkit.simulated()):
        pytest.skip(f"this build of {library} has no GPU")
    peer.allow_tf32(library.endswith("TF32"))
    return getattr(peer, case.call)(case) if hasattr(peer, case.call) else []


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return replace(request.param)  # a copy, so that its data is freed after use


@pytest.fixture(scope="module")
def expected(case):
    return ways("CPU", case)[0]()


def check_tf32(case, answer, expected):
    if case.call.startswith("forward"):
        error = np.linalg.norm(flat(answer) - flat(expected))
        assert error <= TF32_TOLERANCE * np.linalg.norm(expected)
    elif case.call in ("search", "evolve"):
        np.testing.assert_allclose(case.loss_of(answer[1]), float(answer[0]), TF32_TOLERANCE)
    else:
        case.check(answer, expected)


@pytest.mark.parametrize("library", [*BACKENDS, *PEERS])
def test_gpu(race, case, expected, library):
    check = partial(check_tf32, case) if library.endswith("TF32") else case.check
    race(case, library, ways(library, case), partial(check, expected=expected))


def generated_table(rows, seed):
    """Twelve columns of numbers, one with gaps, and one of text. Then the labels and their odds."""
    rng = np.random.default_rng(seed)
    numbers, town = rng.standard_normal((rows, 12)), rng.integers(20, size=rows)
    log_odds = 2 * numbers[:, 0] * numbers[:, 1] + 2 * np.sin(2 * numbers[:, 2]) + town % 3 - 1
    numbers[rng.random(rows) < 0.1, 3] = np.nan
    X = pd.DataFrame(numbers).add_prefix("x").assign(town=[f"town {k}" for k in town])
    return X, rng.logistic(size=rows) < log_odds, log_odds


@pytest.mark.parametrize("library", BACKENDS)
def test_tabular_fit(race, library):
    """From the raw frame, so the time includes the encoding, which the CPU does."""
    if library == "CUDA" and toolkit.simulated():
        pytest.skip("a tabular fit takes too many steps for the simulator")
    X, y, _ = generated_table(TABLE_ROWS, seed=0)
    X_test, y_test, log_odds = generated_table(HELD_BACK, seed=1)

    def check(model):
        best_possible = np.mean((log_odds > 0) == y_test)
        assert model.score(X_test, y_test) > best_possible - 0.03

    model = TabularClassifier(random_state=0, backend=BACKENDS[library], progress=False)
    work = f"TabularClassifier fit, {TABLE_ROWS:,} rows × {X.shape[1]} columns"
    race(work, library, [partial(model.fit, X, y)], check, slow=True)
