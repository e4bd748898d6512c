"""The small tables of the teaching experiments."""

from typing import Literal

import numpy as np

from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Array


def _bits(rows: str) -> Array:
    return np.array([list(map(float, row)) for row in rows.split()])


def load_setosa() -> tuple[Array, Array, Array, Array]:
    """Anderson and Fisher's 150 irises, from scikit-learn. Rows 0, 5, 10 ... are held out.

    Returns
    -------
    X_train, X_test : float64 arrays
        Petal width and petal length, in centimetres.
    y_train, y_test : integer arrays
        1 for Iris setosa, 0 for the other two species.
    """
    with holding_ctrl_c():
        from sklearn.datasets import load_iris

    measures, species = load_iris(return_X_y=True)
    X, y = measures[:, [3, 2]], (species == 0).astype(np.int64)
    test = np.arange(len(y)) % 5 == 0
    return X[~test], X[test], y[~test], y[test]


def load_six_rows() -> tuple[Array, Array]:
    """Six rows of eight bits, in two classes.

    Returns
    -------
    X : float64 array, 6 x 8
    y : integer array of 0 and 1
    """
    X = _bits("11001111 11000111 10001111 01110001 00010000 00011000")
    return X, np.array([1, 1, 1, 0, 0, 0])


def load_blobs() -> tuple[Array, Array]:
    """Two normal blobs of 100 points: class 0 around (0.5, 0.5), class 1 around (-0.5, -0.5).

    Returns
    -------
    X : float64 array, 200 x 2
    y : integer array of 0 and 1
    """
    y = np.repeat([0, 1], 100)
    return np.random.RandomState(0).normal(0, 0.25, (200, 2)) + (0.5 - y[:, None]), y


def load_street_lights(rule: Literal["middle", "xor"] = "middle") -> tuple[Array, Array]:
    """Three lights that are on or off, and whether people walk.

    Parameters
    ----------
    rule : {"middle", "xor"}
        "middle" gives six rows in which people walk when the middle light is on. "xor" gives four
        in which they walk when just one of the first two is, which no linear unit can learn.

    Returns
    -------
    X : float64 array, rows x 3
    y : float64 array of 0 and 1
    """
    if rule == "middle":
        X = _bits("101 011 001 111 011 101")
        return X, X[:, 1].copy()
    if rule == "xor":
        X = _bits("101 011 001 111")
        return X, np.abs(X[:, 0] - X[:, 1])
    raise ValueError(f"rule must be one of middle, xor, not {rule!r}")
