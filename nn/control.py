"""Evolution under a fitness function, which as in a control task may be noisy or have plateaus."""

import math
from collections import deque

import numpy as np

from numbann.evolution import EvolutionResult, Strategy, Tuning
from numbann.fitness import Fitness
from numbann.kernels.interface import NonFiniteError
from numbann.kernels.model import Array
from numbann.progress import Monitor
from numbann.search import NO_FINITE_FITNESS
from numbann.selection import Entry, Standings, play_off

DEFAULTS = Tuning(population=100, noise=0.6, step=0.8)

LAST_NOISE = 0.3  # of the first: a run explores, and then refines
PLATEAU = 0.75  # the share of candidates that tie on one
WIDENING, NARROWING = 1.3, 0.9  # factors on the noise, for a generation on a plateau and off one
WIDEST = 30.0
WORST_SHORTFALL = 4.0  # times the median's, so that a few huge penalties do not drown the rest
DECAY = 0.07  # for each unit of step: long steps would soon saturate the units
CHECKPOINTS = 4  # earlier means in the play-off, spread over the second half of the run


def is_plateau(cost: Array) -> bool:
    """Whether most candidates tie, and so say little about where to go."""
    middle = np.sort(cost)[len(cost) // 2]
    return bool(middle < np.inf and np.count_nonzero(cost == middle) >= PLATEAU * len(cost))


@np.errstate(over="ignore", invalid="ignore")
def score_differences(cost: Array) -> Array:
    """For each mirrored pair, its difference in standard scores, on the scale of ranks.

    Ranks would give a rare success, such as a pendulum's first swing up, no more weight than a
    lucky start. A failure has an infinite cost.
    """
    shortfall = cost - cost.min()
    finite = np.sort(shortfall[np.isfinite(shortfall)])
    median = finite[len(finite) // 2] if len(finite) else 0.0
    score = np.minimum(shortfall / median, WORST_SHORTFALL) if median else np.sign(shortfall)
    spread = score.std()
    if not spread > 0:
        return np.zeros(len(cost) // 2)
    return (score[0::2] - score[1::2]) * (len(cost) / spread)  # type: ignore[no-any-return]


def evaluate_generation(strategy: Strategy, fitness: Fitness, leader: Entry) -> Array:
    """The fitness of the mean, of the mirrored pairs, and last of the leader."""
    draws = strategy.draws

    def fill(rows: slice, out: Array) -> None:
        drawn = draws[rows]
        if len(drawn):
            strategy.backend.sample(drawn, out[: len(drawn)])
        out[len(drawn) :] = leader.params

    return fitness(len(draws) + 1, fill)


def evolve(
    strategy: Strategy, params: Array, fitness: Fitness, monitor: Monitor, adapts_noise: bool
) -> EvolutionResult:
    """Run `monitor.total` generations from `params`, which hold the leader throughout."""
    backend, draws, generations = strategy.backend, strategy.draws, monitor.total
    if not np.isfinite(params).all():
        raise NonFiniteError.of("params", params.dtype)
    start, first_scale, width = Entry(params.copy(), 0), draws.scale, 1.0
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

            elapsed = generation / generations
            differences = score_differences(cost[1:]).astype(params.dtype)
            strategy.advance(differences, generation, generations)
            on_plateau = is_plateau(cost)
            if not on_plateau:  # the decay fades sooner than the step, so as not to bias the end
                draws.center *= math.exp(-DECAY * strategy.schedule(elapsed) * (1 - elapsed))
            if adapts_noise:
                width *= WIDENING if on_plateau else NARROWING
                width = min(max(width, 1.0), WIDEST)
                draws.scale = first_scale * (width * LAST_NOISE**elapsed)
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
