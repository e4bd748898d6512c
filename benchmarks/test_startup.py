"""From starting Python to the first result, with and without compiled kernels on disk."""

import os
import subprocess
import sys
import tempfile

import pytest

SCRIPT = """
from numbann import Network
from numbann.data import load_titanic
X, _, y, _ = load_titanic()
net = Network([4, 100, 2], random_state=0)
"""
# Each checks its answer: guessing has a loss of 0.69, and is right for 61% at best.
CALLS = {
    "fit": "assert net.fit(X, y).loss[-1] < 0.5",
    "forward": "assert (net.forward(X).argmax(axis=1) == y).mean() > 0.75",
    "search": "assert net.search(X, y).loss < 0.65",
}


@pytest.mark.parametrize("calls", ["search", "fit", "fit + forward + search"])
@pytest.mark.parametrize("cache", ["empty", "filled"])
def test_first_result(benchmark, tmp_path, calls, cache):
    """A filled cache is the usual one, which the warm-up fills if it must."""

    def run():
        script = SCRIPT + "\n".join(CALLS[call] for call in calls.split(" + "))
        moved = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=tmp_path)} if cache == "empty" else {}
        subprocess.run([sys.executable, "-c", script], env=os.environ | moved, check=True)

    benchmark.group = f"first {calls} in a new process, {cache} cache"
    benchmark.extra_info["library"] = "numbann"
    benchmark.pedantic(run, rounds=3, warmup_rounds=int(cache == "filled"))
