"""What the backend does about the ways of numba-cuda, outside the simulator."""

from tests.problems import python

IMPORTS = """
import numpy as np
from types import SimpleNamespace
from numbann.kernels.cuda import sums, toolkit
"""


def run(script, **environment):
    return python("-c", IMPORTS + script, NUMBA_ENABLE_CUDASIM=0, **environment).split()


COMPILES_WITHOUT_ROW_STACK = """
from tests.cuda.ptx import kernel_ptx

vars(np).pop("row_stack", None)  # as in NumPy 2.5
np.__all__ = [name for name in np.__all__ if name != "row_stack"]
device = SimpleNamespace(compute_capability=(8, 0))
toolkit.library().dispatcher.get_current_device = lambda: device
print(".entry" in kernel_ptx(sums.add_chunks, np.dtype("float32"), 80), hasattr(np, "row_stack"))
"""


def test_kernels_compile_without_row_stack_and_numpy_is_left_as_it_was():
    assert run(COMPILES_WITHOUT_ROW_STACK) == ["True", "False"]


FREES_FIRST = """
driver = toolkit.library().cudadrv.driver
driver._logger = driver.make_logger()
manager, freed = driver.NumbaCUDAMemoryManager(context=None), []
manager.get_memory_info = lambda: SimpleNamespace(free=sum(freed))
manager.deallocations.memory_capacity = 1000
manager.deallocations.add_item(freed.append, 7, size=7)
toolkit.context = lambda: SimpleNamespace(memory_manager=manager)
print(len(freed), toolkit.free_bytes())
"""


def test_free_memory_includes_what_numba_has_put_off_freeing():
    assert run(FREES_FIRST) == ["0", "7.0"]


FULL_DISK = """
from numba.cuda import dispatcher
from numbann.kernels.caching import compile_cached


class Kernel:  # a real one would need a GPU
    def __init__(self, *arguments, **options):
        print("compiled")

    def bind(self):
        pass


def fail(*arguments):
    raise OSError("No space left on device")


dispatcher._Kernel, dispatcher.CUDACache.save_overload = Kernel, fail
dispatcher.CUDACache.load_overload = lambda *arguments: None
dispatcher.CUDADispatcher.add_overload = lambda self, kernel, types: print("ready")
compile_cached(lambda: toolkit.library().jit(sums.add_chunks), ())
"""


def test_a_failed_write_to_the_cache_costs_one_more_compile(tmp_path):
    assert run(FULL_DISK, NUMBA_CACHE_DIR=tmp_path) == ["compiled", "compiled", "ready"]
