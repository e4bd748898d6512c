"""`l2="auto"`: MacKay's evidence rule, with the noise taken from cross-validation.

A penalty is the ratio of two variances: that of the targets' noise, over that of the weights. Each
iteration estimates both from the linearised model, with a variance for each layer's W.
"""

import numpy as np

from numbann.cholesky import Cholesky
from numbann.kernels.model import Array, Model

PROBES = 16  # random vectors that estimate the diagonal of an inverse, for a fraction of its cost
# The linearised model takes the hidden units as given, although they too were fitted to the noise.
# So it asks for too little penalty, and this factor makes up for that.
ADAPTIVITY = 2.0
# Until the net has found the targets' shape, that shape looks like noise, and its penalty would
# flatten the net for good. So a penalty starts at a share of its estimate, and rises slowly.
FIRST_SHARE, FASTEST_RISE = 1e-3, 1.5
# Each layer counts one more weight than it has, of this share of its initial scale. That keeps the
# penalty finite on a layer whose weights go to 0.
PRIOR_WEIGHT = 0.1


class Evidence:
    """Estimates the penalty of each parameter, times `strength`. Biases get none."""

    def __init__(self, model: Model, residuals: int, strength: float) -> None:
        self.model, self.residuals, self.strength = model, residuals, strength
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, model.n_params))
        self.probes = signs.T
        # The initial weights are uniform, so their variance is a third of the squared bound.
        self.prior_squares = (PRIOR_WEIGHT * model.initial_scale()) ** 2 / 3

    def update(self, penalty: Array, params: Array, loss: float, cholesky: Cholesky) -> Array:
        """The next penalty, after a step to `params`, which have this loss.

        `cholesky` is the step's own: that of J.T W J, with the penalty and the damping as a ridge.
        """
        # From 0 to 1: how far the data determine each parameter, where the ridge does the rest.
        inverse_diagonal = (self.probes * cholesky.solve(self.probes)).mean(axis=1)
        determined = 1 - cholesky.ridge * inverse_diagonal
        # Generalised cross-validation gives the squared error on rows that were left out. Unlike
        # the error on the training rows, it does not vanish once the net can interpolate them.
        freedom = max(1.0, self.residuals - determined.sum())
        noise = 2 * loss * self.residuals / freedom**2

        model, estimate = self.model, np.zeros(len(params))
        for layer in model.layers:
            count = max(0.0, model.weights(determined, layer).sum()) + 1
            squares = np.square(model.weights(params, layer)).sum()
            variance = (squares + self.prior_squares[layer.offset]) / count
            model.weights(estimate, layer)[...] = self.strength * ADAPTIVITY * noise / variance
        ceiling = np.where(penalty > 0, FASTEST_RISE * penalty, FIRST_SHARE * estimate)
        return np.minimum(estimate, ceiling)
