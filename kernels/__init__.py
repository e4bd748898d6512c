"""Arithmetic on arrays: three backends behind one interface."""

from functools import lru_cache

from numbann.kernels.interface import Backend, BackendUnavailableError
from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Model

BACKENDS = ("cpu", "cuda", "numpy")


def require_compiler(name: str) -> None:
    """The compiled backends' kernels cannot run as plain Python."""
    from numba import config

    if config.DISABLE_JIT:
        raise BackendUnavailableError(
            f'backend="{name}" needs Numba\'s compiler, which NUMBA_DISABLE_JIT has turned off. '
            'Unset that variable, or use backend="numpy".'
        )


@lru_cache(maxsize=256)
@holding_ctrl_c()
def open_backend(name: str, model: Model) -> Backend:
    """The named backend's kernels for one architecture.

    A backend is imported on first use, by a statement that freezers such as PyInstaller can follow.
    It outlives its networks in this cache, so it must keep nothing of a model's size.
    """
    match name:
        case "cpu":
            require_compiler(name)
            from numbann.kernels.cpu.host.backend import CpuBackend

            return CpuBackend(model)
        case "cuda":
            require_compiler(name)
            from numbann.kernels.cuda.backend import CudaBackend

            return CudaBackend(model)
        case "numpy":
            from numbann.kernels.reference.backend import NumpyBackend

            return NumpyBackend(model)
    raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {name!r}")
