"""The lm solver: Levenberg-Marquardt, with the curves and the early stopping of sgd and adam."""

import math
from typing import Any

from numbann.estimators.problem import Problem
from numbann.estimators.stochastic import Stochastic
from numbann.kernels import steps
from numbann.kernels.operands import Data
from numbann.training import levenberg_marquardt
from numbann.training.driver import OptimizerState

DEFAULT_ALPHA = 1e-4  # scikit-learn's, which here stands for a penalty that is set from the data


class Lm(Stochastic):
    def __init__(self, estimator: Any, problem: Problem) -> None:
        levenberg_marquardt.check(problem.backend.model, estimator.backend, estimator.dropout)
        super().__init__(estimator, problem)
        settings, patience = self.member.settings, estimator.n_iter_no_change
        settings.batch_l2, settings.adaptive = 0.0, False
        if settings.watch == steps.LOSS:  # the method has its own rule, with a relative `tol`
            settings.patience = math.inf
        settings.l2 = problem.alpha / self.member.data.total_weight
        is_auto = estimator.alpha == DEFAULT_ALPHA
        options = levenberg_marquardt.Options(estimator.backend, is_auto, estimator.tol, patience)
        self.member.make_trainer = options.trainer

    def _earlier_state(self) -> OptimizerState | None:
        """Only a warm start has kept one."""
        state: OptimizerState | None = self.estimator._internals.optimizer
        return state

    def _order(self, data: Data, settings: steps.Settings) -> tuple[Data, int, Any]:
        """A step is on all rows, so they need no order."""
        return data, 0, None
