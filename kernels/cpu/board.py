"""How the threads of one training run share out each phase of a step.

The first thread to arrive leads. It posts a notice of each phase on a board in memory, and every
thread that is there claims tasks of it. The leader waits only for tasks that someone has claimed,
so any number of helpers will do, and none. A phase costs far less than starting a `prange`.
"""

from typing import Any

from numbann.kernels.cpu.atomics import fetch_add, fetch_max, observe, publish, wait
from numbann.kernels.cpu.compiler import inner

MOST_TASKS = 16
# The board is lines of 64-bit words, each too long to share a cache line with the next.
LINE = 24
# The notice (serial number, phase, tasks), the count of finished tasks, and a line for each task.
NOTICE, FINISHED, TASKS, BOARD = 0, LINE, 2 * LINE, (2 + MOST_TASKS) * LINE
# After the notice, what its tasks need: integers, and then floats.
FIRST, COUNT, SHARE, BEFORE, DROPOUT_KEY, SHARDS = range(1, 7)
RATE, SIZE, EPSILON, BATCH_LOSS = range(8, 12)
# In a task's line: the last notice that it was claimed for, and its results.
CLAIM, FAULTS, FIGURE, TALLY = range(4)


@inner
def post(board: Any, phase: int, tasks: int) -> Any:
    """Returns the notice, which is never 0."""
    notice = ((board[NOTICE] >> 16) + 1) << 16 | phase << 8 | tasks
    board[FINISHED] = 0
    publish(board + NOTICE, notice)
    return notice


@inner
def read(notice: int) -> Any:
    """The phase, and the number of its tasks."""
    return notice >> 8 & 255, notice & 255


@inner
def claim(board: Any, notice: int, task: int) -> Any:
    """True for one thread only, and never once the notice is out of date."""
    at = board + (TASKS + task * LINE + CLAIM)
    return observe(at) < notice and fetch_max(at, notice) < notice


@inner
def hand_in(board: Any) -> None:
    fetch_add(board + FINISHED, 1)


@inner
def await_tasks(board: Any, tasks: int) -> None:
    spins = 0
    while observe(board + FINISHED) < tasks:
        wait(spins)
        spins += 1
