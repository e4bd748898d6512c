"""Equal bits, no abort and no hang, whoever calls the kernels."""

import os
from functools import cache

import numba
import pytest

from numbann.kernels.cpu import launcher
from tests import workload
from tests.problems import python

expected = cache(workload.digest)
layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])


def digests(script, layer, threads=2):
    start = "import numba\nfrom tests.workload import digest\n"
    end = "\nprint(numba.threading_layer())"
    environment = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": threads}
    *found, used = python("-c", start + script + end, timeout=300, **environment).split()
    assert used == layer
    return found


@layers
def test_equal_bits_at_1_2_and_5_threads(layer):
    script = "for count in 1, 2, 5:\n numba.set_num_threads(count)\n print(digest())"
    assert digests(script, layer, threads=5) == [expected()] * 3


@layers
def test_python_threads(layer):
    script = "from concurrent.futures import ThreadPoolExecutor\n"
    script += "print(*ThreadPoolExecutor(4).map(digest, range(8)))"
    assert digests(script, layer) == [expected()] * 8


@layers
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_pools_after_the_parent_has_run_a_kernel(layer):
    script = (
        "import joblib, multiprocessing\n"
        "print(digest())\n"
        "for method in 'fork', 'spawn':\n"
        " with multiprocessing.get_context(method).Pool(2) as pool:\n"
        "  print(*pool.map(digest, range(2)))\n"
        "for backend in 'loky', 'threading':\n"
        " print(*joblib.Parallel(2, backend=backend)(joblib.delayed(digest)() for _ in range(2)))"
    )
    assert digests(script, layer) == [expected()] * 9


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.parametrize("count", [1, 2])
def test_set_num_threads_is_obeyed(monkeypatch, count):
    spread, used = launcher._compiled_spread(), set()
    monkeypatch.setattr(
        launcher, "_compiled_spread", lambda: lambda *given: used.add(given[-1]) or spread(*given)
    )
    numba.set_num_threads(count)
    try:
        workload.digest()
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    assert used == {count} - {1}


def test_few_candidates_on_many_rows_use_every_thread(monkeypatch):
    counts = []
    monkeypatch.setattr(numba, "get_num_threads", lambda: 5)
    monkeypatch.setattr(launcher, "launch", lambda jobs, threads: counts.append(threads) or 0)
    workload.SHARED.score(workload.X, workload.y)
    assert counts == [5]


def test_the_caller_keeps_its_subnormals():
    workload.digest()
    assert float("1e-310") * 2 > 0
