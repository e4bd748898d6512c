"""The lbfgs solver: SciPy's L-BFGS-B on the kernels' loss and gradient."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from numbann.estimators.problem import Problem
from numbann.kernels.model import Array
from numbann.training.cholesky import one_blas_thread

# SciPy's default: it also stops once a step lowers the loss by no more than this share.
FTOL = 1e7 * math.ulp(1.0)


class Lbfgs:
    def __init__(self, estimator: Any, problem: Problem) -> None:
        if estimator.dropout or problem.validation is not None:
            raise ValueError("dropout and X_val need solver='sgd' or 'adam', not 'lbfgs'")
        self.estimator, self.problem = estimator, problem
        self.loss, self.iterations, self.failure = math.nan, 0, None

    @property
    def has_stepped(self) -> bool:
        return self.iterations > 0

    def solve(self) -> None:
        estimator, problem = self.estimator, self.problem
        backend, params, scale = problem.backend, problem.params, problem.loss_scale
        data, l2 = backend.place(problem.data), np.zeros(len(params))
        for layer in backend.model.layers:
            backend.model.weights(l2, layer)[...] = problem.alpha / data.total_weight

        def objective(x: Array) -> tuple[float, Array]:
            loss, gradient = backend.gradient(x.astype(params.dtype, copy=False), data)
            pull = l2 * x
            return scale * loss + 0.5 * float(pull @ x), scale * gradient + pull

        def keep(intermediate_result: Any) -> None:
            if math.isfinite(intermediate_result.fun):
                params[:], self.loss = intermediate_result.x, intermediate_result.fun
            self.iterations += 1
            if estimator.verbose:
                print(f"Iteration {self.iterations}, loss = {intermediate_result.fun:.8f}")

        options = {
            "maxiter": estimator.max_iter,
            "maxfun": estimator.max_fun,
            "gtol": estimator.tol,
            "ftol": min(estimator.tol, FTOL),
        }
        with one_blas_thread, np.errstate(all="ignore"):
            start = params.astype(np.float64)
            result = minimize(
                objective, start, method="L-BFGS-B", jac=True, callback=keep, options=options
            )
        self.failure = None if result.success else result.message
        if not self.iterations:
            self.loss = float(result.fun)

    def record(self) -> None:
        self.estimator.loss_, self.estimator.n_iter_ = self.loss, self.iterations

    def judge(self) -> float:
        """Raise or warn, and return the training loss of the weights."""
        if not math.isfinite(self.loss):
            raise ValueError(
                "The loss is not finite: X or y is on too large a scale. Standardise them."
            )
        if self.failure is not None:
            warnings.warn(
                f"lbfgs has not converged after {self.iterations} iterations ({self.failure}). "
                "Raise max_iter or max_fun, or standardise the data.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return self.loss
