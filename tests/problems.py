"""Seeded random networks and data, and the comparison that the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numbann import Network
from numbann.kernels.formulas import ACTIVATIONS, HEADS

ROOT = Path(__file__).parent.parent
DTYPES = ["float32", "float64"]

# Both sides of every tile's edge.
EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129]
WIDTHS = {"tiny": [1, 2, 3, 5], "normal": EDGES, "real": [*EDGES, 256, 300, 1100]}
ROWS = {"tiny": [1, 2, 7], "normal": [*EDGES, 255, 257, 700, 1500], "real": [*EDGES, 5000, 20001]}
REPEATS = {"tiny": 1, "normal": 12, "real": 4}


class Problem(NamedTuple):
    net: Network
    reference: Network  # the same network on the NumPy backend
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None


def targets(rng, net, rows):
    shape = (rows, net.sizes[-1])
    if net.output == "softmax":
        return rng.integers(net.sizes[-1], size=rows)
    if net.output == "sigmoid":
        return rng.integers(2, size=shape)
    return rng.poisson(1.5, shape) if net.output == "exp" else rng.normal(size=shape)


def problem(backend, sizes, rows, seed=0, weighted=False, **settings):
    rng = np.random.default_rng(seed)
    net, reference = (
        Network(sizes, backend=name, random_state=seed, **settings) for name in (backend, "numpy")
    )
    X = rng.normal(size=(rows, sizes[0])).astype(net.dtype)
    weight = None
    if weighted:
        weight = rng.uniform(0.1, 3, rows) * (rng.random(rows) > 0.2)
        weight[0] = 1
    return Problem(net, reference, X, targets(rng, net, rows), weight)


def random_problems(backend, scale, dtype, head, seed):
    """Problems of random depth, widths, activations, bias and weighting."""
    rng = np.random.default_rng([seed, list(HEADS).index(head), DTYPES.index(dtype)])
    for _ in range(REPEATS[scale]):
        sizes = rng.choice(WIDTHS[scale], rng.integers(2, 6)).tolist()
        sizes[-1] += head[0] == "softmax" and sizes[-1] == 1
        yield problem(
            backend,
            sizes,
            int(rng.choice(ROWS[scale])),
            seed=int(rng.integers(2**31)),
            weighted=rng.random() < 0.5,
            activation=rng.choice([*ACTIVATIONS, "relu", "identity"], len(sizes) - 2).tolist(),
            output=head[0],
            loss=head[1],
            bias=bool(rng.random() < 0.7),
            dtype=dtype,
        )


def assert_close(actual, expected, dtype, note=""):
    """Equal to the dtype's rounding, relative to the largest expected value. NaN never passes."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, note
    tolerance = 3e-5 if dtype == "float32" else 1e-11
    error = np.abs(actual - expected).max()
    assert error <= tolerance * max(np.abs(expected).max(), 0.01), f"off by {error}: {note}"


def python(*arguments, timeout=600, **environment):
    """Run Python in a new process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(textwrap.dedent, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout
