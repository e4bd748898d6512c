"""The policy for Numba's disk cache, which both compiled backends follow."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

# Of the hash that names a function's files. With all that Numba adds, a name stays under 60
# characters, which leaves room for a deep folder under Windows' limit of 260 for a path.
FILE_NAME_DIGITS = 12

has_warned = False  # in this process


@cache
def source_digest() -> str:
    """Of all kernel sources. A frozen program has none, and Numba watches its executable."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


def renamed(function: Any, label: str) -> Any:
    """A copy of the function, whose name has the label and a hash of all the sources.

    Each name has cache files of its own. Numba would miss an edit to a callee in another file, and
    leaves compile options out of its key. And processes that write different signatures to one
    index can mix them up.
    """
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{label}_{source_digest()}"
    return copy


def file_stem(function: Any) -> str:
    return hashlib.sha256(function.__qualname__.encode()).hexdigest()[:FILE_NAME_DIGITS]


def enable_caching(dispatcher: Any) -> None:
    """Numba names the files now, and the machine code later. Only the files need a short name."""
    function = dispatcher.py_func
    readable = function.__qualname__
    function.__qualname__ = file_stem(function)
    try:
        dispatcher.enable_caching()
    finally:
        function.__qualname__ = readable


def remove_files(dispatcher: Any) -> None:
    with suppress(OSError, TypeError):  # the path is None if no folder is writable
        for path in Path(dispatcher.stats.cache_path).glob(f"*.{file_stem(dispatcher.py_func)}-*"):
            path.unlink()


def warn_once(cause: Exception) -> None:
    global has_warned
    if not has_warned:
        has_warned = True
        warnings.warn(
            "numbann cannot write its compiled kernels to Numba's cache, so each process compiles "
            f"them again. Set NUMBA_CACHE_DIR to a writable folder with a short path. ({cause})",
            RuntimeWarning,
            stacklevel=1,
        )


def compile_cached(new_dispatcher: Callable[[], Any], signature: Any) -> Any:
    """A dispatcher that has this one signature. Trouble with the cache only costs a compile."""
    for _ in ("as the cache is", "without the files that could not be read"):
        dispatcher = new_dispatcher()
        try:
            enable_caching(dispatcher)
            dispatcher.compile(signature)
            return dispatcher
        except Exception as error:  # damage shows as almost any error of pickle, LLVM or the system
            trouble = error
        remove_files(dispatcher)
        if dispatcher.stats.cache_misses:  # reading went well, so a second try would end the same
            break
    if not dispatcher.overloads:  # it has the code if only the saving has failed
        dispatcher = new_dispatcher()
        dispatcher.compile(signature)  # a fault in the function itself is raised here
    warn_once(trouble)
    return dispatcher
