"""Conformal intervals: a quantile of the out-of-fold errors, each relative to its row's spread."""

import math
from typing import NamedTuple

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular.encoding import Encoder, bent
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import FLOAT

LEAST_SPREAD, MOST_SPREAD = 0.05, 50.0  # relative to the mean error
TYPICAL_COVERAGE = 0.9
LEFT_OUT_SHARE = 0.2  # gave a mean coverage of 91% on the tuning tables


def spread_of(logits: Array) -> Array:
    """From the spread nets' members x rows x 1."""
    logarithm = np.minimum(logits[..., 0].mean(axis=0, dtype=float), math.log(MOST_SPREAD))
    return np.asarray(np.exp(logarithm) + LEAST_SPREAD)


def spread_inputs(encoded: Array, predicted: Array) -> Array:
    """Errors often grow with the target, so the standardised prediction is an input too."""
    return np.column_stack([encoded, bent(predicted.astype(FLOAT))])


def scatter_of(logits: Array, fold: Array) -> Array:
    """For each row, how far a member strays by chance from the mean of many.

    `logits` is members x rows x 1. The members that trained on a row agree more on it than they
    would on a new one. So a share of their distance from the member that left it out counts too.
    """
    rows, members = np.arange(len(fold)), len(logits)
    left_out, *trained = (logits[(fold + k) % members, rows, 0] for k in range(members))
    among = np.var(trained, axis=0, ddof=len(trained) > 1)
    return np.asarray(np.sqrt(among + LEFT_OUT_SHARE * (left_out - np.mean(trained, axis=0)) ** 2))


def gain_of_averaging(errors: Array, scatter: Array, members: int) -> float:
    """The size of the ensemble's errors, relative to the single members' out-of-fold errors.

    Averaging removes most of the members' scatter. Where that is much of the error, as it is for
    a target without noise, the out-of-fold errors alone would make the intervals too wide.
    """
    error, strayed = np.quantile([errors, scatter], TYPICAL_COVERAGE, axis=1)
    share = min(1.0, (strayed / (error or 1.0)) ** 2)
    return math.sqrt(1 - share * (members - 1) / members)


def ranked(relative_errors: Array, weight: Array | None) -> Array:
    """`Intervals.errors`."""
    order = np.argsort(relative_errors, kind="stable")
    weight = np.ones(len(order)) if weight is None else weight[order].astype(float)
    return np.array([relative_errors[order], np.cumsum(weight)])


class Intervals(NamedTuple):
    encoder: Encoder  # the pilot's: a column that does not move the target may move its noise
    spread: Ensemble
    errors: Array  # 2 x rows: the relative errors in rising order, and their cumulative weight

    def spreads(self, values: Array, predicted: Array, backend: str) -> Array:
        """Of rows with these values, columns x rows, and these standardised predictions."""
        inputs = spread_inputs(self.encoder.encode(values), predicted)
        return spread_of(self.spread.on(backend).logits(inputs))

    def quantile(self, coverage: float) -> float:
        """The new row counts too, with a weight of 1. Too few rows leave it unbounded."""
        errors, cumulative = self.errors
        rank = cumulative.searchsorted(coverage * (cumulative[-1] + 1) - 1e-9)
        return float(errors[rank]) if rank < len(errors) else math.inf
