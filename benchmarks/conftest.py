import os
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from timeit import Timer

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from numbann.kernels.cpu.vector.target import REGISTER_BYTES

ROUNDS = 5  # for every library on a row
SLOW_ROUNDS = 3  # the same, on a row where a peer takes seconds
SHORTEST_ROUND = 0.03  # seconds: a quicker call is repeated within a round
LONG_CALL = 1.0  # seconds, beside which a cold start is nothing, unless the library compiles
INTERPRETED = "NumPy", "scikit-learn", "PyTorch", "Python loop"
BLAS_OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"

collect_ignore = ["gpu"]


def seeds(text):
    return [int(part) for part in text.split(",")]


def pytest_addoption(parser):
    parser.addoption("--sweep-seed", type=seeds, default=[0], help="one, or several as 1,2,3")
    parser.addoption("--sweep-size", type=int, default=2, help="shapes for each call and seed")
    parser.addoption("--sweep-compile", action="store_true", help="try torch.compile in the sweep")


def pytest_collection_modifyitems(items):
    """OpenBLAS reads these as it loads, and pytest's plugins may have loaded it already."""
    gpu = Path(__file__).parent / "gpu"  # where no peer uses it
    if set(BLAS_OVERRIDES) & set(os.environ) and any(item.path.parent != gpu for item in items):
        raise pytest.UsageError(
            f"{' or '.join(BLAS_OVERRIDES)} is set, which can keep the peers from BLAS's best "
            f"kernels. Put `env -u {' -u '.join(BLAS_OVERRIDES)}` before the command."
        )


def once(job):
    return Timer(job).timeit(1)


def wait_for_idle_threads():
    """The last library's threads spin for up to 0.2 s after its work."""
    for _ in range(20):
        before = time.process_time()
        time.sleep(0.015)
        if time.process_time() - before < 0.002:
            return


def first_call(way, check):
    """Check the answer, and return how long the call took."""
    start = time.perf_counter()
    answer = way()
    seconds = time.perf_counter() - start
    check(answer)
    return seconds


def warm_time(way):
    seconds = [once(way)]
    while sum(seconds) < SHORTEST_ROUND:
        seconds.append(once(way))
    return median(seconds)


@pytest.fixture
def race(benchmark):
    """Check and time the fastest of a library's ways to do some work.

    Every library on one row must be given the same `slow`, and so the same number of rounds.
    """

    def run(work, library, ways, check, slow=False, **extra):
        if not ways:
            pytest.skip(f"{library} cannot do this")
        rounds = SLOW_ROUNDS if slow else ROUNDS
        firsts = [first_call(way, check) for way in ways]
        wait_for_idle_threads()
        is_a_round = len(ways) == 1 and library in INTERPRETED and firsts[0] > LONG_CALL
        earlier = firsts if is_a_round else []
        timed = earlier or [warm_time(way) for way in ways]
        fastest, iterations = int(np.argmin(timed)), int(SHORTEST_ROUND / min(timed)) + 1
        benchmark.group = str(work)
        benchmark.extra_info.update(library=library, way=fastest, **extra)
        benchmark.pedantic(ways[fastest], rounds=rounds - len(earlier), iterations=iterations)
        if earlier and benchmark.enabled:
            benchmark.extra_info["seconds"] = median([*earlier, *benchmark.stats.stats.data])

    return run


def blas_rate(dtype):
    square = np.random.default_rng(0).standard_normal((2048, 2048), dtype)
    return 2 * 2048**3 / min(once(lambda: square @ square) for _ in range(8))


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info["cores"] = os.cpu_count()
    machine_info["vector_bits"] = 8 * REGISTER_BYTES
    machine_info["blas"] = [
        each["architecture"] for each in threadpool_info() if "architecture" in each
    ]
    machine_info["blas_rate"] = {dtype: blas_rate(dtype) for dtype in ("float32", "float64")}


def run_jax_inline():
    """Handing a call to JAX's own thread outlasts a short job. JAX reads this only once."""
    if find_spec("jax"):
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)


def pytest_configure(config):
    run_jax_inline()
    for message in (
        ".*(max_iter|Maximum iterations|converge|constant prediction|batch_size)",
        ".*not writable",
        ".*torch.jit.script",
    ):
        config.addinivalue_line("filterwarnings", f"ignore:{message}")
