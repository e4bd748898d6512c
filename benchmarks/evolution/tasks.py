"""Control tasks. An episode takes a net, its parameters, and four numbers from -1 to 1 that
choose the start. It returns the reward.
"""

from collections.abc import Callable
from math import cos, pi, radians, sin
from typing import NamedTuple

import numpy as np
from numba import njit

from numbann import Network
from tests.nn.searching.test_control import drive, regulate, swing

LONGEST = 500  # steps in an episode of the tasks that are written here
TRACK = 2.4  # metres on either side of a cart's start
DT = 0.02  # seconds between a cart's actions


@njit(error_model="numpy")
def swing_up(net, params, luck):
    """A rod hangs from a cart. Each step pays up to 1, for a high rod and a centred cart."""
    cart, rod, length, friction, gravity = 0.5, 0.5, 0.6, 0.1, 9.82
    place, speed, angle, spin = 0.3 * luck[0], 0.3 * luck[1], pi + 0.3 * luck[2], 0.3 * luck[3]
    action, reward = np.empty(1, np.float32), 0.0
    for _ in range(LONGEST):
        cosine, sine = cos(angle), sin(angle)
        force = 10 * net.forward((place, speed, cosine, sine, spin), params, action)[0]
        force += rod * sine * (0.75 * gravity * cosine - length / 2 * spin**2) - friction * speed
        acceleration = force / (cart + rod * (1 - 0.75 * cosine**2))
        speed += DT * acceleration
        spin += DT * 1.5 / length * (gravity * sine + acceleration * cosine)
        place, angle = place + DT * speed, angle + DT * spin
        if abs(place) > TRACK:
            break
        reward += (1 + cos(angle)) / 2 * cos(pi / 2 * place / TRACK)
    return reward


@njit(inline="always")
def runge_kutta(rates_of, state, action, dt, probe):
    """Advance `state` by the classical fourth-order rule. `probe` is scratch of the same size."""
    first = rates_of(state, action)
    second = rates_of(moved(state, dt / 2, first, probe), action)
    third = rates_of(moved(state, dt / 2, second, probe), action)
    fourth = rates_of(moved(state, dt, third, probe), action)
    for k in range(len(state)):
        state[k] += dt / 6 * (first[k] + 2 * second[k] + 2 * third[k] + fourth[k])


@njit(inline="always")
def moved(state, dt, rates, out):
    for k in range(len(state)):
        out[k] = state[k] + dt * rates[k]
    return out


@njit(error_model="numpy")
def acrobot_rates(state, torque):
    """Both links have a mass, a length and a moment of inertia of 1. The elbow has the motor."""
    shoulder, elbow, shoulder_spin, elbow_spin = state[0], state[1], state[2], state[3]
    whole, shared, outer = 3.5 + cos(elbow), 1.25 + cos(elbow) / 2, 1.25  # the inertia matrix
    swirl, outer_weight = sin(elbow) / 2, 4.9 * sin(shoulder + elbow)
    at_shoulder = swirl * elbow_spin * (elbow_spin + 2 * shoulder_spin)
    at_shoulder -= 14.7 * sin(shoulder) + outer_weight
    at_elbow = torque - swirl * shoulder_spin**2 - outer_weight
    determinant = whole * outer - shared**2
    return (
        shoulder_spin,
        elbow_spin,
        (outer * at_shoulder - shared * at_elbow) / determinant,
        (whole * at_elbow - shared * at_shoulder) / determinant,
    )


@njit
def acrobot(net, params, luck):
    """Acrobot-v1 with a continuous torque: each step costs 1 until the tip is a link high."""
    state, probe, action = 0.1 * luck, np.empty(4), np.empty(1, np.float32)
    for step in range(LONGEST):
        shoulder, elbow = state[0], state[1]
        seen = cos(shoulder), sin(shoulder), cos(elbow), sin(elbow), state[2], state[3]
        runge_kutta(acrobot_rates, state, net.forward(seen, params, action)[0], 0.2, probe)
        state[2] = min(max(state[2], -4 * pi), 4 * pi)
        state[3] = min(max(state[3], -9 * pi), 9 * pi)
        if -cos(state[0]) - cos(state[0] + state[1]) > 1:
            return -step
    return -LONGEST


@njit(error_model="numpy")
def double_pole_rates(state, force):
    """Poles of 1 m and 0.1 m stand on a cart of 1 kg, with no friction. Each weighs 0.1 kg/m."""
    mass = 1.0
    for k, length in ((2, 1.0), (4, 0.1)):
        pole, cosine, sine = 0.1 * length, cos(state[k]), sin(state[k])
        force += pole * sine * (length / 2 * state[k + 1] ** 2 - 0.75 * 9.8 * cosine)
        mass += pole * (1 - 0.75 * cosine**2)
    acceleration = force / mass
    long = 1.5 * (9.8 * sin(state[2]) - acceleration * cos(state[2]))
    short = 15 * (9.8 * sin(state[4]) - acceleration * cos(state[4]))
    return state[1], acceleration, state[3], long, state[5], short


@njit
def double_pole(net, params, luck):
    """Each step pays 1 until a pole leans by 36 degrees. The long one starts at up to 4.5."""
    state = np.array([0.5 * luck[0], 0, radians(4.5) * luck[1], 0, 0, 0])
    probe, action = np.empty(6), np.empty(1, np.float32)
    for step in range(LONGEST):
        force = 10.0 * net.forward(state, params, action)[0]
        runge_kutta(double_pole_rates, state, force, DT, probe)
        if abs(state[0]) > TRACK or max(abs(state[2]), abs(state[4])) > radians(36):
            return step
    return LONGEST


@njit
def regulator(net, params, luck):
    """The parameters of a linear net are the gains. The starts are fixed."""
    return regulate(params.reshape(1, -1))[0]


@njit
def play(episode, net, candidates, starts):
    rewards = np.empty(len(candidates))
    for k in range(len(candidates)):
        rewards[k] = episode(net, candidates[k], starts[k])
    return rewards


class Task(NamedTuple):
    name: str
    episode: Callable
    sizes: tuple[int, ...]

    def __str__(self):
        return f"{self.name} {'-'.join(map(str, self.sizes))}"

    def network(self, seed):
        if self.episode is regulator:
            return Network(self.sizes, output="identity", bias=False, random_state=seed)
        return Network(self.sizes, "tanh", "tanh", random_state=seed)


TASKS = [
    Task("Pendulum", swing, (3, 8, 1)),
    Task("Pendulum", swing, (3, 32, 32, 1)),
    Task("Mountain car", drive, (2, 8, 1)),
    Task("Swing-up", swing_up, (5, 8, 1)),
    Task("Swing-up", swing_up, (5, 32, 32, 1)),
    Task("Regulator", regulator, (4, 1)),
    Task("Acrobot", acrobot, (6, 8, 1)),
    Task("Double pole", double_pole, (6, 8, 1)),
]
