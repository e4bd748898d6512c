"""The CUDA backend beside PyTorch and JAX on the same card, and beside the CPU backend.

Every job starts and ends with host arrays. In the simulator the sizes shrink and the peers run on
the CPU, which checks the suite and measures nothing.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.random import RandomState

from benchmarks.cases import Case, titanic_case
from benchmarks.peers import ours
from numbann.kernels.cuda import toolkit

BACKENDS = {"CUDA": "cuda", "CPU": "cpu"}
PEERS = {"PyTorch": ("torch", "pytorch"), "JAX": ("optax", "xla")}
DEEP = (32, 64, 64, 1)

CASES = [
    # Work that fills a GPU
    *(titanic_case("search", hidden, members=100_000) for hidden in [(), (100,), (100, 100)]),
    Case("fit_many", DEEP, 10_000, output="sigmoid", members=1024, batch=128, epochs=10),
    Case("fit", DEEP, 1_000_000, output="sigmoid", batch=16_384, epochs=10),
    titanic_case("fit_many", (32,), 1, output="sigmoid", members=256, batch=200, epochs=100),
    titanic_case("evolve", (100, 100), members=1000, epochs=50),
    # Work that does not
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
    return getattr(peer, case.call)(case) if hasattr(peer, case.call) else []


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    case = replace(request.param)  # a copy, so that its data is freed after use
    if case.call == "fit_many":  # the peers start where the estimators do
        scale = case.network()._model.initial_scale()
        starts = [RandomState(k).uniform(-scale, scale) for k in range(case.members)]
        case.candidates = np.array(starts, case.dtype)
    return case


@pytest.fixture(scope="module")
def check(case):
    return partial(case.check, expected=ways("CPU", case)[0]())


@pytest.mark.parametrize("library", [*BACKENDS, *PEERS])
def test_gpu(race, case, check, library):
    race(case, library, ways(library, case), check)
