"""The compile cache, on a copy of the package."""

import itertools
import os
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from numbann import Network
from tests.problems import ROOT, python

DRAW = """
    import sys, warnings
    sys.path.insert(0, sys.argv[1])
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: print(message)
    import numbann
    from numbann.kernels.cpu.compiling.decorators import dispatchers
    assert numbann.__file__.startswith(sys.argv[1])
    print(numbann.Network([1, 2], dtype=sys.argv[2]).sample(1, random_state=0).sum())
    print(int(all(each.stats.cache_hits for each in dispatchers)))
"""
WARNING = "numbann cannot write its compiled kernels"


@pytest.fixture
def site(tmp_path):
    for source, target in [("nn", "numbann"), ("kernels", "numbann/kernels")]:
        shutil.copytree(
            ROOT / source, tmp_path / target, ignore=shutil.ignore_patterns("__pycache__")
        )
    return tmp_path


def draw(site, dtype="float32", script=DRAW, warns=False, **environment):
    """A number that a kernel made, and whether the kernel came from the cache."""
    printed = python("-B", "-c", script, str(site), dtype, NUMBA_CACHE_DIR="", **environment)
    *warnings, value, hits = printed.splitlines()
    assert [warning[: len(WARNING)] for warning in warnings] == [WARNING] * warns
    return value, hits == "1"


def expected(dtype="float32"):
    return str(Network([1, 2], dtype=dtype).sample(1, random_state=0).sum())


def test_an_edit_to_any_kernel_source_is_compiled(site):
    assert [draw(site), draw(site)] == [(expected(), False), (expected(), True)]
    source = site / "numbann/kernels/generator.py"
    source.write_text(source.read_text().replace("2.0**-31", "2.0**-32"))
    value, cached = draw(site)
    assert value != expected() and not cached


@pytest.mark.skipif(os.name != "posix", reason="no variable moves the user's cache on Windows")
def test_nowhere_to_write(site):
    for folder in [site / "numbann/kernels/cpu", *site.glob("numbann/kernels/cpu/*/")]:
        blocker = folder / "__pycache__"
        blocker.touch()  # a file in the folder's place stops even a superuser
    assert draw(site, warns=True, HOME=blocker, XDG_CACHE_HOME=blocker) == (expected(), False)


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
}


def test_damaged_files_cost_one_compile(site):
    draw(site)
    for suffix, damage in itertools.product(("nbi", "nbc"), DAMAGE.values()):
        paths = [*site.rglob(f"*.{suffix}")]
        assert paths
        for path in paths:
            path.write_bytes(damage(path.read_bytes()))
        assert draw(site) == (expected(), False)
    assert draw(site) == (expected(), True)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk(site):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    script = limit + textwrap.dedent(DRAW)
    assert draw(site, script=script, warns=True) == (expected(), False)
    assert not [*site.rglob("*.nbc")]


def test_file_names_are_short_even_while_they_are_written(tmp_path):
    """Windows allows a path 260 characters, and the folder alone can take 190."""
    script = """
        import os, sys
        from numbann import Network

        def note_name(event, arguments):
            if event == "open" and ".nb" in str(arguments[0]):
                print(os.path.basename(arguments[0]))

        sys.addaudithook(note_name)
        Network([1, 2]).forward([0.0])
    """
    names = python("-c", script, NUMBA_CACHE_DIR=tmp_path).split()
    assert any(".nbc.tmp" in name for name in names)
    assert max(map(len, names)) < 60


def test_processes_compile_into_one_empty_cache(site):
    dtypes = ["float32", "float64"] * 2
    with ThreadPoolExecutor(4) as pool:
        found = [value for value, _ in pool.map(lambda dtype: draw(site, dtype), dtypes)]
    assert found == [expected(dtype) for dtype in dtypes]
    assert [draw(site, dtype) for dtype in dtypes[:2]] == [
        (expected(each), True) for each in dtypes[:2]
    ]
