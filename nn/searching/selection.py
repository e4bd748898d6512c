"""Picks parameters that are good, and not ones that were lucky, when a fitness may be noisy.

The highest of many noisy values is mostly luck. So parameters are judged by evaluations that come
after they were picked. A fitness that is not finite is NaN here.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from numbann.kernels.model import Array
from numbann.searching.fitness import Fitness

ROUNDING = 1e-6  # relative: float32 arithmetic can depend on a candidate's place in its matrix
WINDOW = 8  # generations over which the fitness of the moving mean is averaged
ROUND_SHARE = 0.03  # of a run's evaluations, for each round of its play-off
SHORTEST_ROUND = 32  # evaluations
SIGNIFICANT = 6.0  # standard deviations of a sign test: chance practically never reaches them


@dataclass
class Entry:
    """Parameters, the generation that they come from, and what is known of their fitness."""

    params: Array
    generation: int
    fitness: float = -math.inf


def differ(a: float, b: float) -> bool:
    """Whether two values for the same parameters show noise. One that is not finite does not."""
    return abs(a - b) > ROUNDING * max(abs(a), abs(b))


def floored(values: Array) -> Array:
    """For an average, a failure counts as the worst of the values that it came with."""
    return np.where(np.isnan(values), np.fmin.reduce(values, axis=None), values)


class Standings:
    """Who leads during a run. The leader is evaluated again in each generation.

    While it repeats its fitness, the leader is the best candidate seen. Once it has not, the
    fitness is noisy, and only the mean can take the lead, by a higher average. It must also be
    ahead in the very same calls, since all rows of a call may have had one easy start.
    """

    def __init__(self, start: Entry) -> None:
        self.leader = self.best_seen = start
        self.is_noisy = False
        self._total, self._count = 0.0, 0  # of the leader's noisy values
        self._of_mean: deque[float] = deque(maxlen=WINDOW)
        self._of_leader: deque[float] = deque(maxlen=WINDOW)

    def record(self, values: Array, mean: Entry) -> None:
        """Take in a generation's values: the mean's is the first, and the leader's the last.

        `best_seen` already counts this generation.
        """
        if np.isnan(values).all():
            return
        earlier = self.leader.fitness if mean.generation else values.item(0)
        self.is_noisy |= differ(earlier, values.item(-1))
        if not self.is_noisy:
            self.leader = self.best_seen
            return
        mean_has_failed, values = math.isnan(values[0]), floored(values)
        self._of_mean.append(values.item(0))
        self._of_leader.append(values.item(-1))
        self._total += values.item(-1)
        self._count += 1
        leader, recent = self.leader, sum(self._of_mean)
        is_ahead = len(self._of_mean) == WINDOW and recent / WINDOW > self._total / self._count
        if is_ahead and recent > sum(self._of_leader) and not mean_has_failed:
            leader, self._total, self._count = mean, recent, WINDOW
            self._of_leader = self._of_mean.copy()
        self.leader = Entry(leader.params, leader.generation, self._total / self._count)


def play_round(fitness: Fitness, entries: list[Entry], calls: int, size: int) -> Array:
    """New values, as heats x repeats x entries, from about `calls` calls of `size` rows.

    A function may give the same episode to all rows of a call, or to the same row of every call. So
    the entries count equally often in each call, and their order keeps turning.
    """
    stacked, count = np.stack([entry.params for entry in entries]), len(entries)

    def play(turns: Array) -> Array:
        return fitness(size, lambda rows, out: np.copyto(out, stacked[turns[rows]]))

    calls_in_heat = math.ceil(count / size)  # one, unless the entries outnumber the rows
    repeat, place = np.divmod(np.arange(calls_in_heat * size), count)
    values = np.empty((math.ceil(calls / calls_in_heat), repeat[-1] + 1, count))
    for heat, table in enumerate(values):
        turns = (place + repeat + heat) % count
        table[repeat, turns] = np.concatenate([play(part) for part in turns.reshape(-1, size)])
    return values[:, : len(repeat) // count]


def repeats_tie(values: Array) -> bool:
    """Whether a round has several repeats in each call, and they never differ."""
    is_tie = np.isclose(values, values[:, :1], rtol=ROUNDING, atol=0, equal_nan=True)
    return values.shape[1] > 1 and bool(is_tie.all())


def shares_luck(values: Array) -> bool:
    """Whether an entry's value is closer to its repeat in the same call than to that in the next.

    Unlike `repeats_tie`, this sees a shared start under further noise, or one for each worker.
    """
    within = np.abs(values[:-1, :-1] - values[:-1, 1:])
    between = np.abs(values[:-1, :-1] - values[1:, :-1])
    closer, farther = np.count_nonzero(within < between), np.count_nonzero(within > between)
    return bool(closer - farther > SIGNIFICANT * math.sqrt(closer + farther))


def play_off(
    fitness: Fitness, entries: list[Entry], size: int, generations: int, is_noisy: bool
) -> Entry | None:
    """The best entry on new evaluations, with their average. A tie goes to the earlier entry.

    The `generations` before had calls of `size` rows. There is no winner if no value is finite.
    """
    fewest_calls = math.ceil(SHORTEST_ROUND / size)
    if not is_noisy:
        values = play_round(fitness, entries, fewest_calls, size).reshape(-1, len(entries))
        if np.isnan(values).all():
            return None
        highest, lowest = np.fmax.reduce(values).tolist(), np.fmin.reduce(values).tolist()
        earlier = [entry.fitness for entry in entries]
        if not any(map(differ, highest, lowest)) and not any(map(differ, highest, earlier)):
            best = int(np.nanargmax(highest))
            return Entry(entries[best].params, entries[best].generation, highest[best])
    # It takes two calls to see whether the rows of one share their luck.
    calls = max(2, fewest_calls, round(ROUND_SHARE * generations))
    return knock_out(fitness, entries, calls, size)


def knock_out(fitness: Fitness, entries: list[Entry], calls: int, size: int) -> Entry | None:
    """The play-off under noise. Each round has `calls * size` rows, and drops the worse half.

    If the rows of a call share one episode, repeats in it tell nothing new. The rows are then
    spent on many small calls, with one row for each entry.
    """
    values, is_shared = np.empty((0, len(entries))), False
    while True:
        count = len(entries)
        if not is_shared:
            played = play_round(fitness, entries, calls, size)
            # Later rounds can tie for another reason: all that are left reach the top score.
            is_first = len(values) == 0
            with np.errstate(over="ignore"):
                is_shared = shares_luck(played) or (is_first and repeats_tie(played))
        if is_shared:
            played = play_round(fitness, entries, calls * size // count, count)
        values = np.vstack([values, played.reshape(-1, count)])
        if np.isnan(values).all():
            return None
        with np.errstate(over="ignore"):  # a penalty may be the lowest float there is
            average = floored(values).mean(axis=0)
        average[np.isnan(values).all(axis=0)] = -np.inf
        order = np.argsort(-average, kind="stable")
        if count <= 2:
            best = order.item(0)
            return Entry(entries[best].params, entries[best].generation, average.item(best))
        kept = np.sort(order[: math.ceil(count / 2)])
        entries, values = [entries[k] for k in kept], values[:, kept]
