"""Small tables with a known truth."""

import numpy as np
import pandas as pd

COLOURS = np.array(["red", "green", "blue"], object)


def mixed(rows=400, seed=0):
    """A frame of many types, and a target that its first three columns decide."""
    draw = np.random.default_rng(seed)
    colour, size = draw.integers(3, size=rows), draw.normal(size=rows)
    day = np.datetime64("2020-01-06") + draw.integers(700, size=rows)
    X = pd.DataFrame(
        {
            "colour": COLOURS[colour],
            "size": np.where(draw.random(rows) < 0.1, np.nan, size),
            "day": day.astype("M8[us]"),
            "flag": draw.random(rows) < 0.5,
            "count": draw.integers(20, size=rows),
            "shop": [f"shop {k}" if k else None for k in draw.integers(15, size=rows)],
        }
    )
    y = colour + X["size"].fillna(2).to_numpy() + 2 * ~np.is_busday(day)
    return X, y + 0.2 * draw.normal(size=rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))
