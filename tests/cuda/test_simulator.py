"""Runs tests in Numba's CUDA simulator, which has to be chosen before Numba is imported."""

import pytest

from tests.problems import python

PYTEST = "-m", "pytest", "-q", "-p", "no:cacheprovider", "--backend", "cuda", "--scale", "tiny"
NOT_FOR_CUDA = [
    "--ignore=tests/agreement/test_loss_functions.py",
    "--ignore=tests/agreement/test_gauss_newton.py",
]


def simulate(*arguments):
    printed = python(*PYTEST, *NOT_FOR_CUDA, *arguments, NUMBA_ENABLE_CUDASIM=1)
    summary = printed.splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary


@pytest.mark.parametrize(
    "tests", ["tests/agreement", "tests/cuda/paths.py", "tests/cuda/hazards.py"]
)
def test_in_the_strict_simulator(tests):
    simulate("-p", "tests.cuda.strict", tests)


def test_in_the_simulator_as_numba_ships_it():
    simulate("tests/agreement", "-k", "tie_goes or overflows")
