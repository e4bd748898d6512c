"""The notice of a compile: once, only for a real compile, and only to someone who is watching."""

import io
import sys

import pytest

from numbann.kernels import notice
from tests.problems import python

# Two dtypes, so two kernels.
DRAW = """
    import io, sys
    from numbann import Network

    sys.stderr = stream = io.StringIO()
    stream.isatty = lambda: sys.argv[1] == "terminal"
    for dtype in sys.argv[2:]:
        Network([1, 2], dtype=dtype).sample(1)
    print(stream.getvalue(), end="")
"""
# Compiling to PTX sends the events of any CUDA compile, and needs no GPU.
CUDA = """
    import io, sys
    from unittest import mock
    import numpy as np
    from numbann.kernels.cuda import compiler, evaluate, toolkit

    def to_ptx(_, types):
        if sys.argv[1] == "compiles":
            toolkit.library().compile_ptx(lambda: None, (), cc=(8, 0))
        return mock.Mock()

    sys.stderr = stream = io.StringIO()
    stream.isatty = lambda: True
    compiler.compile_cached, toolkit.allow_shared_memory = to_ptx, mock.Mock()
    for kernel in evaluate.evaluate_shared, evaluate.evaluate_wide:
        compiler.compiled(kernel, np.dtype("float32"), 256)
    print(stream.getvalue(), end="")
"""
LINE = notice.MESSAGE + "\n"


def test_only_a_compile_on_a_terminal_is_announced(tmp_path):
    def draw(*arguments, cache="first"):
        return python("-c", DRAW, *arguments, NUMBA_CACHE_DIR=tmp_path / cache)

    assert draw("file", "float32") == ""
    assert draw("terminal", "float32") == ""  # from the cache
    assert draw("terminal", "float32", "float64") == LINE  # after a load from the cache
    assert draw("terminal", "float32", "float64", cache="second") == LINE


@pytest.mark.skipif(sys.platform != "linux", reason="the test extra has numba-cuda on Linux only")
def test_a_cuda_compile_is_announced():
    assert python("-c", CUDA, "compiles", NUMBA_ENABLE_CUDASIM=0) == LINE
    assert python("-c", CUDA, "is cached", NUMBA_ENABLE_CUDASIM=0) == ""


def test_who_is_watching():
    notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})
    closed = io.StringIO()
    closed.close()
    assert notice.is_watched(notebook())
    assert not any(map(notice.is_watched, [io.StringIO(), closed, None]))


def test_a_worker_process_says_nothing(monkeypatch):
    monkeypatch.setattr(notice, "given", False)
    monkeypatch.setattr(notice, "is_watched", lambda _: True)
    assert notice.is_due()
    monkeypatch.setattr(notice.multiprocessing, "parent_process", object)
    assert not notice.is_due()
