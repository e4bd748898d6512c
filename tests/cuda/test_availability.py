"""Each thing that can be missing gives one error, which says what to do."""

import pytest

from tests.problems import python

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
    raise driver.CudaAPIError(100, "Call to cuInit results in CUDA_ERROR_NO_DEVICE")

vars(driver.driver).update(is_initialized=False, initialization_error=None, cuInit=fail)
"""
CASES = {
    "no package": ("import sys; sys.modules['numba_cuda'] = None", "pip install 'numba-cuda[cu13]"),
    "NumPy": ("import numpy; numpy.__version__ = '2.5.0'", "pip install 'numpy<2.5'"),
    "no driver": ("import os; os.environ['NUMBA_DISABLE_CUDA'] = '1'", "Install the NVIDIA driver"),
    "no device": (FAILING_DRIVER, "found no GPU"),
}


@pytest.mark.parametrize(("setting", "advice"), CASES.values(), ids=CASES)
def test_the_error_says_what_to_do(setting, advice):
    (message,) = python("-c", setting + OPEN, NUMBA_ENABLE_CUDASIM=0).splitlines()
    assert advice in message
    assert message.endswith("or use backend='cpu'.")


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
