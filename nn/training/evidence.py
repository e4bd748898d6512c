"""`l2="auto"`: MacKay's evidence rule, with the noise taken from cross-validation.

The penalty is the ratio of two variances: that of the targets' noise, over that of the weights.
Each iteration estimates both from the linearised model. That takes whatever the net has not yet
learnt for noise, so the targets of neighbouring rows give a second opinion.
"""

from itertools import pairwise

import numpy as np

from numbann.kernels.model import Array, Model
from numbann.kernels.operands import Data
from numbann.kernels.reference.passes import chunks
from numbann.training.cholesky import Cholesky
from numbann.training.least_squares import LeastSquares

PROBES = 16  # random vectors that estimate the diagonal of an inverse, for a fraction of its cost
# The linearised model takes the hidden units as given, although they too were fitted to the noise.
# So it asks for too little penalty. Factors from 3 to 6 do about equally well on noisy data.
ADAPTIVITY = 4.0
# Until the net has found the targets' shape, that shape looks like noise, and its penalty would
# flatten the net for good. So the penalty is a share of its estimate at first, and for as long as
# the net underfits. It then rises slowly.
FIRST_SHARE, FASTEST_RISE = 1e-3, 1.5
# The variance counts one more weight, of this size. So the penalty stays finite if all go to 0.
EXTRA_WEIGHT = 0.03
UNDERFIT = 2.0  # times the neighbours' estimate of the noise: an error that high is not just noise
PAIRS = 256  # of neighbours, which give that estimate to about a tenth
DEAD = 1e-3  # of a new net's scale: a unit whose weights are all below this has no gradient to grow


def noise_between_neighbours(sample: Data) -> float:
    """From the differences of nearby rows' targets. The function's slope can only add to it."""
    weight = np.ones(sample.size) if sample.weight is None else sample.weight
    X, y, weight = (each[weight > 0] for each in (sample.X, sample.y, weight))
    if not len(X):
        return np.inf
    X, rows = X - X.mean(axis=0), np.arange(0, len(X), 1 + len(X) // PAIRS)
    squares = np.einsum("ij,ij->i", X, X)
    others = np.empty_like(rows)
    for part in chunks(len(rows), 4 * len(X)):  # short enough to stay in cache
        own = squares[rows[part], None]
        distances = own + squares - 2 * X[rows[part]] @ X.T  # pairs x rows
        distances[distances <= 1e-12 * own] = np.inf  # the row itself, and its copies
        if np.isinf(distances[0]).all():  # every row is the same
            return np.inf
        others[part] = distances.argmin(axis=1)
    precision = 1 / (1 / weight[rows] + 1 / weight[others])
    return float(np.mean(precision[:, None] * (y[rows] - y[others]) ** 2))


def revive(model: Model, params: Array) -> bool:
    """Draw new inputs for hidden units that the penalty has taken to 0. Returns whether any were.

    Their outputs have no weight either, so the predictions hardly change.
    """
    scale = model.initial_scale()
    is_dead, revived = np.abs(params) < DEAD * scale, False
    for layer, following in pairwise(model.layers):
        units = model.weights(is_dead, layer).all(axis=0)
        units &= model.weights(is_dead, following).all(axis=1)
        if units.any():
            drawn = np.random.default_rng(0).uniform(-scale, scale)
            for part in (model.weights, model.biases)[: 1 + model.bias]:
                part(params, layer)[..., units] = part(drawn, layer)[..., units]
            revived = True
    return revived


class Evidence:
    """Estimates the penalty on the weights."""

    def __init__(self, model: Model, training: LeastSquares) -> None:
        self.is_weight, self.residuals = model.weight_mask(), training.count_residuals()
        self.most_noise = UNDERFIT * noise_between_neighbours(training.spread_rows())
        self.underfits = False  # as of the last update
        self.probes = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, model.n_params)).T

    def update(self, penalty: float, params: Array, loss: float, cholesky: Cholesky) -> float:
        """The next penalty, after a step to `params`, which have this summed loss.

        `cholesky` is the step's own: that of J.T W J, with the penalty and the damping as a ridge.
        """
        # From 0 to 1: how far the data determine each parameter, where the ridge does the rest.
        inverse_diagonal = (self.probes * cholesky.solve(self.probes)).mean(axis=1)
        determined = 1 - cholesky.ridge * inverse_diagonal
        # Generalised cross-validation gives the squared error on rows that were left out. Unlike
        # the error on the training rows, it does not vanish once the net can interpolate them.
        freedom = max(1.0, self.residuals - determined.sum())
        noise = 2 * loss * self.residuals / freedom**2

        weights, count = params[self.is_weight], max(0.0, determined[self.is_weight].sum())
        variance = (weights @ weights + EXTRA_WEIGHT**2) / (count + 1)
        estimate = float(ADAPTIVITY * noise / variance)
        self.underfits = noise > self.most_noise
        may_rise = penalty > 0 and not self.underfits
        return min(estimate, FASTEST_RISE * penalty) if may_rise else FIRST_SHARE * estimate
