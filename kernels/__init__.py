"""Arithmetic on arrays: three backends behind one interface."""

from functools import lru_cache
from importlib import import_module

from numbann.kernels.interface import Backend
from numbann.kernels.model import Model

BACKENDS = {
    "cpu": ("numbann.kernels.cpu.backend", "CpuBackend"),
    "cuda": ("numbann.kernels.cuda.backend", "CudaBackend"),
    "numpy": ("numbann.kernels.reference.backend", "NumpyBackend"),
}


@lru_cache(maxsize=256)
def open_backend(name: str, model: Model) -> Backend:
    """The named backend's kernels for one architecture. A backend is imported on first use."""
    module, kind = BACKENDS[name]
    backend: Backend = getattr(import_module(module), kind)(model)
    return backend
