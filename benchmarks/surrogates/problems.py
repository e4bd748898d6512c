"""Standard test functions of surrogate modelling, on inputs from -1 to 1, and small real tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tabular import tables
from numbann import Network

TEST_ROWS = 2000
MOST_CATEGORIES = 10  # a column of text with more is left out


def between(u, *ranges):
    """The columns of u, each moved to its own range."""
    low, high = np.transpose(ranges)
    return (low + (high - low) * (u + 1) / 2).T


def borehole(u):
    """The flow of water through a borehole between two aquifers."""
    radius, reach, length, conductivity = between(
        u[:, :4], (0.05, 0.15), (100, 50_000), (1120, 1680), (9855, 12_045)
    )
    upper, lower, upper_head, lower_head = between(
        u[:, 4:], (63_070, 115_600), (63.1, 116), (990, 1110), (700, 820)
    )
    resistance = np.log(reach / radius) * (1 + upper / lower)
    resistance += 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def ishigami(u):
    x = np.pi * u.T
    return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2


def franke(u):
    x, y = between(u, (0, 9), (0, 9))
    peaks = 0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
    peaks += 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
    slope = 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
    return peaks + slope - 0.2 * np.exp(-((x - 4) ** 2 + (y - 7) ** 2))


def friedman(u):
    x = (u.T + 1) / 2
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def piston(u):
    """The time of a piston's cycle."""
    mass, area, volume, spring = between(
        u[:, :4], (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000)
    )
    pressure, ambient, filling = between(u[:, 4:], (90_000, 110_000), (290, 296), (340, 360))
    gas = pressure * volume * ambient / filling
    force = pressure * area + 19.62 * mass - spring * volume / area
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / swept**2))


def circuit(u):
    """The midpoint voltage of a push-pull circuit with no output transformer."""
    b1, b2, f, c1, c2, gain = between(
        u, (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)
    )
    base, load = 12 * b2 / (b1 + b2), gain * (c2 + 9)
    return ((base + 0.74) * load + 11.35 * f + 0.74 * f * load / c1) / (load + f)


def wing(u):
    """The weight of a light aircraft's wing."""
    area, fuel, aspect, sweep, pressure = between(
        u[:, :5], (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45)
    )
    taper, thickness, load, gross, paint = between(
        u[:, 5:], (0.5, 1), (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)
    )
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loads = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loads + area * paint


def hartmann(u):
    """Four wells in three dimensions."""
    steepness = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    distances = (steepness * ((u[:, None] + 1) / 2 - centres) ** 2).sum(axis=2)
    return -np.exp(-distances) @ [1, 1.2, 3, 3.2]


# Each function with the sizes of its net. The method's constants were chosen on the first four.
TUNING = {
    borehole: (8, 16, 16, 1),
    ishigami: (3, 20, 20, 1),
    franke: (2, 16, 16, 1),
    friedman: (5, 30, 1),
}
HELD_OUT = {
    piston: (7, 16, 16, 1),
    circuit: (6, 16, 16, 1),
    wing: (10, 16, 16, 1),
    hartmann: (3, 20, 20, 1),
}
FUNCTIONS = TUNING | HELD_OUT
# The tuning tables had a part in the rule for the penalty.
TABLES = {
    "tuning": ["saratoga", "college", "hitters", "rice", "biomass", "concrete"],
    "held-out": ["auto", "car seats", "balances", "houses", "quakes", "ozone"],
}
SOURCES = tables.TABLES | {
    "auto": tables.numbers("ISLR/Auto", "mpg"),
    "car seats": tables.numbers("ISLR/Carseats", "Sales"),
    "balances": tables.numbers("ISLR/Credit", "Balance", "ID"),
    "houses": tables.numbers("AER/HousePrices", "price"),
    "quakes": tables.numbers("datasets/quakes", "stations"),
    "ozone": tables.numbers("datasets/airquality", "Ozone"),
}


class Problem(NamedTuple):
    """The targets are standardised."""

    sizes: tuple
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def network(self, dtype="float64"):
        return Network(self.sizes, "tanh", "identity", dtype=dtype, random_state=0)

    def error(self, net):
        """The root mean squared error on the test rows."""
        return float(np.sqrt(np.mean((net.predict(self.X_test) - self.y_test) ** 2)))


def sample(function, rows=2000, noise=0.0):
    """The test targets have no noise."""
    rng, sizes = np.random.default_rng(0), FUNCTIONS[function]
    X, X_test = (rng.uniform(-1, 1, (count, sizes[0])) for count in (rows, TEST_ROWS))
    mean, deviation = function(X).mean(), function(X).std()
    y, y_test = ((function(each) - mean) / deviation for each in (X, X_test))
    return Problem(sizes, X, y + noise * rng.normal(size=rows), X_test, y_test)


def table(name):
    """With one-hot categories and standardised columns. 30% of the rows are for the test."""
    frame, y = tables.read(SOURCES[name])
    order = np.random.default_rng(0).permutation(len(y))
    frame, (y, y_test) = frame.iloc[order], np.split(y.to_numpy(float)[order], [len(y) * 7 // 10])
    text = frame.select_dtypes(exclude="number")
    frame = frame.drop(columns=[each for each in text if text[each].nunique() > MOST_CATEGORIES])
    frame = pd.get_dummies(frame, drop_first=True).astype(float)
    training = frame[: len(y)]
    frame = ((frame - training.mean()) / training.std().replace(0, 1)).fillna(0)
    X, X_test = np.split(np.ascontiguousarray(frame), [len(y)])
    y, y_test = ((each - y.mean()) / y.std() for each in (y, y_test))
    return Problem((X.shape[1], 16, 1), X, y, X_test, y_test)
