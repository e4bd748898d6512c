"""Conformal intervals: a quantile of the out-of-fold errors, each relative to its row's spread."""

import math
from typing import NamedTuple

import numpy as np

from numbann.kernels.model import Array
from numbann.tabular.encoding import Encoder, bent
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import FLOAT

LEAST_SPREAD, MOST_SPREAD = 0.05, 50.0  # relative to the mean error
FEWEST_PROBES, MOST_PROBES = 30, 1000
DOUBT = 15  # in probes: a few of them narrow the intervals less


def spread_of(logits: Array) -> Array:
    """From the spread nets' members x rows x 1."""
    logarithm = np.minimum(logits[..., 0].mean(axis=0, dtype=float), math.log(MOST_SPREAD))
    return np.asarray(np.exp(logarithm) + LEAST_SPREAD)


def spread_inputs(encoded: Array, predicted: Array) -> Array:
    """Errors often grow with the target, so the standardised prediction is an input too."""
    return np.column_stack([encoded, bent(predicted.astype(FLOAT))])


def probe_count(rows: int) -> int:
    """Rows that two members leave out, to show how far members differ on new rows."""
    return min(rows // 8, MOST_PROBES) if rows >= 8 * FEWEST_PROBES else 0


def scatter_of(ensemble: Ensemble, X: Array, fold: Array) -> Array:
    """For each probe, a draw of how far a member strays from the mean of many."""
    next_fold = (fold + 1) % len(ensemble.params)
    difference = ensemble.out_of_fold(X, fold)[:, 0] - ensemble.out_of_fold(X, next_fold)[:, 0]
    return np.asarray(np.abs(difference) / math.sqrt(2))


def gain_of_averaging(errors: Array, scatter: Array, members: int) -> float:
    """The size of the ensemble's errors, relative to the single members' out-of-fold errors.

    Both arrays are of the probes. Averaging removes most of the members' scatter. Where that is
    much of the error, as it is for a target without noise, intervals would otherwise be too wide.
    """
    share = min(1.0, (scatter.sum() / (errors.sum() or 1.0)) ** 2)
    share *= len(errors) / (len(errors) + DOUBT)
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
