"""Spares a search most of the rows: decides when to screen candidates, and on which rows.

The rule itself is in `kernels/betting.py`. The choices here change only a search's time.
"""

import math
from functools import cached_property

import numpy as np

from numbann.kernels import betting
from numbann.kernels.betting import RowOrder
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array
from numbann.kernels.operands import Data, Draws, Matrix

FEWEST_ROWS = 128  # with fewer, the first look at a candidate has read most of them
SLICE_WORK = 2e8  # multiply-adds that outlast the Python around a slice
BET_COST = 400  # multiply-adds that take as long as the bet on one row
FIRST_SLICE = 4  # candidates at least, which show how far apart the losses are
# A round reads a limited number of rows, so that its time has a bound. Most candidates need one.
FIRST_ROUND, ROUND_GROWTH = 4096, 8
LAST_ROUND_SHARE = 0.25  # of the rows: beyond that, reading all of them in order is quicker
HEAVY_ROWS, HEAVY_SHARE = 64, 0.01  # the rows to read first, if one holds this much of the loss

# Seeded by the system, so that neither a table nor a seed can be related to the order of the rows.
generator = np.random.default_rng()


def is_worth_screening(work: float) -> bool:
    return work > SLICE_WORK


def round_sizes(rows: int) -> list[int]:
    sizes = [FIRST_ROUND]
    while sizes[-1] < LAST_ROUND_SHARE * rows:
        sizes.append(sizes[-1] * ROUND_GROWTH)
    return [min(size, rows) for size in sizes]


class Screen:
    """Follows one search through its slices. `cost` is that of scoring a candidate in full."""

    def __init__(self, backend: Backend, data: Data, cost: int) -> None:
        self.backend, self.data = backend, data
        self.slowdown = 1 + BET_COST * data.size / cost  # of a row, by betting on it
        self.applies = (
            backend.can_screen and backend.model.head.never_negative and data.size >= FEWEST_ROWS
        )
        self.cheap_candidates = max(1, int(SLICE_WORK / cost))
        self.bar, self.pays = math.inf, False
        self.orders: dict[int, RowOrder] = {}  # by their sizes

    def largest_slice(self, done: int) -> float:
        """A slice has only the earlier ones to beat, and about `size / done` candidates do."""
        if not self.applies:
            return math.inf
        return done * self.cheap_candidates if done else max(FIRST_SLICE, self.cheap_candidates)

    @cached_property
    def heavy_rows(self) -> Array:
        """A few outliers or large weights can hold much of every candidate's loss.

        Random rows would miss them, and so make every candidate look better than it is.
        """
        _, y, weight, _ = self.data
        none = np.empty(0, np.int64)
        classifies = self.backend.model.classifies
        if self.data.size < FIRST_ROUND or (classifies and weight is None):
            return none
        with np.errstate(over="ignore", invalid="ignore"):
            likely_loss = 1 if classifies else np.square(y - y.mean(axis=0)).sum(axis=1)
            likely_loss = np.asarray(likely_loss if weight is None else likely_loss * weight)
            is_heavy = likely_loss.max() > HEAVY_SHARE * likely_loss.sum()
        return np.argpartition(likely_loss, -HEAVY_ROWS)[-HEAVY_ROWS:] if is_heavy else none

    def order(self, size: int) -> RowOrder:
        if size not in self.orders:
            rows, heavy = generator.choice(self.data.size, size, replace=False), self.heavy_rows
            if len(heavy):
                rows = np.concatenate([heavy, rows[~np.isin(rows, heavy)]])[:size]
            self.orders[size] = RowOrder(rows.astype(np.int32), len(heavy))
        return self.orders[size]

    def survivors(self, candidates: Matrix | Draws) -> tuple[Matrix | Draws, Array]:
        """Those that may be below the bar, and their positions."""
        positions = np.arange(len(candidates))
        sizes = round_sizes(self.data.size) if self.pays else []
        for size in sizes:
            if len(candidates):
                risk = betting.RISK / len(sizes)  # each round has an order of its own
                kept = self.backend.screen(candidates, self.data, self.order(size), self.bar, risk)
                candidates, positions = candidates[kept], positions[kept]
        return candidates, positions

    def learn(self, improvements: Array, losses: Array, candidates: int) -> None:
        """Take in a slice: the losses that improved, and those of all its survivors."""
        if len(improvements):
            self.bar = min(self.bar, improvements.item(-1))
        if self.applies and self.bar < math.inf:
            # A row multiplies the wealth by less than its loss over the bar. So a candidate this
            # close to the bar would take at least half as long to drop as to score in full.
            least_gap = 2 * self.slowdown * math.log(1 / betting.RISK) / self.data.size
            close = self.bar * (1 + least_gap)
            self.pays = bool(2 * np.count_nonzero(losses <= close) <= candidates)
