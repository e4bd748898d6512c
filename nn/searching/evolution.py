"""An evolution strategy: mirrored sampling, rank weights, and Adam on the estimated gradient."""

import cmath
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from numbann.checks import arrays
from numbann.checks.arguments import choice, integer, positive
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array, allocate
from numbann.kernels.operands import Data, Draws, Matrix
from numbann.kernels.steps import ADAM, Settings, State, step_coefficients
from numbann.progress import Monitor
from numbann.searching.search import candidate_cost, evaluate
from numbann.training.optimizers import Cosine

Objective = str | Callable[[Array], Any]
# For each candidate its objective, loss and accuracy, and a cost by which it ranks.
Judge = Callable[[Draws], tuple[Array, Array, Array, Array]]

LARGEST_MOVE = 1e9  # for noise and step: far more could overflow a parameter


class Tuning(NamedTuple):
    """The arguments of `Network.evolve` whose defaults depend on the kind of problem."""

    population: int
    noise: float
    step: float

    def overridden(self, population: int | None, noise: float | None, step: float | None) -> Self:
        return type(self)(
            self.population if population is None else integer(population, "population", 2, 2**24),
            self.noise if noise is None else positive(noise, "noise", LARGEST_MOVE),
            self.step if step is None else positive(step, "step", LARGEST_MOVE),
        )


DEFAULTS = Tuning(population=50, noise=0.02, step=0.08)


class EvolutionResult(NamedTuple):
    """The best candidate that was evaluated, and the best objective up to each generation.

    Under a fitness function, the objective is the fitness.
    """

    objective: float
    loss: float
    accuracy: float
    generation: int
    history: Array

    @property
    def fitness(self) -> float:
        """Minus the loss: what a `fitness` function gave, in its own sign."""
        return 0.0 - self.loss


def score_judge(backend: Backend, data: Data, objective: str) -> Judge:
    work = candidate_cost(backend.model, data)

    def judge(draws: Draws) -> tuple[Array, Array, Array, Array]:
        loss, accuracy = evaluate(backend, draws, data, work)
        if objective == "loss":
            return loss, loss, accuracy, loss
        # NumPy orders complex numbers by real and then imaginary part: the loss breaks ties.
        cost = -accuracy.astype(complex)
        cost.imag = loss
        cost[np.isinf(loss)] = np.inf
        return accuracy, loss, accuracy, cost

    return judge


def function_judge(backend: Backend, X: Matrix, function: Callable[[Array], Any]) -> Judge:
    model = backend.model

    def judge(draws: Draws) -> tuple[Array, Array, Array, Array]:
        count, name = len(draws), "the population"
        members = allocate((count, model.n_params), model.dtype, name)
        backend.sample(draws, members)
        outputs = backend.forward(members, X)
        cost = arrays.numeric(function(outputs), "the objective's result").astype(float)
        if cost.shape != (count,):
            raise ValueError(
                f"objective must return one number for each of the {count} members whose outputs "
                f"it gets, not an array of shape {cost.shape}"
            )
        return cost, cost, np.full(count, np.nan), cost

    return judge


def make_judge(
    backend: Backend, objective: Objective | None, X: Any, y: Any, sample_weight: Any
) -> Judge:
    if callable(objective):
        if sample_weight is not None:
            raise ValueError("sample_weight does not reach an objective function: apply it there")
        unlabelled = Data(arrays.features(X, backend), np.empty((0, 0)))
        return function_judge(backend, backend.place(unlabelled).X, objective)
    objective = "loss" if objective is None else objective
    choice(objective, "objective, unless it is a function,", ("loss", "accuracy"))
    if objective == "accuracy" and not backend.model.classifies:
        raise ValueError("objective='accuracy' needs a softmax or sigmoid output")
    data = backend.place(arrays.dataset(backend, X, y, sample_weight))
    return score_judge(backend, data, objective)


def rank_differences(cost: Array, dtype: np.dtype[Any]) -> Array:
    """For each mirrored pair, twice its difference in rank. Equal costs share a rank."""
    ordered = cost.copy()
    ordered.sort()
    ranks = ordered.searchsorted(cost, "left") + ordered.searchsorted(cost, "right")
    return (ranks[0::2] - ranks[1::2]).astype(dtype)


class Strategy:
    """The candidates of each generation, and the steps of their mean, which is candidate 0."""

    def __init__(self, backend: Backend, start: Array, key: int, tuning: Tuning) -> None:
        population, noise, step = tuning
        model, pairs = backend.model, (population + 1) // 2
        self.backend, self.schedule = backend, Cosine(step)
        scale = model.initial_scale() * noise
        self.draws = Draws(start.copy(), scale, key, 0, 2 * pairs + 1, True, True)
        self.moments = np.zeros((2, len(start)), model.dtype)
        # The gradient is a mean over candidates of ranks from 0 to 1. The rate counts in noises.
        self.settings = Settings(rule=ADAM, rows=1, batch_size=1, mean_weight=8 * pairs**2)
        self.state = State(current_rate=1 / noise)

    def advance(self, differences: Array, generation: int, generations: int) -> None:
        """Move the mean by each pair's difference in cost, and go on to the next generation."""
        draws, state = self.draws, self.state
        state.steps = generation
        step = step_coefficients(self.settings, state, self.schedule(generation / generations))
        self.backend.move_center(draws, differences, self.moments, step)
        draws.key = (draws.key + 1) % 2**64


def evolve(strategy: Strategy, params: Array, judge: Judge, monitor: Monitor) -> EvolutionResult:
    """Run `monitor.total` generations from `params`, and leave the best candidate there."""
    backend, draws, generations = strategy.backend, strategy.draws, monitor.total
    lowest: Any = np.inf
    best, winner = (np.nan, np.nan, np.nan, 0), None
    history: list[float] = []
    try:
        for generation in range(generations + 1):
            if generation == generations:  # only the last mean is left to evaluate
                draws.count = 1
            objective, loss, accuracy, cost = judge(draws)
            i = int(cost.argmin())  # the first NaN, if there is one
            if not cmath.isfinite(cost.item(i)):
                cost = np.where(np.isfinite(cost), cost, np.inf)
                i = int(cost.argmin())
            if cost[i] < lowest:
                lowest, winner = cost[i], draws[i : i + 1]
                winner.center = draws.center.copy()
                best = (objective.item(i), loss.item(i), accuracy.item(i), generation)
                if monitor.callback is not None:  # which may look at `params`
                    backend.sample(winner, params[None])
            if generation == generations:
                history[-1] = best[0]
                break
            history.append(best[0])
            strategy.advance(rank_differences(cost[1:], params.dtype), generation, generations)
            if monitor.stops_at(generation + 1, best[1]):
                break
    finally:
        monitor.close()
        if winner is not None:
            backend.sample(winner, params[None])
    if winner is None:
        raise ValueError(
            "every candidate's objective is NaN or infinite: check the scale of params and of X"
        )
    return EvolutionResult(*best, np.array(history))
