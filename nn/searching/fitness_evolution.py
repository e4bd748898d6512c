"""Evolution under a fitness function, which as in a control task may be noisy or have plateaus.

The strategy is a separable natural evolution strategy on mirrored pairs: the better candidates
of a generation pull the mean towards themselves, and the noise of each parameter towards theirs.
"""

import math
from collections import deque

import numpy as np

from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array
from numbann.kernels.operands import Draws
from numbann.progress import Monitor
from numbann.searching.evolution import LARGEST_MOVE, EvolutionResult, Tuning
from numbann.searching.fitness import SLICE_VALUES, Fitness
from numbann.searching.search import NO_FINITE_FITNESS
from numbann.searching.selection import Entry, Standings, play_off
from numbann.training.optimizers import Cosine

DEFAULTS = Tuning(population=100, noise=0.6, step=0.6)

MOMENTUM = 0.5  # averages a few generations, each of which may have had a single start
NOISE_RATE = 0.2  # over the root of the number of parameters: a generation's change in log noise
WIDENING = 1.3  # the factor on all the noise, for a generation on a plateau or a straight slope
PLATEAU = 0.75  # the share of candidates that tie on one
WIDEST_ON_PLATEAU = 30.0  # units are saturated by then, so more noise would find nothing new
CHECKPOINTS = 4  # earlier means in the play-off, spread over the second half of the run


def is_plateau(cost: Array) -> bool:
    """Whether most candidates tie, and so say little about where to go."""
    middle = np.sort(cost)[len(cost) // 2]
    return bool(middle < np.inf and np.count_nonzero(cost == middle) >= PLATEAU * len(cost))


@np.errstate(over="ignore", under="ignore", invalid="ignore")
def utilities(cost: Array) -> Array:
    """Each candidate's weight: 1 for the best, 1/2 for the median, 1/4 twice as far behind, ...

    Ranks would give a rare success, such as a pendulum's first swing up, no more weight than a
    lucky start. The costs themselves would let a few huge penalties drown the rest. A failure has
    an infinite cost.
    """
    gap = cost - cost.min()
    median = np.sort(gap)[len(gap) // 2]
    if median == 0:  # most are as good as the best
        return np.where(gap == 0, 1.0, 0.0)
    if not np.isfinite(median):  # most have failed
        return np.where(np.isfinite(gap), 1.0, 0.0)
    return np.exp2(-gap / median)  # type: ignore[no-any-return]


def normalized(vector: Array) -> Array:
    """With a root mean square of 1, unless it is all zeros."""
    size = math.sqrt(np.square(vector).mean())
    return vector / size if size else vector


class AdaptiveStrategy:
    """The candidates of each generation, the steps of their mean, and the changes of their noise.

    A parameter's noise and step are multiples of its `unit`, which starts as the scale of its
    layer's initial weights. The `width` multiplies all units. Both stay fixed unless `adapts`.
    """

    def __init__(
        self, backend: Backend, start: Array, key: int, tuning: Tuning, adapts: bool
    ) -> None:
        self.backend, self.tuning, self.adapts = backend, tuning, adapts
        self.pairs = (tuning.population + 1) // 2
        self.unit, self.width = backend.model.initial_scale(), 1.0
        self.velocity = np.zeros_like(start)
        scale = tuning.noise * self.unit
        self.draws = Draws(start.copy(), scale, key, 0, 2 * self.pairs + 1, True, True)

    def gradients(self, utility: Array) -> tuple[Array, Array]:
        """The directions in which the mean, and the log of the noise, raise the utility."""
        center = self.draws.center
        added, subtracted = utility.astype(center.dtype).reshape(-1, 2).T
        differences, sums = added - subtracted, added + subtracted
        sums -= sums.mean()
        # Pair k has the standard noise number k, from 1. It is drawn again, a slice at a time.
        zeros, ones = np.zeros_like(center), np.ones_like(center)
        standard = Draws(zeros, ones, self.draws.key, 1, self.pairs, normal=True)
        of_mean, of_noise = zeros.copy(), zeros.copy()
        slice_rows = max(1, SLICE_VALUES // len(center))
        for first in range(0, self.pairs, slice_rows):
            rows = slice(first, first + slice_rows)
            noise = np.empty((len(sums[rows]), len(center)), center.dtype)
            self.backend.sample(standard[rows], noise)
            # Not `@`, whose last bits can depend on the number of threads.
            of_mean += np.einsum("k,kp->p", differences[rows], noise)
            of_noise += np.einsum("k,kp,kp->p", sums[rows], noise, noise)
        return normalized(of_mean), normalized(of_noise)

    def advance(self, cost: Array, elapsed: float) -> None:
        """Go on to the next generation, given the pairs' costs and the share of the run done."""
        draws, fading = self.draws, Cosine(1.0)(elapsed)
        of_mean, of_noise = self.gradients(utilities(cost))
        # With more parameters than pairs, a gradient is mostly noise, which dilutes agreement.
        dilution = math.sqrt(1 + len(of_mean) / self.pairs)
        agreement = dilution * float((of_mean * self.velocity).mean())
        self.velocity += (1 - MOMENTUM) * (of_mean - self.velocity)
        draws.center += self.tuning.step * fading * self.width * self.unit * self.velocity
        draws.key = (draws.key + 1) % 2**64
        if not self.adapts:
            return
        rate = fading * NOISE_RATE / math.sqrt(len(self.unit))
        self.unit = np.minimum(self.unit * np.exp(rate * of_noise), LARGEST_MOVE)
        if not is_plateau(cost):
            # Steps that agree are too short, and steps that turn back are too long. So the way
            # to a far optimum takes only as many generations as the logarithm of its length.
            self.width = min(max(self.width * WIDENING**agreement, 1.0), LARGEST_MOVE)
        elif self.width < WIDEST_ON_PLATEAU:
            self.width = min(self.width * WIDENING, WIDEST_ON_PLATEAU)
        draws.scale = self.tuning.noise * self.width * self.unit


def evaluate_generation(strategy: AdaptiveStrategy, fitness: Fitness, leader: Entry) -> Array:
    """The fitness of the mean, of the mirrored pairs, and last of the leader."""
    draws = strategy.draws

    def fill(rows: slice, out: Array) -> None:
        drawn = draws[rows]
        if len(drawn):
            strategy.backend.sample(drawn, out[: len(drawn)])
        out[len(drawn) :] = leader.params

    return fitness(len(draws) + 1, fill)


def evolve(
    strategy: AdaptiveStrategy, params: Array, fitness: Fitness, monitor: Monitor
) -> EvolutionResult:
    """Run `monitor.total` generations from `params`, which hold the leader throughout."""
    backend, draws, generations = strategy.backend, strategy.draws, monitor.total
    if not np.isfinite(params).all():
        raise NonFiniteError.of("params", params.dtype)
    start = Entry(params.copy(), 0)
    standings, history = Standings(start), []
    checkpoints: deque[Entry] = deque(maxlen=CHECKPOINTS)
    with monitor:
        for generation in range(generations):
            values = evaluate_generation(strategy, fitness, standings.leader)
            cost = np.where(np.isnan(values), np.inf, -values)[:-1]
            best = int(cost.argmin())
            if cost[best] < -standings.best_seen.fitness:
                standings.best_seen = Entry(np.empty_like(params), generation, values.item(best))
                backend.sample(draws[best : best + 1], standings.best_seen.params[None])
            mean = Entry(draws.center.copy(), generation)
            standings.record(values, mean)
            params[:] = standings.leader.params
            history.append(standings.leader.fitness)
            if generation % math.ceil(generations / (2 * CHECKPOINTS)) == 0:
                checkpoints.appendleft(mean)
            strategy.advance(cost[1:], generation / generations)
            if monitor.stops_at(generation + 1, 0.0 - standings.leader.fitness):
                break
        last = Entry(draws.center, len(history))
        entries = [start, last, standings.leader, *checkpoints, standings.best_seen]
        winner = play_off(fitness, entries, len(draws) + 1, len(history), standings.is_noisy)
    winner = winner or standings.leader
    if winner.fitness == -math.inf:
        raise ValueError(NO_FINITE_FITNESS)
    params[:], history[-1] = winner.params, winner.fitness
    loss = 0.0 - winner.fitness
    return EvolutionResult(winner.fitness, loss, math.nan, winner.generation, np.array(history))
