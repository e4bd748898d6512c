"""An evolution strategy: mirrored sampling, rank weights, and Adam on the estimated gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbann import inputs
from numbann.arguments import choice
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array
from numbann.kernels.operands import Data, Draws, Matrix
from numbann.kernels.reference.maths import adam
from numbann.kernels.run import ADAM, DEFAULTS, step_size
from numbann.optimizers import Cosine
from numbann.progress import Monitor
from numbann.search import evaluate

Objective = str | Callable[[Array], Any]
# For each candidate its objective, loss and accuracy, and a cost by which it ranks.
Judge = Callable[[Draws], tuple[Array, Array, Array, Array]]

SETTINGS = DEFAULTS | {"rule": ADAM}
LARGEST_MOVE = 1e9  # for noise and step: far more could overflow a parameter


class EvolutionResult(NamedTuple):
    """The best candidate that was evaluated, and the best objective up to each generation."""

    objective: float
    loss: float
    accuracy: float
    generation: int
    history: Array


def score_judge(backend: Backend, data: Data, objective: str) -> Judge:
    def judge(draws: Draws) -> tuple[Array, Array, Array, Array]:
        loss, accuracy = evaluate(backend, draws, data)
        if objective == "loss":
            return loss, loss, accuracy, loss
        # NumPy orders complex numbers by real and then imaginary part: the loss breaks ties.
        cost = -accuracy.astype(complex)
        cost.imag = loss
        return accuracy, loss, accuracy, cost

    return judge


def function_judge(backend: Backend, X: Matrix, function: Callable[[Array], Any]) -> Judge:
    model = backend.model

    def judge(draws: Draws) -> tuple[Array, Array, Array, Array]:
        count, name = len(draws), "the population"
        members = inputs.allocate((count, model.n_params), model.dtype, name)
        outputs = inputs.allocate((count, X.shape[0], model.sizes[-1]), model.dtype, name)
        backend.sample(draws, members)
        backend.forward(members, X, outputs)
        cost = inputs.numeric(function(outputs), "the objective's result").astype(float)
        if cost.shape != (count,):
            raise ValueError(
                f"objective must return one number for each of the {count} members whose outputs "
                f"it gets, not an array of shape {cost.shape}"
            )
        return cost, cost, np.full(count, np.nan), cost

    return judge


def make_judge(backend: Backend, objective: Objective, X: Any, y: Any, sample_weight: Any) -> Judge:
    if callable(objective):
        if sample_weight is not None:
            raise ValueError("sample_weight does not reach an objective function: apply it there")
        unlabelled = Data(inputs.features(X, backend), np.empty((0, 0)))
        return function_judge(backend, backend.place(unlabelled).X, objective)
    choice(objective, "objective, unless it is a function,", ("loss", "accuracy"))
    if objective == "accuracy" and not backend.model.classifies:
        raise ValueError("objective='accuracy' needs a softmax or sigmoid output")
    data = backend.place(inputs.dataset(backend, X, y, sample_weight))
    return score_judge(backend, data, objective)


def pair_weights(cost: Array, dtype: np.dtype[Any]) -> Array:
    """For each mirrored pair, its difference in rank. Equal costs share a rank."""
    ordered = cost.copy()
    ordered.sort()
    ranks = ordered.searchsorted(cost, "left") + ordered.searchsorted(cost, "right")
    return np.multiply(ranks[0::2] - ranks[1::2], 0.5 / len(cost) ** 2, dtype=dtype)


def evolve(
    backend: Backend,
    params: Array,
    judge: Judge,
    key: int,
    pairs: int,
    noise: float,
    step: float,
    monitor: Monitor,
) -> EvolutionResult:
    """Run `monitor.total` generations from `params`, which holds the best so far throughout."""
    model, generations, schedule = backend.model, monitor.total, Cosine(step)
    scale, mean = model.initial_scale(), params.copy()
    spread, moments = scale * noise, np.zeros((2, len(params)), model.dtype)
    lowest: Any = np.inf
    best = (np.nan, np.nan, np.nan, 0)
    history: list[float] = []
    with monitor:
        for generation in range(generations + 1):
            # Candidate 0 is the mean. After the last generation, it alone is left to evaluate.
            count = 2 * pairs + 1 if generation < generations else 1
            draws = Draws(mean, spread, (key + generation) % 2**64, 0, count, True, True)
            objective, loss, accuracy, cost = judge(draws)
            cost = np.where(np.isfinite(cost), cost, np.inf)
            i = int(cost.argmin())
            if cost[i] < lowest:
                backend.sample(draws[i : i + 1], params[None])
                lowest = cost[i]
                best = (float(objective[i]), float(loss[i]), float(accuracy[i]), generation)
            if generation == generations:
                history[-1] = best[0]
                break
            history.append(best[0])
            gradient = backend.weigh_noise(draws, pair_weights(cost[1:], model.dtype))
            rate, epsilon = step_size(SETTINGS, schedule(generation / generations), generation + 1)
            betas = SETTINGS["beta1"], SETTINGS["beta2"]
            mean += scale * adam(gradient, moments, rate, betas, epsilon)
            if monitor.stops_at(generation + 1, best[1]):
                break
    if lowest == np.inf:
        raise ValueError(
            "every candidate's objective is NaN or infinite: check the scale of params and of X"
        )
    return EvolutionResult(*best, np.array(history))
