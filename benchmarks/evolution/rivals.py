"""Each rival maximises `fitness` from the origin, and returns the centre that it has reached."""

import numpy as np

POPULATION = 32
NOISE = 0.5  # at the start, and for ARS throughout
ARS_STEP = 0.25  # with NOISE, the best of four settings on the seeds 0 and 1
MOST_CORRELATED = 200  # parameters: beyond them, a full covariance needs more episodes to learn


def cma_es(fitness, size, generations, rng):
    """pycma, without its rules for stopping early."""
    import cma

    options = {"popsize": POPULATION, "CMA_diagonal": size > MOST_CORRELATED, "verbose": -9}
    options |= {"randn": lambda *shape: rng.standard_normal(shape), "seed": np.nan}
    strategy = cma.CMAEvolutionStrategy(np.zeros(size), NOISE, options)
    for _ in range(generations):
        candidates = strategy.ask()
        strategy.tell(candidates, list(-fitness(np.array(candidates))))
    return strategy.result.xfavorite


def ars(fitness, size, generations, rng):
    """Augmented random search, along the better half of its mirrored directions.

    This is the version V1-t: V2 also standardises the observations, which a fitness hides.
    """
    mean, pairs = np.zeros(size), POPULATION // 2
    for _ in range(generations):
        directions = rng.standard_normal((pairs, size))
        rewards = fitness(mean + NOISE * np.concatenate([directions, -directions])).reshape(2, -1)
        best = np.argsort(-rewards.max(axis=0))[: pairs // 2]
        ahead, behind = kept = rewards[:, best]
        if kept.std() > 0:
            mean += ARS_STEP / (len(best) * kept.std()) * (ahead - behind) @ directions[best]
    return mean


def snes(fitness, size, generations, rng):
    """The separable natural evolution strategy, with its usual utilities and learning rates."""
    mean, deviations = np.zeros(size), np.full(size, NOISE)
    utilities = np.maximum(0, np.log(POPULATION / 2 + 1) - np.log(np.arange(1, POPULATION + 1)))
    utilities = utilities / utilities.sum() - 1 / POPULATION
    rate = (3 + np.log(size)) / (5 * np.sqrt(size))
    for _ in range(generations):
        draws = rng.standard_normal((POPULATION, size))
        ranked = draws[np.argsort(-fitness(mean + deviations * draws))]
        mean += deviations * (utilities @ ranked)
        deviations *= np.exp(rate / 2 * utilities @ (ranked**2 - 1))
    return mean


RIVALS = {"pycma": cma_es, "ARS": ars, "SNES": snes}
