"""Prints the mean reward of `evolve(fitness=)` and its rivals, at equal numbers of episodes."""

import argparse

import numpy as np

from benchmarks.evolution.rivals import POPULATION, RIVALS
from benchmarks.evolution.tasks import TASKS, play

FIRST_SEED = 100  # no method was tuned on these
NEW_STARTS = np.random.default_rng(0).uniform(-1, 1, (500, 4))


class Trial:
    """One method's run on a task. All candidates of a call share their start."""

    def __init__(self, task, seed):
        self.episode, self.net, self.episodes = task.episode, task.network(seed), 0
        self.start_rng, self.noise_rng = np.random.default_rng(seed).spawn(2)

    def fitness(self, candidates):
        self.episodes += len(candidates)
        starts = np.tile(self.start_rng.uniform(-1, 1, 4), (len(candidates), 1))
        return play(self.episode, self.net, candidates, starts)

    def worth(self, params):
        copies = np.tile(params, (len(NEW_STARTS), 1))
        return play(self.episode, self.net, copies, NEW_STARTS).mean()

    def by_evolve(self):
        self.net.evolve(fitness=self.fitness, progress=False)
        return self.worth(self.net.params)

    def by_rival(self, rival, episodes):
        """Like `evolve`, it starts from the net's weights and moves in units of their scale."""
        start, unit = self.net.params, self.net.model.initial_scale()

        def params_at(points):
            return (start + unit * points).astype(start.dtype)

        def fitness(points):
            return self.fitness(params_at(points))

        end = rival(fitness, len(start), episodes // POPULATION, self.noise_rng)
        return self.worth(params_at(end))


def compare(task, seed):
    """The episodes that `evolve` played, its reward, and that of each rival with as many."""
    ours = Trial(task, seed)
    reward = ours.by_evolve()
    others = [Trial(task, seed).by_rival(rival, ours.episodes) for rival in RIVALS.values()]
    return ours.episodes, reward, *others


def cell(rewards):
    return f"{rewards.mean():,.1f} ({rewards.min():,.0f})".replace("-", "−")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    print(f"The mean reward over {len(seeds)} seeds, and in brackets the lowest.\n")
    print(f"| Task | Episodes | `evolve` | {' | '.join(RIVALS)} |")
    print("| --- |" + " ---: |" * (2 + len(RIVALS)))
    for task in TASKS:
        episodes, *rewards = np.transpose([compare(task, seed) for seed in seeds])
        cells = str(task), f"{episodes.mean():,.0f}", *map(cell, rewards)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
