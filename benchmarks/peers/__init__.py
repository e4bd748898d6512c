"""Each library's ways to do a case.

A module has a function for each call that its library can do. The function prepares whatever a user
could prepare ahead, and returns one callable for each way worth trying, such as each chunk size.
"""

from dataclasses import replace
from functools import lru_cache, partial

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


@lru_cache(maxsize=1)
def prepared(case):
    """A copy of the case, whose data is freed when the next case comes, and its check."""
    case = replace(case)
    return case, partial(case.check, expected=ways("numbann", case)[0]())


def contest(race, library, case):
    """Time one library on a case."""
    case, check = prepared(case)
    extra = {"flops": case.flops, "dtype": case.dtype, "algebra": case.algebra} | case.extra
    race(case, library, ways(library, case), check, slow=case.slow, **extra)
