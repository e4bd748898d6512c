"""The Titanic passenger table, and the random draws of the classic search on it."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import islice, pairwise
from typing import Any

import numpy as np

from numbann.kernels.interrupts import holding_ctrl_c
from numbann.kernels.model import Array

TRAINING_ROWS = 712
SEED = 1337

Sizes = tuple[int, ...]


def load_titanic() -> tuple[Array, Array, Array, Array]:
    """Kaggle's 891 Titanic passengers: the first 712 to train on, and the other 179 to test.

    Returns
    -------
    X_train, X_test : float64 arrays
        Class, sex (male is 1), age and fare, standardised with the training rows' mean and
        population standard deviation.
    y_train, y_test : integer arrays
        1 for a passenger who survived.
    """
    with files("numbann.data").joinpath("titanic.csv").open(encoding="ascii") as file:
        table = np.loadtxt(file, delimiter=",", skiprows=1)
    X, y = table[:, 1:], table[:, 0].astype(np.int64)
    train, test = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    X = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    return X[train], X[test], y[train], y[test]


@holding_ctrl_c()  # pandas imports more of itself as it reads
def load_titanic_frame() -> tuple[Any, Any]:
    """The same 891 passengers as Kaggle gives them, with their text and their missing values.

    Returns
    -------
    X : pandas.DataFrame
        PassengerId, Pclass, Name, Sex, Age, SibSp, Parch, Ticket, Fare, Cabin and Embarked.
    y : pandas.Series
        Survived: 1 or 0.
    """
    import pandas as pd

    with files("numbann.data").joinpath("titanic_raw.csv").open(encoding="ascii") as file:
        X = pd.read_csv(file)
    return X, X.pop("Survived")


def _draw(stream: np.random.RandomState, sizes: Sizes, count: int) -> Array:
    """Uniform parameter vectors. The stream gives each W as fan_out x fan_in, and then b."""
    order: list[int] = []
    for fan_in, fan_out in pairwise(sizes):
        weights = len(order) + np.arange(fan_out * fan_in).reshape(fan_out, fan_in)
        order += weights.T.ravel().tolist()
        order += range(len(order), len(order) + fan_out)
    return stream.random_sample((count, len(order))).take(order, axis=1)


def _steps() -> Iterator[tuple[Sizes, Array]]:
    """The experiment's draws in the stream's order: a vector for one net, a matrix for a search."""
    stream = np.random.RandomState(SEED)
    yield (4, 2), _draw(stream, (4, 2), 1)[0] * 0.01
    yield (4, 2), _draw(stream, (4, 2), 1000) / 10
    yield (4, 100, 2), _draw(stream, (4, 100, 2), 1)[0] * 0.01
    yield (4, 100, 2), _draw(stream, (4, 100, 2), 1000) * 0.01
    yield (4, 100, 100, 2), _draw(stream, (4, 100, 100, 2), 1000) * 0.01


def titanic_candidates() -> dict[Sizes, Array]:
    """The 1,000 candidates of each of the three Titanic searches.

    Returns
    -------
    dict
        From the sizes (4, 2), (4, 100, 2) and (4, 100, 100, 2) to a float64 matrix for
        ``Network(sizes, activation="identity").search(X, y, candidates=...)``.
    """
    return {sizes: drawn for sizes, drawn in _steps() if drawn.ndim == 2}


def titanic_single_nets() -> dict[Sizes, Array]:
    """The two untrained nets that are drawn before the first and the second Titanic search.

    Returns
    -------
    dict
        From the sizes (4, 2) and (4, 100, 2) to a float64 vector for `Network.params`.
    """
    return dict(islice(((sizes, drawn) for sizes, drawn in _steps() if drawn.ndim == 1), 2))
