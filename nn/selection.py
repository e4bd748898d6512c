"""Picks parameters that are good, and not ones that were lucky, when a fitness may be noisy.

The highest of many noisy values is mostly luck. So parameters are judged by evaluations that come
after they were picked. A fitness that is not finite is NaN here.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from numbann.fitness import Fitness
from numbann.kernels.model import Array

ROUNDING = 1e-6  # relative: float32 arithmetic can depend on a candidate's place in its matrix
WINDOW = 8  # generations over which the fitness of the moving mean is averaged
ROUND_SHARE = 0.03  # of a run's evaluations, for each round of its play-off
SHORTEST_ROUND = 32  # evaluations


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
    fitness is noisy, and only the mean can take the lead, by a higher average.
    """

    def __init__(self, start: Entry) -> None:
        self.leader = self.best_seen = start
        self.is_noisy = False
        self._total, self._count = 0.0, 0  # of the leader's noisy values
        self._of_mean: deque[float] = deque(maxlen=WINDOW)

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
        self._total += values.item(-1)
        self._count += 1
        leader, recent = self.leader, sum(self._of_mean)
        is_ahead = len(self._of_mean) == WINDOW and recent / WINDOW > self._total / self._count
        if is_ahead and not mean_has_failed:
            leader, self._total, self._count = mean, recent, WINDOW
        self.leader = Entry(leader.params, leader.generation, self._total / self._count)


def play_round(fitness: Fitness, entries: list[Entry], calls: int, size: int) -> Array:
    """New values, as repeats x entries, from about `calls` calls of `size` rows.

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
    return values[:, : len(repeat) // count].reshape(-1, count)


def play_off(
    fitness: Fitness, entries: list[Entry], size: int, generations: int, is_noisy: bool
) -> Entry | None:
    """The best entry on new evaluations, with their average. A tie goes to the earlier entry.

    Each round drops the worse half. Calls have `size` rows, as in the `generations` before. There
    is no winner if no value is finite.
    """
    fewest_calls = math.ceil(SHORTEST_ROUND / size)
    calls = max(fewest_calls, round(ROUND_SHARE * generations))
    values = play_round(fitness, entries, calls if is_noisy else fewest_calls, size)
    if np.isnan(values).all():
        return None
    highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
    if not is_noisy and not any(map(differ, highest.tolist(), lowest.tolist())):
        best = int(np.nanargmax(highest))
        return Entry(entries[best].params, entries[best].generation, highest.item(best))
    while True:
        with np.errstate(over="ignore"):  # a penalty may be the lowest float there is
            average = floored(values).mean(axis=0)
        average[np.isnan(values).all(axis=0)] = -np.inf
        order = np.argsort(-average, kind="stable")
        if len(entries) <= 2:
            best = order.item(0)
            return Entry(entries[best].params, entries[best].generation, average.item(best))
        kept = np.sort(order[: math.ceil(len(entries) / 2)])
        entries = [entries[k] for k in kept]
        values = np.vstack([values[:, kept], play_round(fitness, entries, calls, size)])
