"""`evolve` under its defaults on control tasks, with one start for all candidates of a call."""

from math import cos, pi, sin

import numpy as np
import pytest
from numba import njit
from scipy.linalg import solve_discrete_are

from numbann import Network

# A cart and pole, linearised about upright, in steps of 0.02 s. The state is the cart's place and
# speed, and the pole's angle and spin.
DYNAMICS = np.array([[1, 0.02, 0, 0], [0, 1, -0.01434, 0], [0, 0, 1, 0.02], [0, 0, 0.3154, 1]])
PUSH = np.array([0, 0.01952, 0, -0.02926])
EFFORT = 0.01  # the cost of a squared force, where that of a squared state is 1


@njit
def regulate(gains):
    """Minus the quadratic cost of 250 steps from a displaced cart, and from a tilted pole."""
    rewards, state, later = np.zeros(len(gains)), np.empty(4), np.empty(4)
    for k in range(len(gains)):
        for start in ((1.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.2, 0.0)):
            state[0], state[1], state[2], state[3] = start
            for _ in range(250):
                force = 0.0
                for i in range(4):
                    force += gains[k, i] * state[i]
                    rewards[k] -= state[i] ** 2
                rewards[k] -= EFFORT * force**2
                for i in range(4):
                    later[i] = PUSH[i] * force
                    for j in range(4):
                        later[i] += DYNAMICS[i, j] * state[j]
                state, later = later, state
    return rewards


@njit
def drive(net, params, luck):
    """The continuous mountain car: pushing costs, and only the far hilltop pays."""
    seen, action = np.empty(2), np.empty(1, np.float32)
    place, speed, reward = 0.1 * luck[0] - 0.5, 0.0, 0.0
    for _ in range(999):
        seen[0], seen[1] = (place + 0.3) / 0.9, speed / 0.07
        push = net.forward(seen, params, action)[0]
        reward -= 0.1 * push**2
        speed = min(max(speed + 0.0015 * push - 0.0025 * cos(3 * place), -0.07), 0.07)
        place += speed
        if place <= -1.2:
            place, speed = -1.2, 0.0
        if place >= 0.45:
            return reward + 100
    return reward


@njit
def swing(net, params, luck):
    """A pendulum from any angle, with too little torque to lift it at once."""
    seen, action = np.empty(3), np.empty(1, np.float32)
    angle, spin, reward = pi * luck[0], luck[1], 0.0
    for _ in range(200):
        seen[0], seen[1], seen[2] = cos(angle), sin(angle), spin
        torque = 2 * net.forward(seen, params, action)[0]
        from_upright = (angle + pi) % (2 * pi) - pi
        reward -= from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = min(max(spin + 0.75 * seen[1] + 0.15 * torque, -8.0), 8.0)
        angle += 0.05 * spin
    return reward


def evolve(net, episode, seed, **settings):
    rng = np.random.default_rng(seed)

    def fitness(candidates):
        luck = rng.uniform(-1, 1, 2)
        return [episode(net, params, luck) for params in candidates]

    return net.evolve(fitness=fitness, **settings)


def worth(net, episode):
    starts = np.random.default_rng(100).uniform(-1, 1, (2000, 2))
    return np.mean([episode(net, net.params, luck) for luck in starts])


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_policy_finds_the_large_gains_of_the_riccati_equation(seed):
    cost_to_go = solve_discrete_are(DYNAMICS, PUSH[:, None], np.eye(4), EFFORT)
    gains = -(PUSH @ cost_to_go @ DYNAMICS) / (EFFORT + PUSH @ cost_to_go @ PUSH)
    net = Network([4, 1], output="identity", bias=False, random_state=seed)
    assert net.evolve(fitness=regulate).fitness == pytest.approx(-120.4, abs=0.05)
    np.testing.assert_allclose(net.params, gains, rtol=0.02)


@pytest.mark.parametrize("seed", range(2))
def test_the_mountain_car_does_not_settle_for_standing_still(seed):
    net = Network([2, 8, 1], "tanh", "tanh", random_state=seed)
    evolve(net, drive, seed)
    assert worth(net, drive) > 90


def test_a_pendulum_policy_is_worth_its_fitness_and_refining_keeps_that():
    net = Network([3, 8, 1], "tanh", "tanh", random_state=0)
    result = evolve(net, swing, 0)
    learned = worth(net, swing)
    assert learned > -300
    assert result.fitness == pytest.approx(learned, rel=0.1)
    for seed, settings in enumerate([{}, {"noise": 0.05, "step": 0.1}], start=1):
        before = worth(net, swing)
        evolve(net, swing, seed, **settings)
        assert worth(net, swing) > before - 5
