"""Each thing that can be missing gives one error, which says what to do."""

import re
from configparser import ConfigParser

import pytest

from numbann.kernels.cuda import toolkit
from tests.problems import ROOT, python

OPEN = """
from numbann import Network
from numbann.kernels.interface import BackendUnavailableError

try:
    Network([2, 2], backend="cuda")
except BackendUnavailableError as error:
    print(error)
"""
FAILING_DRIVER = """
from numba.cuda.cudadrv import driver

def fail(flags):
    raise driver.{}

vars(driver.driver).update(is_initialized={}, initialization_error=None, cuInit=fail)
"""
NO_DEVICE = 'CudaAPIError(100, "Call to cuInit results in CUDA_ERROR_NO_DEVICE")'
NOT_INITIALIZED = 'CudaAPIError(3, "Call to cuInit results in CUDA_ERROR_NOT_INITIALIZED")'
FORKED = 'CudaDriverError("CUDA initialized before forking")'
UPGRADE = "pip install 'numba-cuda[cu13]>=0.30.4,<0.31' 'cuda-core[cu13]'"
CASES = {
    "no package": ("import sys; sys.modules['numba_cuda'] = None", UPGRADE),
    "old package": ("import numba_cuda; numba_cuda.__version__ = '0.22.2'", "not 0.22.2. Run pip"),
    "old bindings": ("import cuda.bindings; cuda.bindings.__version__ = '13.0.3'", UPGRADE),
    "no driver": ("import os; os.environ['NUMBA_DISABLE_CUDA'] = '1'", "Install the NVIDIA driver"),
    "no device": (FAILING_DRIVER.format(NO_DEVICE, False), "found no GPU"),
    "forked from other code": (FAILING_DRIVER.format(NOT_INITIALIZED, False), "by spawn"),
    "forked from Numba": (FAILING_DRIVER.format(FORKED, True), "by spawn"),
}


@pytest.mark.parametrize(("setting", "advice"), CASES.values(), ids=CASES)
def test_the_error_says_what_to_do(setting, advice):
    (message,) = python("-c", setting + OPEN, NUMBA_ENABLE_CUDASIM=0).splitlines()
    assert advice in message
    assert message.endswith("or use backend='cpu'.")


def test_the_advice_keeps_to_the_installed_cuda_and_to_the_extras(tmp_path, monkeypatch):
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for extra, version in ("cu12", "12.9.4"), ("cu13", "13.0.3"):
        folder = tmp_path / extra / f"cuda_bindings-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: cuda-bindings\nVersion: {version}\n")
        monkeypatch.syspath_prepend(folder.parent)
        advised = re.findall(r"'(.+?)'", toolkit.install_advice())
        assert sorted(advised) == setup["options.extras_require"][extra].split()


def test_nothing_of_cuda_is_imported_until_it_is_asked_for():
    script = """
        import sys
        before = set(sys.modules)
        import numbann
        numbann.Network([2, 2]).forward([1, 2])
        print(*set(sys.modules) - before)
    """
    imported = python("-c", script).split()
    assert "numbann" in imported
    assert [name for name in imported if "cuda" in name] == []
