"""Spares a search most of the rows: decides when to screen candidates, and on which rows.

The rule itself is in `kernels/betting.py`. The choices here change only a search's time.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from numbann.kernels import betting
from numbann.kernels.betting import RowSample
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data, Draws, Matrix
from numbann.kernels.reference import maths
from numbann.kernels.reference.passes import chunks, weighted

FEWEST_ROWS = 128  # with fewer, the first look at a candidate has read most of them
SLICE_WORK = 2e8  # multiply-adds that outlast the Python around a slice
BET_COST = 400  # multiply-adds that take as long as the bet on one row
PREPARING_COST = 5000  # ... and as drawing or splitting one row in NumPy
SPLITTING_GAIN = 20  # splitting rows saves about one part in this many of scoring all in full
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


def random_order(population: int, size: int) -> Array:
    """Different numbers below `population`: `size` of them, or all, or a few fewer."""
    if population <= ROUND_GROWTH * size:
        return generator.choice(population, min(size, population), replace=False)
    # `choice` would take memory for the whole population.
    return generator.permutation(np.unique(generator.integers(population, size=size)))


def likely_losses(model: Model, data: Data) -> Iterator[Array]:
    """The rows' weighted losses, a chunk at a time. A z of 0 stands for a candidate's."""
    z = np.zeros((model.sizes[-1], 1))
    for rows in chunks(data.size, model.target_columns):
        losses = 1.0 if model.classifies else maths.loss(model, z, data.y[rows].T)
        yield weighted(np.asarray(losses), None if data.weight is None else data.weight[rows])


@np.errstate(all="ignore")
def split_rows(model: Model, data: Data) -> tuple[Array, Array] | None:
    """The row of each part, and for each row the weight of a part. None leaves the rows whole.

    An outlier or a large weight gives every candidate a high loss, and such spread slows the bets.
    Equal parts of such a row have the same total, and vary far less.
    """
    if data.size <= FIRST_ROUND or (model.classifies and data.weight is None):
        return None
    mean = sum(losses.sum(dtype=np.float64) for losses in likely_losses(model, data)) / data.size
    if not 0 < mean < np.inf:
        return None
    extra = (np.rint(losses / mean * PARTS_PER_ROW) for losses in likely_losses(model, data))
    counts = np.concatenate([each.astype(np.uint32) for each in extra])
    counts += 1 if data.weight is None else data.weight > 0
    owners = np.arange(data.size, dtype=np.int32).repeat(counts)
    weight = 1 if data.weight is None else data.weight
    return owners, np.divide(weight, counts.clip(1), dtype=model.dtype)


class Screen:
    """Follows one search through its slices. `cost` is that of scoring a candidate in full."""

    def __init__(self, backend: Backend, data: Data, cost: int, candidates: int) -> None:
        self.backend, self.data, self.cost, self.candidates = backend, data, cost, candidates
        self.applies = (
            backend.can_screen and backend.model.head.never_negative and data.size >= FEWEST_ROWS
        )
        self.bar, self.pays = math.inf, False
        self.total_weight = data.total_weight
        self.samples: dict[int, RowSample] = {}  # by their sizes

    def largest_slice(self, done: int) -> float:
        """The bar stands still during a slice, so a long one has more candidates that pass it.

        Of `factor * done` candidates, about `factor` beat the best of the first `done`.
        """
        if not self.applies:
            return math.inf
        factor = max(1, int(SLICE_WORK / self.cost))
        return factor * done if done else max(FIRST_SLICE, factor)

    def repays(self, candidates: int, rows: int) -> bool:
        """Whether scoring these candidates in full is more work than preparing so many rows."""
        return candidates * self.cost > rows * PREPARING_COST

    @cached_property
    def parts(self) -> tuple[Array, Array] | None:
        is_worth_it = self.repays(self.candidates // SPLITTING_GAIN, self.data.size)
        return split_rows(self.backend.model, self.data) if is_worth_it else None

    def draw_sample(self, size: int) -> RowSample:
        if self.parts is None:
            rows = random_order(self.data.size, size).astype(np.int32)
            return RowSample(rows, self.data.size, self.data.weight)
        owners, weight = self.parts
        return RowSample(owners[random_order(len(owners), size)], len(owners), weight)

    def survivors(self, candidates: Matrix | Draws) -> tuple[Matrix | Draws, Array]:
        """Those that may be below the bar, and their positions."""
        positions = np.arange(len(candidates))
        sizes = round_sizes(self.data.size) if self.pays else []
        for size in sizes:
            is_ready = size == sizes[0] or size in self.samples
            if not len(candidates) or not (is_ready or self.repays(len(candidates), size)):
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
            slowdown = 1 + BET_COST * self.data.size / self.cost
            least_gap = 2 * slowdown * math.log(1 / betting.RISK) / self.data.size
            close = self.bar * (1 + least_gap)
            self.pays = bool(2 * np.count_nonzero(losses <= close) <= candidates)
