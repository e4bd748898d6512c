"""The rule by which a search drops a candidate that it has seen on only a few rows.

The candidate can still win only if its losses on all rows add up to no more than the best total so
far. Then the rows that have not been read have a mean loss of at most `break_even`. So read the
rows in a random order, and bet a share of a wealth of 1 on each that its loss is higher than that.

No loss is below 0, so no bet loses more than its stake. If the candidate can win, no bet is better
than fair. By Ville's inequality, the wealth then ever reaches 1 / RISK with a chance of at most
RISK. A candidate whose wealth does is dropped. This is the betting test of Waudby-Smith and Ramdas
(2024). A block's rows may share one `break_even`: by Maclaurin's inequality, the product of their
gains is no larger on average than if each were drawn anew.
"""

from typing import NamedTuple

import numpy as np

from numbann.kernels.model import Array, Model
from numbann.kernels.primitives import Flag, Real, real

RISK = 1e-12  # the chance that a search drops its winner
# The wealth is split evenly among these. A high stake wins soonest if losses vary little, and a
# low one survives heavy tails.
STAKES = (0.9, 0.3, 0.05)
MARGIN = 1e-4  # relative: more than rounding can change a sum of losses, or a bet's gain


class RowSample(NamedTuple):
    """Random rows, drawn without replacement, in the order of reading.

    A row may count as several equal parts, which share its weight and are drawn like rows.
    """

    rows: Array  # int32
    population: int  # the parts of all rows
    weight: Array | None  # for each row of the table, that of one part


def highest_total(model: Model, bar: float, total_weight: float) -> float:
    """A sum of weighted losses above which the mean is above the bar, however either is rounded."""
    limits = np.finfo(model.dtype)
    # A softmax rounds a row's loss as 1 + loss, and any head may flush a tiny loss to 0.
    least = 4 * limits.eps if model.head.targets.are_classes else limits.tiny / limits.eps
    return (bar * (1 + MARGIN) + float(least)) * total_weight


def break_even(best_total: Real, total_so_far: Real, rows_left: int) -> Real:
    return (best_total - total_so_far) / rows_left


def gain(relative_loss: Real, stake: float) -> Real:
    """The factor on a wealth from one row, whose loss is given as a multiple of `break_even`."""
    return real(1 - stake) + real(stake) * relative_loss


def cannot_win(best_total: Real, total_so_far: Real, wealth: Real, risk: float) -> Flag:
    """NaN decides nothing."""
    return total_so_far > best_total or wealth * risk >= 1
