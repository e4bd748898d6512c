"""One call of `fit` or `partial_fit`, in steps that `fit_many` can interleave with other fits'."""

from dataclasses import dataclass
from typing import Any, Self

from numbann.estimators.diagnosis import diagnose
from numbann.estimators.internals import Internals
from numbann.estimators.lbfgs import Lbfgs
from numbann.estimators.lm import Lm
from numbann.estimators.problem import Dataset, Problem, pose
from numbann.estimators.stochastic import Stochastic
from numbann.network import Network
from numbann.training.scaling import last_layer

SOLVERS: dict[str, type[Lbfgs | Stochastic]] = {
    "adam": Stochastic,
    "sgd": Stochastic,
    "lbfgs": Lbfgs,
    "lm": Lm,
}


class Snapshot:
    """An estimator's attributes. As a context, it puts them back if the block fails."""

    def __init__(self, estimator: Any) -> None:
        self.estimator, self.attributes = estimator, estimator.__dict__.copy()

    def restore(self) -> None:
        self.estimator.__dict__ = self.attributes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.restore()


@dataclass(slots=True, eq=False)
class Fitting:
    """A fit that is ready to solve."""

    estimator: Any
    problem: Problem
    solver: Lbfgs | Stochastic
    before: Snapshot

    def complete(self) -> None:
        try:
            self.solver.solve()
        except BaseException:
            self.salvage()
            raise
        self.record()
        self.judge()

    def salvage(self) -> None:
        """After Ctrl-C the estimator holds whole weights: its old ones, if no step was taken."""
        if self.solver.has_stepped or "coefs_" not in self.before.attributes:
            self.record()
        else:
            self.before.restore()

    def record(self) -> None:
        """Put what the solver has reached on the estimator."""
        estimator, problem, model = self.estimator, self.problem, self.problem.backend.model
        optimizer, old = self.solver.record(), estimator._internals
        link = estimator._link() if problem.incremental else None
        internals = Internals(
            link, old.labels, problem.scale, problem.stream, optimizer, old.generator
        )
        params = problem.params
        if problem.scale:
            params = params.copy()  # `judge` needs the standardised ones
            problem.scale.restore(last_layer(model, params))
        if link and link.network.model is model:
            link.network.params[:], estimator._internals = params, internals
        else:  # `fit` leaves the old network whole, so that `fit_many` can go back to it
            estimator._adopt(Network.from_model(model, params, estimator.backend), internals)

    def judge(self) -> None:
        """Raise or warn about how training went."""
        loss = self.solver.judge()
        if not self.problem.incremental:
            diagnose(self.problem, self.estimator._internals.link.network, loss)


def prepare(estimator: Any, dataset: Dataset, incremental: bool = False) -> Fitting:
    """Check everything and ready the solver. If that fails, the estimator is as it was."""
    with Snapshot(estimator) as before:
        problem = pose(estimator, dataset, incremental)
        solver = SOLVERS[estimator.solver](estimator, problem)
    return Fitting(estimator, problem, solver, before)
