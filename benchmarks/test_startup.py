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
print({})
"""
CALLS = {"search": "net.search(X, y).loss", "fit": "net.fit(X, y).loss[-1]"}


@pytest.mark.parametrize("cache", ["empty", "filled"])
@pytest.mark.parametrize("call", CALLS)
def test_first_result(benchmark, tmp_path, call, cache):
    def run():
        folder = tempfile.mkdtemp(dir=tmp_path) if cache == "empty" else str(tmp_path)
        command = [sys.executable, "-c", SCRIPT.format(CALLS[call])]
        return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": folder}))

    benchmark.group = f"first {call} in a new process, {cache} cache"
    benchmark.extra_info["library"] = "numbann"
    filled = cache == "filled"
    assert benchmark.pedantic(run, rounds=5 if filled else 2, warmup_rounds=int(filled)) < 0.69
