"""The compile cache, on a copy of the package."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from numbann import Network
from tests.problems import ROOT, python

DRAW = """
    import sys
    sys.path.insert(0, sys.argv[1])
    import numbann
    from numbann.kernels.cpu.compiler import _loaded
    assert numbann.__file__.startswith(sys.argv[1])
    print(numbann.Network([1, 2], dtype=sys.argv[2]).sample(1, random_state=0).sum())
    print(len(_loaded[0].stats.cache_hits))
"""


@pytest.fixture
def site(tmp_path):
    for source, target in [("nn", "numbann"), ("kernels", "numbann/kernels")]:
        shutil.copytree(
            ROOT / source, tmp_path / target, ignore=shutil.ignore_patterns("__pycache__")
        )
    return tmp_path


def draw(site, dtype="float32", **environment):
    """A number that a kernel made, and whether the kernel came from the cache."""
    value, hits = python("-c", DRAW, str(site), dtype, NUMBA_CACHE_DIR="", **environment).split()
    return value, hits == "1"


def expected(dtype="float32"):
    return str(Network([1, 2], dtype=dtype).sample(1, random_state=0).sum())


def test_an_edit_to_any_kernel_source_is_compiled(site):
    assert [draw(site), draw(site)] == [(expected(), False), (expected(), True)]
    source = site / "numbann/kernels/generator.py"
    source.write_text(source.read_text().replace("2.0**-31", "2.0**-32"))
    value, cached = draw(site)
    assert value != expected() and not cached


def test_nowhere_to_write(site):
    blocker = site / "numbann/kernels/cpu/__pycache__"
    blocker.touch()  # a file in the folder's place stops even a superuser
    assert draw(site, HOME=blocker, XDG_CACHE_HOME=blocker) == (expected(), False)


def test_processes_compile_into_one_empty_cache(site):
    dtypes = ["float32", "float64"] * 2
    with ThreadPoolExecutor(4) as pool:
        found = [value for value, _ in pool.map(lambda dtype: draw(site, dtype), dtypes)]
    assert found == [expected(dtype) for dtype in dtypes]
    assert [draw(site, dtype) for dtype in dtypes[:2]] == [
        (expected(each), True) for each in dtypes[:2]
    ]
