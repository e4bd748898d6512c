"""What the simulator cannot show: that the kernels compile, and into what."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from numbann.kernels import primitives
from numbann.kernels.cuda import block, compiler, dispatch
from tests.cuda.ptx import ARCHITECTURES, KERNELS, shared_functions_by_name
from tests.problems import DTYPES, python

# Adding up losses takes no more than these.
SUMMING = {"cvt", "add", "mov", "selp", "ld", "st"}


def compile_all(what, folder):
    python("-m", "tests.cuda.ptx", what, str(folder), NUMBA_ENABLE_CUDASIM=0)
    return {path.stem: path for path in folder.iterdir()}


def float64_operations(code):
    return set(re.findall(r"^\s+(?:@\S+\s+)?(\w+)[\w.]*\.f64\b", code, re.MULTILINE))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return compile_all("kernels", tmp_path_factory.mktemp("ptx"))


@pytest.fixture(scope="module")
def ptxas():
    """The one from the same release as the compiler, if it was installed with it."""
    packaged = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "bin")
    found = shutil.which("ptxas", path=packaged) or shutil.which("ptxas")
    return found or pytest.skip("there is no ptxas")


def test_the_formulas_and_the_generator_compile_unchanged(tmp_path):
    files = compile_all("shared_functions", tmp_path)
    assert {"philox", "permute", "silu_slope", "adam"} <= set(shared_functions_by_name())
    for name in shared_functions_by_name():
        assert ".func" in files[f"{name}-float64"].read_text()
        assert not float64_operations(files[f"{name}-float32"].read_text()), name
    assert "fma" in float64_operations(files["sigmoid-float64"].read_text())


def test_no_kernel_is_left_out():
    marked = {
        value
        for module in compiler.MODULES
        for value in vars(module).values()
        if callable(value) and (value.__doc__ or "").startswith("Kernel")
    }
    assert marked == set(KERNELS)


@pytest.mark.parametrize("sm", ARCHITECTURES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_compiles_and_keeps_its_tiles_in_registers(files, kernel, dtype, sm):
    code = files[f"{kernel.__name__}-{dtype}-{sm}"].read_text()
    assert f".target sm_{sm}" in code
    assert code.count(".entry") == 1
    assert ".local" not in code
    assert not re.search(r"\b(atom|red)\.\S*f(32|64)", code)


@pytest.mark.parametrize("sm", ARCHITECTURES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_assembles_without_spills(files, ptxas, tmp_path, kernel, dtype, sm):
    path = files[f"{kernel.__name__}-{dtype}-{sm}"]
    registers = compiler.most_registers(kernel, np.dtype(dtype))
    command = [ptxas, "-v", f"-arch=sm_{sm}", f"-maxrregcount={registers}", path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if "Unsupported .version" in done.stderr:
        pytest.skip("this ptxas is older than the compiler")
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", done.stderr)) == {"0"}, done.stderr
    assert sum(map(int, re.findall(r"(\d+) bytes smem", done.stderr))) <= block.STATIC_BYTES


@pytest.mark.parametrize("kernel", [k for k in KERNELS if not k.__name__.startswith("train")])
def test_float32_evaluation_and_gradients_use_float64_only_to_add_up(files, kernel):
    sums_losses = kernel.__name__.startswith(("evaluate", "gradient", "add"))
    for sm in ARCHITECTURES:
        code = files[f"{kernel.__name__}-float32-{sm}"].read_text()
        assert float64_operations(code) <= (SUMMING if sums_losses else set())
        assert ".f32.f64" not in code  # nothing goes through float64 and comes back


def test_float32_training_uses_float64_only_to_add_up_and_keep_the_books(tmp_path):
    """Line information says which source file each instruction came from."""
    ours = {
        Path(module.__file__).name for module in (*compiler.MODULES, dispatch, primitives, compiler)
    }
    for path in compile_all("training_with_sources", tmp_path).values():
        code = path.read_text()
        names = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]+)"', code))
        body = re.search(r"\.entry.*?^}", code, re.DOTALL | re.MULTILINE)[0]
        found = {}
        for piece in re.split(r"\.loc\s+", body)[1:]:
            own, caller = re.match(r"(\d+)(?:.*inlined_at (\d+))?", piece).groups()
            # What Numba supplies, such as `**`, counts where it is used.
            source = names[own if Path(names[own]).name in ours else caller]
            found.setdefault(Path(source).name, set()).update(float64_operations(piece))
        assert {"formulas.py", "generator.py", "tiles.py"} <= set(found)
        assert "sqrt" in found.pop("steps.py")  # Adam's bias correction
        assert "cvt" in found.pop("bookkeeping.py")
        assert {"add"} <= found.pop("sums.py") <= SUMMING
        assert set().union(*found.values()) <= {"mov", "selp"}, found  # a sum being handed on
