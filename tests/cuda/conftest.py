from importlib.util import find_spec

import pytest


def pytest_runtest_setup(item):
    if find_spec("numba_cuda") is None:
        pytest.skip("numba-cuda is not installed")
