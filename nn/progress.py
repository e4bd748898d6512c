"""Cuts long work into slices, between which Python shows progress and sees Ctrl-C."""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Self

from numbann.checks.arguments import flag
from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.notice import is_watched

SLICE_SECONDS = 0.05
FIRST_SLICE = 1e9  # multiply-adds: within a slice on the CPU backend, some ten times that on NumPy
FASTEST_GROWTH = 8  # from one slice to the next: the time of a short one says little
BAR_DELAY_SECONDS = 1.0


class Progress(NamedTuple):
    """What a callback gets: candidates, generations or epochs done, and the loss so far."""

    done: float
    total: int
    loss: float

    @property
    def fitness(self) -> float:
        """Minus the loss: what a `fitness` function gave, in its own sign."""
        return 0.0 - self.loss


Callback = Callable[[Progress], bool | None] | None


def growth(seconds: float, wanted_seconds: float) -> float:
    """The factor from the size of a slice that took `seconds` to that of the next."""
    return min(FASTEST_GROWTH, wanted_seconds / (seconds + 1e-9))


class Pace:
    """How many items of about `cost` multiply-adds to do next. Do them inside `with pace`."""

    def __init__(self, cost: float, most: int) -> None:
        self.most, self.wanted = most, FIRST_SLICE / cost

    @property
    def size(self) -> int:
        return int(max(1, min(self.wanted, self.most)))

    def __enter__(self) -> None:
        self.start = perf_counter()

    def __exit__(self, *_: object) -> None:
        factor = growth(perf_counter() - self.start, SLICE_SECONDS)
        self.wanted = max(1, min(self.wanted, self.most)) * factor


class Monitor:
    """Tells the callback, and after a while a progress bar, how far a job is."""

    def __init__(
        self, total: int, unit: str, progress: bool, callback: Callback, of_fitness: bool = False
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function or None, not {callback!r}")
        self.total, self.unit, self.callback = total, unit, callback
        self.of_fitness = of_fitness
        self.wants_bar = flag(progress, "progress")
        self.start = perf_counter()
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    @property
    def has_audience(self) -> bool:
        return self.callback is not None or self.bar is not None

    def stops_at(self, done: float, loss: float) -> bool:
        """Report, and return whether the callback asks to stop."""
        if self.wants_bar and done < self.total and perf_counter() > self.start + BAR_DELAY_SECONDS:
            self.wants_bar = False
            if is_watched(sys.stderr):
                with holding_ctrl_c():
                    from tqdm.auto import tqdm  # slow to import, and most jobs end without it

                unit = f" {self.unit}"
                self.bar = tqdm(total=self.total, initial=done, unit=unit, unit_scale=True)
        if self.bar is not None:
            shown = f"fitness {0.0 - loss:.5g}" if self.of_fitness else f"loss {loss:.5g}"
            self.bar.set_postfix_str(shown, refresh=False)
            self.bar.update(done - self.bar.n)
        return self.callback is not None and bool(self.callback(Progress(done, self.total, loss)))
