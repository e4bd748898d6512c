"""Short calls while other processes use the cores, against the same calls on one thread.

A mean is what counts here: the best of many rounds would hide the calls that wait for a core.
"""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

SECONDS = 0.5
CALLER = f"""
import time
import numpy as np
from numbann import Network
net, X = Network([20, 64, 2]), np.ones((2000, 20), np.float32)
net.forward(X)
print(flush=True)
input()
calls, start = 0, time.perf_counter()
while time.perf_counter() < start + {SECONDS}:
    net.forward(X)
    calls += 1
print((time.perf_counter() - start) / calls)
"""
# Busy processes, and processes that call numbann.
LOADS = {
    "an idle machine": (0, 1),
    "a busy process on each core": (os.cpu_count(), 1),
    "a numbann process for each core": (0, os.cpu_count()),
}


def mean_call(busy, callers, environment):
    def start(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        processes = [start(CALLER) for _ in range(callers)]
        for process in processes:
            process.stdout.readline()
        for _ in range(busy):
            start("print(flush=True)\nwhile True: pass").stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        return max(float(process.stdout.readline()) for process in processes)


@pytest.mark.parametrize("load", LOADS)
def test_forward(benchmark, load):
    def run(**changes):
        return mean_call(*LOADS[load], os.environ | changes)

    alone = sorted(run(NUMBA_NUM_THREADS="1") for _ in range(3))[1]
    means = []
    benchmark.group = f"forward 20-64-2, 2,000 rows, on {load}"
    benchmark.pedantic(lambda: means.append(run()), rounds=3)
    benchmark.extra_info.update(library="numbann", seconds=sorted(means)[1])
    benchmark.extra_info["note"] = f": mean call, {sorted(means)[1] / alone:.2f}× one thread's time"
