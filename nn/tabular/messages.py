"""Warnings and errors that point at the user's line and name the user's column."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from numbann.checks.frames import is_frame, labels_of
from numbann.kernels.model import Array
from numbann.tabular import cells

LONGEST_EXAMPLE = 60  # characters of a cell in a message


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """At the line that called this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("numbann."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def title(table: Any, position: int) -> str:
    return f"Column {labels_of(table)[position] if is_frame(table) else position!r} of X"


def warn_of_column(table: Any, position: int, warning: str) -> None:
    """Unless the warning is empty."""
    if warning:
        warn(f"{title(table, position)} {warning}")


def blame(table: Any, position: int, error: Exception) -> Exception:
    kind = ValueError if isinstance(error, ValueError) else TypeError
    return kind(f"{title(table, position)} cannot be read: {error}")


def example(distinct: Sequence[Any], chosen: Array) -> str:
    """The first of the chosen cells."""
    return repr(cells.as_text(distinct[int(chosen.argmax())])[:LONGEST_EXAMPLE])
