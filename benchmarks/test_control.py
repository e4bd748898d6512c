"""Evolving a CartPole policy, against evosax's OpenAI-ES on gymnax's environment.

Both move the same net by mirrored pairs and Adam, with one episode for each candidate. numbann
plays more episodes: its mean, its leader and its play-off come on top. JAX steps all together.
"""

from functools import cache

import numpy as np
import pytest
from numba import get_num_threads, njit, prange

from benchmarks.checks import flat
from numbann import Network
from numbann.searching.fitness_evolution import DEFAULTS

POPULATION, GENERATIONS, LONGEST = 64, 200, 500
SOLVED = 475  # mean steps in 100 new episodes

# gymnax's physics, in float32 like it. The masses are shares of the total.
GRAVITY, PUSH, POLE, HALF_LENGTH, DT = np.float32([9.8, 10 / 1.1, 0.1 / 1.1, 0.5, 0.02])
INERTIA, FURTHEST, STEEPEST = np.float32([4 / 3, 2.4, np.radians(12)])


@njit(error_model="numpy")
def balance(net, candidates, states, steps):
    """The episodes take turns, so that the processor can overlap their steps."""
    pushes, running = np.empty((len(states), 2), np.float32), np.ones(len(states), np.bool_)
    for _ in range(LONGEST):
        for k in range(len(states)):
            if running[k]:
                net.forward(states[k], candidates[k], pushes[k])
        for k in range(len(states)):
            if running[k]:
                x, speed, angle, spin = states[k, 0], states[k, 1], states[k, 2], states[k, 3]
                sin, cos = np.sin(angle), np.cos(angle)
                drive = PUSH if pushes[k, 1] > pushes[k, 0] else -PUSH
                drive += POLE * HALF_LENGTH * spin * spin * sin
                turn = (GRAVITY * sin - cos * drive) / (HALF_LENGTH * (INERTIA - POLE * cos * cos))
                states[k, 0] = x + DT * speed
                states[k, 1] = speed + DT * (drive - POLE * HALF_LENGTH * turn * cos)
                states[k, 2] = angle + DT * spin
                states[k, 3] = spin + DT * turn
                steps[k] += 1
                running[k] = abs(states[k, 0]) <= FURTHEST and abs(states[k, 2]) <= STEEPEST


@njit(parallel=True)
def episodes(net, candidates, states, steps, threads):
    for thread in prange(threads):
        start, stop = thread * len(steps) // threads, (thread + 1) * len(steps) // threads
        balance(net, candidates[start:stop], states[start:stop], steps[start:stop])


def play(net, candidates, rng):
    states = rng.uniform(-0.05, 0.05, (len(candidates), 4)).astype(np.float32)
    steps = np.zeros(len(candidates))
    episodes(net, candidates, states, steps, get_num_threads())
    return steps


def network(hidden):
    return Network([4, hidden, 2], "tanh", "identity", random_state=0)


def ours(hidden):
    """A way returns the parameters, and the mean length of an episode on the way there."""

    def evolve():
        net, rng, lengths = network(hidden), np.random.default_rng(0), []

        def fitness(candidates):
            lengths.append(play(net, candidates, rng))
            return lengths[-1]

        net.evolve(fitness=fitness, population=POPULATION, generations=GENERATIONS, progress=False)
        return net.params, np.mean(lengths)

    return [evolve]


@cache
def evosax(hidden):
    """The whole run is one compiled call, with each form of the product and of the episode loop."""
    gymnax, algorithms = pytest.importorskip("gymnax"), pytest.importorskip("evosax.algorithms")
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_enable_x64", False)
    net, (env, physics) = network(hidden), gymnax.make("CartPole-v1")
    scale = float(net.model.initial_scale().mean())
    # As a tree, so that the episode loop slices nothing.
    start = [(jnp.array(W), jnp.array(b)) for W, b in zip(net.weights, net.biases, strict=True)]
    strategy = algorithms.Open_ES(
        POPULATION,
        start,
        optimizer=optax.adam(optax.cosine_decay_schedule(DEFAULTS.step * scale, GENERATIONS)),
        std_schedule=optax.constant_schedule(DEFAULTS.noise * scale),
    )
    settings = strategy.default_params

    def way(product, ends_early):
        def episode(layers, key):
            def step(carry):
                observation, state, length, running = carry
                (W1, b1), (W2, b2) = layers
                push = product(jnp.tanh(product(observation, W1) + b1), W2) + b2
                action = (push[1] > push[0]).astype(jnp.int32)
                # `step_env` spares the automatic reset of `step`, and its random draws.
                observation, state, _, done, _ = env.step_env(key, state, action, physics)
                return observation, state, length + running, running & ~done

            carry = *env.reset_env(key, physics), jnp.float32(0), jnp.bool_(True)
            if ends_early:
                return jax.lax.while_loop(lambda c: c[3] & (c[2] < LONGEST), step, carry)[2]
            return jax.lax.fori_loop(0, LONGEST, lambda _, c: step(c), carry)[2]

        def generation(state, key):
            asking, playing, telling = jax.random.split(key, 3)
            members, state = strategy.ask(asking, state, settings)
            lengths = jax.vmap(episode)(members, jax.random.split(playing, POPULATION))
            return strategy.tell(telling, members, -lengths, state, settings)[0], lengths.mean()

        @jax.jit
        def run(key):
            state = strategy.init(key, start, settings)
            state, lengths = jax.lax.scan(generation, state, jax.random.split(key, GENERATIONS))
            return state.mean, lengths.mean()

        return lambda: jax.block_until_ready(run(jax.random.key(0)))

    products = jnp.matmul, lambda h, W: (h[:, None] * W).sum(0)
    return [way(product, ends_early) for product in products for ends_early in (False, True)]


@pytest.mark.parametrize("library", ["numbann", "JAX"])
@pytest.mark.parametrize("hidden", [16, 64])
def test_cartpole(race, hidden, library):
    def check(outcome):
        params, mean_length = outcome
        fresh = play(network(hidden), np.tile(flat(params), (100, 1)), np.random.default_rng(1))
        assert fresh.mean() >= SOLVED
        assert mean_length > 0.7 * LONGEST  # so neither gains much from episodes that end early

    work = f"evolve CartPole 4-{hidden}-2, {GENERATIONS} generations of {POPULATION}"
    ways = ours(hidden) if library == "numbann" else evosax(hidden)
    race(work, library, ways, check, note=" (JAX: evosax with gymnax)")
