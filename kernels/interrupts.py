"""Keeps Ctrl-C out of code that cannot take it: imports, and Numba's compiler and cache.

A KeyboardInterrupt there can leave a library half set up for the rest of the process. And Python
drops one that is raised in a finaliser or in a callback from C, which LLVM's bindings are full of.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

Handler = Callable[[int, FrameType | None], object]


class Hold:
    """Takes the place of the program's handler of SIGINT, and calls it later."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.is_pending = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_pending = True

    def deliver(self) -> None:
        if self.is_pending:
            self.is_pending = False
            self.handler(signal.SIGINT, None)


def current_handler() -> Handler | None:
    """The Python function that Ctrl-C would run on this thread. Only the main thread has one."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    return handler if is_main and callable(handler) else None


@contextmanager
def holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C waits for the end of the outermost such block, or for `deliver_ctrl_c`."""
    handler = current_handler()
    if handler is None or isinstance(handler, Hold):
        yield
        return
    hold = Hold(handler)
    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:  # an imported library may have set its own
            signal.signal(signal.SIGINT, handler)
        hold.deliver()


def deliver_ctrl_c() -> None:
    """Mark a point in a long `holding_ctrl_c` at which it is safe to stop."""
    handler = current_handler()
    if isinstance(handler, Hold):
        handler.deliver()


class NumbaTypeAttribute:
    """A cached `_numba_type_` whose first reading can take Ctrl-C.

    Numba reads that attribute from C, which drops any error, and after an error once more from
    Python. So a Ctrl-C that was dropped is raised again. Once the value is cached, no Python code
    runs in which one could be dropped.
    """

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self.find = find
        self.raised: list[tuple[KeyboardInterrupt, TracebackType | None]] = []

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        if self.raised and threading.current_thread() is threading.main_thread():
            last, traceback = self.raised.pop()
            if last.__traceback__ is traceback:  # it would have grown on its way to a caller
                raise last
        try:
            with holding_ctrl_c():
                found = self.find(instance)
        except KeyboardInterrupt as interrupt:
            self.raised.append((interrupt, interrupt.__traceback__))
            raise
        vars(instance)["_numba_type_"] = found
        return found
