"""What `@kernel` makes of the `@njit` under it."""

import numpy as np
import pytest
from numba import float32, njit

from numbann.kernels.cpu.compiling.decorators import kernel


def quotient(a: int, b: int) -> int:
    return a // b


def stored(a: int) -> int:
    value = a
    return int(value)


@pytest.mark.parametrize("form", ["serial", "parallel"])
@pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")  # there is no prange
def test_a_kernel_keeps_the_options_of_its_njit(form):
    def compiled(function, **options):
        return getattr(kernel(njit(parallel=True, **options)(function)), form)(np.dtype("float32"))

    with pytest.raises(ZeroDivisionError):
        compiled(quotient, error_model="python")(1, 0)
    assert compiled(stored, locals={"value": float32})(2**24 + 1) == 2**24
