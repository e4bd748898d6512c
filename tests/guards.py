"""A pytest plugin that gives the CPU kernels each array next to a page that may not be touched.

In turn an array ends at the page, and starts at it. Scratch memory starts as NaN, so a result that
depends on what was there shows too. A stray access kills the process.
"""

import ctypes
import itertools
import mmap
from contextlib import suppress

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from numbann.kernels.cpu.host import threads
from numbann.kernels.cpu.host.launcher import Launcher
from numbann.kernels.records import Record, c_type, contiguous

libc = ctypes.CDLL(None)
turns = itertools.count()
run = Launcher.run


def guarded(array, at_end):
    low, high = byte_bounds(array)
    pages = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, pages + mmap.PAGESIZE):
        assert libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    offset = mmap.PAGESIZE + at_end * (pages - (high - low)) + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy


class Guard:
    """Swaps the arrays of one launch for guarded copies, in its arguments and in their records."""

    def __init__(self):
        self.at_end, self.copies, self.fields = next(turns) % 3 > 0, {}, []

    def replace(self, part):
        if isinstance(part, np.ndarray):
            if id(part) not in self.copies:
                self.copies[id(part)] = part, guarded(part, self.at_end)
            return self.copies[id(part)][1]
        if hasattr(part, "originals"):
            return contiguous([*map(self.replace, part.originals)])
        if isinstance(part, Record) and id(part) not in self.copies:
            self.copies[id(part)] = None, part
            for name, hint in part.hints.items():
                with suppress(ValueError):  # the field has never been set
                    target = getattr(part, name)
                    if c_type(hint) is ctypes.py_object or name in vars(part):
                        self.fields.append((part, name, target))
                        setattr(part, name, self.replace(target))
        return part

    def restore(self):
        for record, name, target in self.fields:
            setattr(record, name, target)
        for original, copy in self.copies.values():
            if original is not None and original.flags.writeable:
                original[...] = copy


def guarded_run(self, *arguments):
    guard, start = Guard(), self.serial

    def with_guarded_scratch(job, scratch, *rest):
        start(job, guarded(np.full_like(scratch, 255), guard.at_end), *rest)

    try:
        self.serial = with_guarded_scratch
        guard.replace(self.job)
        run(self, *map(guard.replace, arguments))
    finally:
        self.serial = start
        guard.restore()


def pytest_configure(config):
    Launcher.run = guarded_run
    threads.thread_count = lambda work, tasks: 1


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session):
    assert next(turns) > 0, "no kernel ran under guard"
