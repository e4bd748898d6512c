"""The one place that imports `numba.cuda`, and every call to the driver."""

import ctypes
import math
import os
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.interrupts import holding_ctrl_c

OLDEST = (0, 24)  # of numba-cuda: before, it loaded kernels in a way that has other driver calls
THREADS = 256
BLOCKS_PER_PROCESSOR = 2


class Limits(NamedTuple):
    """What work is cut to."""

    threads: int  # in a block
    blocks: int  # that the device runs at once
    shared: int  # bytes for a block when that many run
    most_shared: int  # bytes for a block that has a processor to itself


# The simulator starts a Python thread for each CUDA thread.
SIMULATED = Limits(threads=4, blocks=4, shared=2**15, most_shared=2**16)


def unavailable(cause: str, remedy: str) -> BackendUnavailableError:
    return BackendUnavailableError(f"backend='cuda' {cause}. {remedy}, or use backend='cpu'.")


def install_advice() -> str:
    """Only cuda-core's own extra makes pip upgrade a cuda-bindings that is too old for it."""
    bindings = next(iter(metadata.distributions(name="cuda-bindings")), None)
    major, other = (12, 13) if bindings and bindings.version.startswith("12.") else (13, 12)
    command = f"pip install 'numba-cuda[cu{major}]>=0.30.4,<0.31' 'cuda-core[cu{major}]'"
    return f"Run {command} (cu{other} for a CUDA {other} driver)"


def import_array_support() -> None:
    """numba-cuda names `np.row_stack` as it imports this module, and NumPy 2.5 has removed that."""
    if not hasattr(np, "row_stack"):
        vars(np)["row_stack"] = lambda arrays: None  # no kernel calls it
        try:
            import_module("numba.cuda.np.arrayobj")
        finally:
            del vars(np)["row_stack"]


@cache
@holding_ctrl_c()
def library() -> Any:
    """The module `numba.cuda`, which needs no device to compile."""
    if find_spec("numba_cuda") is None:  # Numba's own, retired target would be imported instead
        raise unavailable("needs the numba-cuda package", install_advice())
    version = import_module("numba_cuda").__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST:
        cause = "needs numba-cuda {}.{} or later, not {}".format(*OLDEST, version)
        raise unavailable(cause, install_advice())
    try:
        from numba import cuda

        if not cuda.core.config.ENABLE_CUDASIM:
            import_array_support()
    # The first is how cuda-core refuses an old cuda-bindings, and the second how numba-cuda fails
    # under a Numba or a NumPy that is newer than itself.
    except (ImportError, AttributeError) as error:
        cause = f"cannot import numba-cuda {version} ({error})"
        raise unavailable(cause, install_advice()) from error
    return cuda


@cache
def simulated() -> bool:
    return bool(library().core.config.ENABLE_CUDASIM)


def number_type(dtype: DTypeLike) -> Any:
    library()
    from numba.cuda.np.numpy_support import from_dtype

    return from_dtype(np.dtype(dtype))


def context() -> Any:
    """Numba's context, made active in this thread."""
    limits()  # which a forked child does not get past
    return library().current_context()


def driver() -> Any:
    """The driver's functions, which raise on failure, with a context active in this thread."""
    if (current := context().device.id) != device_id():
        raise RuntimeError(
            f"backend='cuda' began on GPU {device_id()}, and GPU {current} is now the current one. "
            "A process can use only one: choose it with CUDA_VISIBLE_DEVICES."
        )
    return library().cudadrv.driver.driver


@cache
def device_id() -> int:
    return int(library().get_current_device().id)


def is_reachable(address: int) -> bool:
    """Whether the address is on the GPU that the kernels run on."""
    if simulated():
        return True
    names = library().cudadrv.driver.binding.CUpointer_attribute
    holder = driver().cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    return int(holder) == device_id()


def configure(kernel: Any, blocks: int, shared: int) -> Any:
    """The kernel with its grid, without Numba's warning that a small problem has a small one."""
    config = library().core.config
    wanted, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
    try:
        return kernel[blocks, limits().threads, 0, shared]
    finally:
        config.CUDA_LOW_OCCUPANCY_WARNINGS = wanted


def require_device() -> None:
    cuda = library()
    try:
        cuda.cudadrv.driver.driver.cuInit(0)  # Numba does this only once, perhaps before a fork
        count, reason = len(cuda.gpus), ""
    except (cuda.CudaSupportError, cuda.cudadrv.error.CudaDriverError) as error:
        count, reason = 0, " ".join(str(cuda.cuda_error() or error).split())
    # The driver says the first, and Numba the second if it was Numba that started the driver.
    if "NOT_INITIALIZED" in reason or "before forking" in reason:
        cause = f"cannot run in a process that was forked after CUDA had started ({reason})"
        remedy = "Start workers by spawn, as with multiprocessing.get_context('spawn')"
        raise unavailable(cause, remedy)
    if not count and (not reason or "NO_DEVICE" in reason):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        raise unavailable(f"found no GPU{hint}", "Check that nvidia-smi lists one")
    if not count:
        remedy = "Install the NVIDIA driver and check it with nvidia-smi"
        raise unavailable(f"found no working driver ({reason})", remedy)
    if not cuda.is_available():
        raise unavailable("needs NVIDIA's compiler library, NVVM", install_advice())


@cache
def limits() -> Limits:
    """Those of the current device. Raises `BackendUnavailableError` if there is none."""
    if simulated():
        return SIMULATED
    require_device()
    device = library().get_current_device()
    share = device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR // BLOCKS_PER_PROCESSOR
    return Limits(
        threads=THREADS,
        blocks=device.MULTIPROCESSOR_COUNT * BLOCKS_PER_PROCESSOR,
        shared=share - device.RESERVED_SHARED_MEMORY_PER_BLOCK,
        most_shared=device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    )


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=limits.cache_clear)


def allow_shared_memory(kernel: Any) -> None:
    """Opt in to all of a processor's shared memory. Without this, a launch may ask for 48 KiB."""
    (compiled,) = kernel.overloads.values()
    function, cuda = compiled.library.get_cufunc(), library()
    names, device = cuda.cudadrv.driver.binding.CUfunction_attribute, cuda.get_current_device()
    driver().cuKernelSetAttribute(
        names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN - function.attrs.shared,
        function.handle,
        device.id,
    )


def free_bytes() -> float:
    """Numba puts off freeing up to a fifth of the card, so that is done first."""
    if simulated():
        return math.inf
    manager = context().memory_manager
    manager.deallocations.clear()
    return float(manager.get_memory_info().free)


def allocate(size: int) -> tuple[int, object]:
    """The address of `size` new bytes, and the object that keeps them."""
    cuda = library()
    if simulated():
        owner = cuda.device_array(size, np.uint8)
        return owner.ctypes.data, owner
    context()
    try:
        owner = cuda.device_array(size, np.uint8)
    except cuda.cudadrv.driver.CudaAPIError as error:
        if "OUT_OF_MEMORY" not in str(error):
            raise
        raise MemoryError(
            f"backend='cuda' needs {size / 2**20:,.0f} MiB more, and the GPU has "
            f"{free_bytes() / 2**20:,.0f} MiB free. Use fewer rows or models, or backend='cpu'."
        ) from None
    return owner.__cuda_array_interface__["data"][0], owner


def copy(direction: str, target: int, source: int, size: int) -> None:
    """Copy "HtoD", "DtoH" or "DtoD", in order with the launches on the default stream."""
    if simulated():
        ctypes.memmove(target, source, size)
    elif size:
        getattr(driver(), f"cuMemcpy{direction}")(target, source, size)


def clear(address: int, size: int) -> None:
    if simulated():
        ctypes.memset(address, 0, size)
    else:
        driver().cuMemsetD8(address, 0, size)


def array_at(address: int, count: int, dtype: np.dtype[Any]) -> Any:
    """Device memory as a vector that a kernel can take. It does not keep the memory."""
    if simulated():
        raw = (ctypes.c_uint8 * (count * dtype.itemsize)).from_address(address)
        item = np.dtype((np.record, dtype)) if dtype.names else dtype  # fields as attributes
        return np.ctypeslib.as_array(raw).view(item)
    interface = {"version": 3, "shape": (count,), "typestr": dtype, "data": (address, False)}
    return library().from_cuda_array_interface(interface)
