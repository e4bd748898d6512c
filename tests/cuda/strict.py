"""A pytest plugin that makes Numba's CUDA simulator refuse what a GPU would get wrong.

A block's threads take turns from barrier to barrier, which is also much faster than the simulator's
polling. It is an error for them to part ways at a barrier, for two to touch one address with
nothing to order them, to read shared memory that the block has not written, or to index outside an
array. New device memory is filled with NaN.
"""

import ctypes
import sys
import threading
from typing import NamedTuple

import numpy as np
from numba.cuda.simulator import kernel, kernelapi

from numbann.kernels.cuda import toolkit


class Hazard(AssertionError):
    pass


class Access(NamedTuple):
    block: int
    thread: int
    interval: int  # barriers passed


class Launch:
    """What has been touched in the current launch, and by whom."""

    def __init__(self):
        self.writers, self.readers = {}, {}
        self.atomics = {}  # for each block, its first
        self.now = None

    def ordered(self, earlier, later):
        if earlier.block == later.block:
            return earlier.thread == later.thread or earlier.interval < later.interval
        release, acquire = self.atomics.get(earlier.block), self.atomics.get(later.block)
        if release is None or acquire is None:
            return False
        return self.ordered(earlier, release) and self.ordered(acquire, later)

    def touch(self, address, writing, shared):
        now = self.now
        key = (now.block, address) if shared else address
        writer = self.writers.get(key)
        if writer is None:
            if shared and not writing:
                raise Hazard(f"{now} reads shared memory that nothing wrote")
        elif writer is not now and not self.ordered(writer, now):
            raise Hazard(f"race: {now} touches what {writer} wrote")
        if not writing:
            self.readers.setdefault(key, set()).add(now)
            return
        for reader in self.readers.pop(key, ()):
            if not self.ordered(reader, now):
                raise Hazard(f"race: {now} overwrites what {reader} read")
        self.writers[key] = now


launch = Launch()


class WatchedRecord:
    def __init__(self, record, address):
        vars(self).update(record=record, address=address)

    def __getattr__(self, name):
        launch.touch((self.address, name), False, False)
        return self.record[name]

    def __setattr__(self, name, value):
        launch.touch((self.address, name), True, False)
        self.record[name] = value


class Watched:
    def __init__(self, array, shared=False):
        self.array, self.shared, self.start = array, shared, array.ctypes.data

    def address(self, index):
        if not 0 <= index < len(self.array):
            raise Hazard(f"index {index} is outside an array of {len(self.array)}")
        return self.start + int(index) * self.array.itemsize

    def __getitem__(self, index):
        if isinstance(index, slice):
            self.address(index.stop - 1)
            return Watched(self.array[index])
        if self.array.dtype.names:
            return WatchedRecord(self.array[index], self.address(index))
        launch.touch(self.address(index), False, self.shared)
        return self.array[index]

    def __setitem__(self, index, value):
        launch.touch(self.address(index), True, self.shared)
        self.array[index] = value


class Thread(threading.Thread):
    """Runs only while the block's manager waits for it."""

    def __init__(self, body, block, index):
        super().__init__(daemon=True)
        self.body, self.blockIdx = body, kernelapi.Dim3(*block)
        self.threadIdx = kernelapi.Dim3(index, 0, 0)
        self.turn, self.done = threading.Semaphore(0), threading.Semaphore(0)
        self.place = self.error = self.vote = None

    def run(self):
        self.turn.acquire()
        try:
            self.body()
        except Exception as error:
            self.error = error
        self.place = None
        self.done.release()

    def syncthreads(self):
        self.place, frame = [], sys._getframe()
        while frame:
            self.place.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        self.done.release()
        self.turn.acquire()

    def syncthreads_or(self, vote):
        self.vote = vote
        self.syncthreads()
        return self.vote


def run_block(manager, block, *arguments):
    global launch
    if block[0] == 0:
        launch = Launch()
    count = manager._block_dim[0]
    threads = [Thread(lambda: manager._f(*arguments), block, index) for index in range(count)]
    for thread in threads:
        thread.start()
    for interval in range(sys.maxsize):
        for index, thread in enumerate(threads):
            launch.now = Access(block[0], index, interval)
            thread.turn.release()
            thread.done.acquire()
            if thread.error:
                raise thread.error
        if any(thread.place != threads[0].place for thread in threads):
            raise Hazard(f"the threads of block {block[0]} part ways at a barrier")
        if threads[0].place is None:
            return
        vote = int(any(thread.vote for thread in threads))
        for thread in threads:
            thread.vote = vote


def shared_array(memory, shape, dtype, alignment=None):
    if memory._dynshared_size > toolkit.limits().most_shared:
        raise Hazard(f"the launch asks for {memory._dynshared_size} bytes of shared memory")
    caller, dtype = sys._getframe(1), np.dtype(getattr(dtype, "name", dtype))
    size = shape or memory._dynshared_size // dtype.itemsize
    new = Watched(np.empty(size, dtype), shared=True)
    return memory._allocations.setdefault((caller.f_code, caller.f_lineno), new)


def atomic_add(_, watched, index, value):
    watched.address(index)
    launch.atomics.setdefault(launch.now.block, launch.now)
    watched.array[index] += value
    return watched.array[index] - value


def poisoned(size, allocate=toolkit.allocate):
    address, owner = allocate(size)
    ctypes.memset(address, 0xFF, size)
    return address, owner


def watched_array(*arguments, array_at=toolkit.array_at):
    return Watched(array_at(*arguments))


kernel.BlockManager.run = run_block
kernelapi.FakeCUDAShared.array = shared_array
kernelapi.FakeCUDAAtomic.add = atomic_add
toolkit.allocate, toolkit.array_at = poisoned, watched_array
