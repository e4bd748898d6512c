import os
import time
from timeit import Timer

import numpy as np
import pytest
from threadpoolctl import threadpool_info

PAUSE = 0.2  # seconds for the last library's idle threads to stop spinning
BUDGET = 0.4  # seconds of timing for each library
SHORTEST_ROUND = 0.002

collect_ignore = ["gpu"]


def pytest_addoption(parser):
    parser.addoption("--sweep-seed", type=int, default=0)
    parser.addoption("--sweep-size", type=int, default=2, help="shapes for each call")


def once(job):
    return Timer(job).timeit(1)


@pytest.fixture
def race(benchmark):
    """Check and time the fastest of a library's ways to do some work."""

    def run(work, library, ways, check, **extra):
        if not ways:
            pytest.skip(f"{library} cannot do this")
        time.sleep(PAUSE)
        timed = []
        for way in ways:
            check(way())
            first = once(way)
            timed.append((min(first, once(way), once(way)) if first < 0.05 else first, way))
        seconds, way = min(timed, key=lambda pair: pair[0])
        benchmark.group = str(work)
        benchmark.extra_info.update(library=library, **extra)
        iterations = int(SHORTEST_ROUND / seconds) + 1
        rounds = max(3 if seconds < 2 else 1, int(BUDGET / (seconds * iterations)))
        benchmark.pedantic(way, rounds=rounds, iterations=iterations)

    return run


def blas_rate(dtype):
    square = np.random.default_rng(0).standard_normal((2048, 2048), dtype)
    return 2 * 2048**3 / min(once(lambda: square @ square) for _ in range(12))


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info["cores"] = os.cpu_count()
    machine_info["blas"] = [
        each["architecture"] for each in threadpool_info() if "architecture" in each
    ]
    machine_info["blas_rate"] = {dtype: blas_rate(dtype) for dtype in ("float32", "float64")}


def pytest_configure(config):
    for message in (
        ".*(max_iter|Maximum iterations|converge|constant prediction|batch_size)",
        ".*not writable",
    ):
        config.addinivalue_line("filterwarnings", f"ignore:{message}")
