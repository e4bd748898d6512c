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


def spelt(rows=400, seed=0):
    """A frame whose columns each have a spelling, and a target that they all decide."""
    draw = np.random.default_rng(seed)
    grade, code, wait = draw.integers(3, size=(3, rows))
    amount, day = draw.integers(5000, size=rows), draw.integers(9000, size=rows)
    X = pd.DataFrame(
        {
            "grade": np.array(["Good", "Fair", "None"], object)[grade],
            "code": np.array(["01", "02", "2A"], object)[code],
            "wait": pd.Categorical(pd.to_timedelta(30 * wait, "D")),
            "amount": [f"{each:,}" for each in amount],
            "day": (np.datetime64("1995-01-01") + day).astype(str).astype(object),
        }
    )
    return X, grade + code + wait + amount / 2000 + 3 * np.sin(day * 2 * np.pi / 365.2425)


def respelt(X):
    """With levels that differ from those of `spelt` in their spelling alone."""
    codes = X["code"].str.lstrip("0").str.lower()
    return X.assign(grade=X["grade"].str.upper().replace("NONE", None), code=codes)


def coverage(model, X, y):
    """Of the 90% intervals."""
    low, high = model.predict_interval(X, 0.9).T
    return np.mean((low <= y) & (y <= high))
