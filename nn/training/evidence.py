"""`l2="auto"`: MacKay's evidence rule, with the noise taken from cross-validation.

The penalty is the ratio of two variances: that of the targets' noise, over that of the weights.
Each iteration estimates both from the linearised model.
"""

import numpy as np

from numbann.kernels.model import Array, Model
from numbann.training.cholesky import Cholesky

PROBES = 16  # random vectors that estimate the diagonal of an inverse, for a fraction of its cost
# The linearised model takes the hidden units as given, although they too were fitted to the noise.
# So it asks for too little penalty. Factors from 3 to 6 do about equally well on noisy data.
ADAPTIVITY = 4.0
# Until the net has found the targets' shape, that shape looks like noise, and its penalty would
# flatten the net for good. So the penalty starts at a share of its estimate, and rises slowly.
FIRST_SHARE, FASTEST_RISE = 1e-3, 1.5
# The variance counts one more weight, of this size. So the penalty stays finite if all go to 0.
EXTRA_WEIGHT = 0.03


class Evidence:
    """Estimates the penalty on the weights."""

    def __init__(self, model: Model, residuals: int) -> None:
        self.is_weight, self.residuals = model.weight_mask(), residuals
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
        return min(estimate, FASTEST_RISE * penalty if penalty else FIRST_SHARE * estimate)
