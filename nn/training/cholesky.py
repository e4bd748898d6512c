"""LAPACK's Cholesky factorisation. SciPy is imported on use, since that outlasts most fits."""

import threading
from functools import cache
from typing import Any

import numpy as np

from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Array


@cache
@holding_ctrl_c()
def thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (a controller knows only the libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class OneBlasThread:
    """More would spin against the kernels' threads, and make the bits depend on their number.

    The limit is the whole process's, so the first Python thread sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limit = thread_pools().limit(limits=1, user_api="blas")
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limit.restore_original_limits()


one_blas_thread = OneBlasThread()


class Cholesky:
    """Solves with `matrix + diag(ridge)`, for a symmetric matrix given by its lower triangle."""

    def __init__(self, size: int) -> None:
        from scipy.linalg import blas, lapack

        self.blas, self.lapack = blas, lapack
        self.ridge = np.zeros(size)
        self.factor = np.empty((size, size), order="F")  # kept: new pages cost as much as the work

    def factorise(self, matrix: Array, ridge: Array) -> bool:
        """False if the sum is singular to rounding. `matrix` is left as it is."""
        self.factor[...], self.ridge = matrix, ridge
        self.factor.T.flat[:: len(ridge) + 1] += ridge
        _, failed = self.lapack.dpotrf(self.factor, lower=True, clean=False, overwrite_a=True)
        return not failed

    def solve(self, values: Array) -> Array:
        """For a vector, or for each column of a matrix."""
        if values.ndim == 2:
            return np.asarray(self.lapack.dpotrs(self.factor, values, lower=True)[0])
        halfway = self.blas.dtrsv(self.factor, values, lower=True)  # quicker than `dpotrs`
        return np.asarray(self.blas.dtrsv(self.factor, halfway, lower=True, trans=True))
