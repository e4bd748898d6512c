"""Tells someone who is watching why a first call takes seconds."""

import multiprocessing
import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

MESSAGE = "numbann is compiling its kernels. Later runs load them from the cache."
given = False  # in this process


def is_watched(stream: Any) -> bool:
    """Whether the stream is a terminal or a notebook's. Without a console it is None."""
    notebook = type(stream).__module__.startswith("ipykernel")
    if notebook or not hasattr(stream, "isatty"):
        return notebook
    return not getattr(stream, "closed", False) and bool(stream.isatty())


def is_due() -> bool:
    is_worker = multiprocessing.parent_process() is not None  # a pool would say it many times
    return not given and not is_worker and is_watched(sys.stderr)


def announce() -> None:
    global given
    if is_due():
        given = True
        print(MESSAGE, file=sys.stderr, flush=True)


def announcing(events: ModuleType, kind: str) -> AbstractContextManager[Any]:
    """Give the notice at a compiler's first event of this kind. A cached function sends none.

    Numba and numba-cuda each have their own module of `events`.
    """
    if not is_due():
        return nullcontext()

    class Announcer(events.Listener):  # type: ignore[misc, name-defined]
        def on_start(self, _: object) -> None:
            announce()

        def on_end(self, _: object) -> None:
            pass

    listening: AbstractContextManager[Any] = events.install_listener(kind, Announcer())
    return listening
