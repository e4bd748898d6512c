"""A pytest plugin that gives the CPU kernels each array next to a page that may not be touched.

In turn an array ends at the page, and starts at it. Scratch memory starts as NaN, so a result that
depends on what was there shows too. A stray access kills the process.
"""

import ctypes
import itertools
import mmap

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from numbann.kernels.cpu import launcher

libc = ctypes.CDLL(None)
turns = itertools.count()


def guarded(array, at_end):
    low, high = byte_bounds(array)
    pages = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, pages + mmap.PAGESIZE):
        assert libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    offset = mmap.PAGESIZE + at_end * (pages - (high - low)) + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = 255 if array.dtype == np.uint8 else array  # only scratch is bytes
    return copy


def with_guards(start):
    def run(job, parcel):
        copies, at_end = {}, next(turns) % 3 > 0

        def replace(part):
            if isinstance(part, tuple):
                return tuple(map(replace, part))
            if isinstance(part, np.ndarray) and id(part) not in copies:
                copies[id(part)] = part, guarded(part, at_end)
            return copies[id(part)][1] if isinstance(part, np.ndarray) else part

        result = start(replace(job), parcel)
        for original, copy in copies.values():
            if original.flags.writeable:
                original[...] = copy
        return result

    return run


def pytest_configure(config):
    compile = launcher.cached
    launcher.cached = lambda *arguments: with_guards(compile(*arguments))
    launcher._pool.lost = True  # one thread, so that a kernel ends within the call


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session):
    assert next(turns) > 0, "no kernel ran under guard"
