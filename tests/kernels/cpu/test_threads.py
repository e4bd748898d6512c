"""Equal bits, no abort and no hang, whoever calls the kernels."""

import os
import sys
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec

import numba
import pytest

from numbann import Network
from numbann.kernels.cpu.compiling.decorators import Kernel
from numbann.kernels.cpu.host import threads
from tests import workload
from tests.problems import python

expected = cache(workload.digest)
layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])


def digests(script, layer, threads=2):
    start = "import numba\nfrom tests.workload import digest\n"
    start += "from numbann.kernels.cpu.host.threads import congestion\n"
    start += "congestion.holds_back = lambda work: False\n"  # as `never_congested` does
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


OPENMP_PARENTS = {
    "numba": "import numba, numpy\nnumba.njit(parallel=True)(lambda a: a.sum())(numpy.ones(99))",
    # What a PyTorch product does: another library starts the threads of the same OpenMP.
    "another library": (
        "import ctypes\n"
        "gomp, body = ctypes.CDLL('libgomp.so.1'), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(id)\n"
        "gomp.GOMP_parallel(body, None, 2, 0)"
    ),
    "torch": "import torch\ntorch.set_num_threads(2)\na = torch.ones(800, 800)\n(a @ a).exp()",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and GNU OpenMP")
@pytest.mark.parametrize("parent", OPENMP_PARENTS)
@pytest.mark.parametrize("imported", ["", "import tests.workload"], ids=["in the child", "before"])
def test_a_fork_after_other_code_has_started_threads(parent, imported):
    if parent == "torch" and find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    script = f"""
import os, signal
{imported}
{OPENMP_PARENTS[parent]}
if os.fork() == 0:
    signal.alarm(200)
    from tests.workload import digest
    print(digest(), flush=True)
    os._exit(0)  # as multiprocessing does: PyTorch's exit handler would wait for its lost threads
else:
    os.wait()
"""
    assert python("-c", script, NUMBA_THREADING_LAYER="omp").split() == [expected()]


@pytest.fixture
def workers(monkeypatch):
    """How many each parallel launch asks for, on a machine that is never congested."""
    counts = []

    def parallel(kernel, dtype):
        return lambda job, *rest: counts.append(job.workers) or kernel.serial(dtype)(job, *rest)

    monkeypatch.setattr(Kernel, "parallel", parallel)
    monkeypatch.setattr(threads.Congestion, "holds_back", lambda *_: False)
    monkeypatch.setattr(threads, "one_launch_at_a_time", nullcontext)
    return counts


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.parametrize("count", [1, 2])
def test_set_num_threads_is_obeyed(workers, count):
    numba.set_num_threads(count)
    try:
        workload.digest()
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    assert set(workers) == {count} - {1}


def test_few_candidates_on_many_rows_use_every_thread(monkeypatch, workers):
    monkeypatch.setattr(numba, "get_num_threads", lambda: 5)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 5)
    Network([24, 47, 47, 3]).score(workload.X[:2500], workload.y[:2500])
    assert workers == [5]


def test_short_jobs_pause_their_threads_while_launches_are_delayed(monkeypatch):
    now, congestion, short, long = [100.0], threads.Congestion(), 1e6, 1e11
    monkeypatch.setattr(threads, "perf_counter", lambda: now[0])

    def pause_after(seconds):
        now[0] += seconds
        congestion.note_launch(short, seconds, idle_workers=1)
        start = now[0]
        assert not congestion.holds_back(long)
        while congestion.holds_back(short):
            now[0] += 0.001
        return now[0] - start

    assert pause_after(1e-4) == 0  # a thread that was only asleep
    pauses = [pause_after(0.004) for _ in range(8)]
    assert pauses[0] > 10 * 0.004 and pauses[1] > 1.9 * pauses[0]
    assert pauses[-1] == pytest.approx(threads.LONGEST_PAUSE, abs=0.002)
    now[0] += 60
    assert pause_after(0.004) == pytest.approx(pauses[0], abs=0.002)


def test_only_a_long_wait_gives_way_to_other_threads():
    script = """
        import ctypes, os
        import numba, numpy
        from llvmlite import binding
        from numbann.kernels.cpu.vector import atomics

        report = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: print("gave way") or 0)
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        binding.add_symbol(name, ctypes.cast(report, ctypes.c_void_p).value)
        wait = atomics.wait.stand_in(numpy.dtype("float32"))
        turn = numba.njit(lambda spins: wait(spins))
        for spins in 0, 1000:
            print(spins)
            turn(spins)
    """
    assert python("-c", script).splitlines() == ["0", "1000", "gave way"]


def test_the_caller_keeps_its_subnormals():
    workload.digest()
    assert float("1e-310") * 2 > 0
