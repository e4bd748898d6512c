"""Spares a search most of the rows: decides when to screen candidates, and on which rows.

The rule itself is in `kernels/betting.py`. The choices here change only a search's time.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from numbann.kernels import betting
from numbann.kernels.betting import RowSample
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix
from numbann.kernels.reference import maths

FEWEST_ROWS = 128  # with fewer, the first look at a candidate has read most of them
SLICE_WORK = 2e8  # multiply-adds that outlast the Python around a slice
BET_COST = 400  # multiply-adds that take as long as the bet on one row
FIRST_SLICE = 4  # candidates at least, which show how far apart the losses are
# A round reads a limited number of rows, so that its time has a bound. Most candidates need one.
FIRST_ROUND, ROUND_GROWTH = 4096, 8
LAST_ROUND_SHARE = 0.25  # of the rows: beyond that, reading all of them in order is quicker
PARTS_PER_ROW = 2  # on average, beyond the one that every row has

# Seeded by the system, so that neither a table nor a seed can be related to the order of the rows.
generator = np.random.default_rng()


def is_worth_screening(work: float) -> bool:
    return work > SLICE_WORK


def round_sizes(rows: int) -> list[int]:
    sizes = [FIRST_ROUND]
    while sizes[-1] < LAST_ROUND_SHARE * rows:
        sizes.append(sizes[-1] * ROUND_GROWTH)
    return [min(size, rows) for size in sizes]


@np.errstate(all="ignore")
def count_parts(model: Model, data: Data) -> Array | None:
    """Into how many equal parts to split each row, or None to leave the rows whole.

    An outlier or a large weight gives every candidate a high loss, and such spread slows the bets.
    Parts have the same total, and vary far less. The loss of a z of 0 stands for a candidate's.
    """
    if data.size <= FIRST_ROUND or (model.classifies and data.weight is None):
        return None
    likely: Any = 1
    if not model.classifies:
        likely = maths.loss(model, np.zeros((model.sizes[-1], 1), model.dtype), data.y.T)
    if data.weight is not None:
        likely = np.where(data.weight > 0, likely * data.weight, 0)
    mean = likely.mean(dtype=np.float64)
    if not 0 < mean < np.inf:
        return None
    counts: Array = np.rint(likely * (PARTS_PER_ROW / mean)).astype(np.int64)
    counts += 1 if data.weight is None else data.weight > 0
    return counts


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
        self.total_weight = data.total_weight
        self.samples: dict[int, RowSample] = {}  # by their sizes

    def largest_slice(self, done: int) -> float:
        """A slice has only the earlier ones to beat, and about `size / done` candidates do."""
        if not self.applies:
            return math.inf
        return done * self.cheap_candidates if done else max(FIRST_SLICE, self.cheap_candidates)

    @cached_property
    def parts(self) -> tuple[Array | None, Array | None]:
        """The row of each part, if rows are split, and for each row the weight of a part."""
        weight, counts = self.data.weight, count_parts(self.backend.model, self.data)
        if counts is None:
            return None, weight
        of_part = np.divide(
            1 if weight is None else weight, counts.clip(1), dtype=self.data.y.dtype
        )
        return np.arange(len(counts), dtype=np.int32).repeat(counts), of_part

    def draw_sample(self, size: int) -> RowSample:
        owners, weight = self.parts
        population = self.data.size if owners is None else len(owners)
        picks = generator.choice(population, min(size, population), replace=False)
        rows = picks.astype(np.int32) if owners is None else owners[picks]
        return RowSample(rows, population, weight)

    def survivors(self, candidates: Matrix | Draws) -> tuple[Matrix | Draws, Array]:
        """Those that may be below the bar, and their positions."""
        positions = np.arange(len(candidates))
        sizes = round_sizes(self.data.size) if self.pays else []
        for size in sizes:
            if not len(candidates):
                break
            if size not in self.samples:
                self.samples[size] = self.draw_sample(size)
            risk = betting.RISK / len(sizes)  # each round has a sample of its own
            best_total = betting.highest_total(self.backend.model, self.bar, self.total_weight)
            kept = self.backend.screen(candidates, self.data, self.samples[size], best_total, risk)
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
