"""The vector functions against NumPy's in a wider type, over the whole range."""

import numpy as np
import pytest
from numba import njit
from scipy import special

from numbann.kernels.cpu.compiling.decorators import kernel
from numbann.kernels.cpu.compiling.routines import routine
from numbann.kernels.cpu.vector import elementary, simd
from numbann.kernels.records import Reals

NAMES = ["exp", "expm1", "log", "log1p", "tanh", "erfc"]
MOST_ULPS = 4


@routine
def apply(code: simd.Value, values: simd.Pointer, count: simd.Value) -> None:
    for name in simd.cases(code, NAMES):
        for offset, lanes, mask in simd.vectors(count, values.lanes):
            at = values + offset
            at.store(getattr(elementary, name)(at.load(lanes, mask)), mask)


@kernel
@njit(parallel=True)
def apply_to_array(code: int, values: Reals, count: int) -> None:
    apply(code, values, count)


@pytest.fixture(scope="module", params=["float32", "float64"])
def compiled(request):
    dtype = np.dtype(request.param)
    return dtype, apply_to_array.serial(dtype)


def test_erfc(compiled):
    dtype, kernel = compiled
    x = np.concatenate([np.linspace(-30, 30, 200_001), [np.inf, -np.inf, 1e30]], dtype=dtype)
    actual, exact, info = x.copy(), special.erfc(x.astype(float)), np.finfo(dtype)
    kernel(NAMES.index("erfc"), actual, len(x))
    # Rounding x**2 costs x**2 epsilons, and in float64 SciPy's own error counts too.
    ulps = 4 * MOST_ULPS + np.minimum(x, 30).clip(0) ** 2
    assert (np.abs(actual - exact) <= np.maximum(ulps * info.eps * exact, 2 * info.tiny)).all()


def test_tanh_reaches_one_and_never_passes_it(compiled):
    dtype, kernel = compiled
    values = np.linspace(-25, 25, 200_001, dtype=dtype)
    kernel(NAMES.index("tanh"), values, len(values))
    assert (values[0], values[-1], np.abs(values).max()) == (-1, 1, 1)


@pytest.mark.parametrize("name", NAMES[:-1])
@np.errstate(all="ignore")
def test_error(compiled, name):
    (dtype, kernel), rng = compiled, np.random.default_rng(0)
    info = np.finfo(dtype)
    edge = 1.05 * np.log(info.max)
    every_magnitude = rng.integers(256, size=200_000 * dtype.itemsize, dtype=np.uint8).view(dtype)
    edges = [0, 1, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    spread = [rng.uniform(-edge, edge, 200_000), rng.uniform(-2, 2, 200_000)]
    x = np.concatenate([every_magnitude, edges, *spread], dtype=dtype)
    x = x[~((x < 0) | (x > 1))] if name == "log1p" else x

    actual, exact = x.copy(), getattr(np, name)(x.astype(np.longdouble))
    kernel(NAMES.index(name), actual, len(x))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    # Results at the very bottom of the range are flushed to 0.
    allowed = np.maximum(MOST_ULPS * info.eps * np.abs(exact), 2 * info.tiny)
    assert (np.abs(actual - exact) <= allowed)[finite].all()
