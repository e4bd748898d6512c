import warnings

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _short_fits_need_not_converge():
    warnings.filterwarnings("ignore", ".*(max_iter|converged|constant prediction)")


@pytest.fixture
def X():
    return np.random.RandomState(0).randn(60, 2)


@pytest.fixture
def y(X):
    return X[:, 0] - X[:, 1]
