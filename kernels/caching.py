"""The policy for Numba's disk cache, which both compiled backends follow."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any


@cache
def source_digest() -> str:
    """Of all kernel sources. A frozen program has none, and Numba watches its executable."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


def renamed(function: Any, label: str) -> Any:
    """A copy of the function, whose cache files are named after the label and all the sources.

    Numba misses an edit to a callee in another file, and leaves compile options out of its key.
    And processes that write different signatures to one index can mix them up.
    """
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{label}_{source_digest()}"
    return copy


def compile_cached(new_dispatcher: Callable[[], Any], signature: Any) -> Any:
    """A dispatcher that has this one signature. Trouble with the cache only costs a compile."""
    for _ in ("as the cache is", "without the files that could not be read"):
        dispatcher = new_dispatcher()
        with suppress(Exception):  # damage shows as almost any error of pickle, LLVM or the system
            dispatcher.enable_caching()
            dispatcher.compile(signature)
        if dispatcher.overloads:  # even if saving it has failed
            return dispatcher
        with suppress(OSError, TypeError):  # the path is None if no folder is writable
            for path in Path(dispatcher.stats.cache_path).glob(f"*.{dispatcher.__qualname__}-*"):
                path.unlink()
        if dispatcher.stats.cache_misses:  # reading went well, so a second try would end the same
            break
    dispatcher = new_dispatcher()
    dispatcher.compile(signature)  # a fault in the function itself is raised here
    return dispatcher
