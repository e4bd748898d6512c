"""How many of Numba's threads a job gets."""

import math
import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numba

PARALLEL_WORK = 6e5  # multiply-adds that are worth waking a thread for
FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags

FASTEST_RATE = 4e10  # multiply-adds a second: about the most that one thread does on a small net
SLOWEST_RATE = 1e9  # ... and less than it does even when it waits for memory
WAKING_SECONDS = 3e-4  # more than a sleeping thread takes to join in on an idle machine
SHORT_SECONDS = 0.02  # a longer job outlasts the operating system's time slices
PAUSE_FACTOR = 20  # a pause is at least this many times as long as the delay that caused it
LONGEST_PAUSE = 2.0


def threads_have_started() -> bool:
    """Whether Numba has started its threads, or any library has loaded an OpenMP."""
    from threadpoolctl import threadpool_info

    with suppress(ValueError):  # Numba has not
        return bool(numba.threading_layer())
    return any(library["user_api"] == "openmp" for library in threadpool_info())


@cache
def threads_are_lost(process: int) -> bool:
    """A fork has the records of its parent's threads but not the threads, and would wait for them.

    The parent need not have imported numbann, so Linux is asked whether this process is a fork.
    """
    is_fork = process != FIRST_PROCESS
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        is_fork = is_fork or bool(int(flags) & FORKED_WITHOUT_EXEC)
    return is_fork and threads_have_started()


FIRST_PROCESS = os.getpid()


class Congestion:
    """Keeps short jobs on one thread while other processes are using the cores.

    A `prange` ends only once each thread has had its turn, and on a busy machine that can be
    milliseconds away. After such a delay, short jobs pause their use of threads. The pause doubles
    for as long as each new try is delayed too.
    """

    def __init__(self) -> None:
        self.pause, self.pause_ends = 0.0, -math.inf

    def holds_back(self, work: float) -> bool:
        return work < SHORT_SECONDS * FASTEST_RATE and perf_counter() < self.pause_ends

    def note_launch(self, work: float, seconds: float, idle_workers: int) -> None:
        """A parallel launch has taken this long. An idle worker came too late for any task."""
        delay = seconds - work / (FASTEST_RATE if idle_workers else SLOWEST_RATE)
        if delay > WAKING_SECONDS:
            now = perf_counter()
            is_repeat = now - seconds < self.pause_ends + self.pause
            self.pause = min(LONGEST_PAUSE, max(PAUSE_FACTOR * delay, 2 * self.pause * is_repeat))
            self.pause_ends = now + self.pause


congestion = Congestion()
workqueue_lock = threading.Lock()


def is_worth_sharing(work: float) -> bool:
    return work >= 2 * PARALLEL_WORK


def thread_count(work: float, tasks: int) -> int:
    """For this many multiply-adds. The threading layer starts at the first job that needs it."""
    if not is_worth_sharing(work) or tasks == 1:
        return 1
    if threads_are_lost(os.getpid()):
        return 1
    return int(min(numba.get_num_threads(), tasks, work // PARALLEL_WORK))


def one_launch_at_a_time() -> AbstractContextManager[Any]:
    """Two launches at once abort the process on the workqueue layer."""
    return workqueue_lock if numba.threading_layer() == "workqueue" else nullcontext()
