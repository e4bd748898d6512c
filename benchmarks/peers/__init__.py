"""Each library's ways to do a case.

A module has a function for each call that its library can do. The function prepares whatever a user
could prepare ahead, and returns one callable for each way worth trying, such as each chunk size.
"""

from functools import partial

import pytest

from benchmarks.peers import ours

MODULES = {
    "scikit-learn": ("sklearn", "scikit"),
    "PyTorch": ("torch", "pytorch"),
    "JAX": ("optax", "xla"),
    "ONNX Runtime": ("onnxruntime", "onnx_runtime"),
}
BACKENDS = {"numbann": "cpu", "NumPy": "numpy"}
LIBRARIES = [*BACKENDS, *MODULES]


def ways(library, case):
    if library in BACKENDS:
        return [getattr(ours, case.call)(case, BACKENDS[library])]
    needed, module = MODULES[library]
    pytest.importorskip(needed)
    function = getattr(pytest.importorskip(f"benchmarks.peers.{module}"), case.call, None)
    return function(case) if function else []


def contest(race, library, case):
    """Time one library on a case."""
    found = ways(library, case)
    check = found and partial(case.check, expected=ways("numbann", case)[0]())
    extra = {"flops": case.flops, "dtype": case.dtype, "folds": case.folds} | case.extra
    race(case, library, found, check, **extra)
