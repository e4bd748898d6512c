"""A piece of work that every library is given, and the check of its answer."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from numbann import Network
from numbann.data import load_titanic

RATE = 1e-3  # of Adam, in every library
NOISE, STEP = 0.02, 0.08  # of evolution


@dataclass
class Case:
    """`call` names a function that each module of `peers` may have."""

    call: str
    sizes: tuple
    rows: int
    activation: str = "relu"
    output: str = "softmax"
    dtype: str = "float32"
    members: int = 1  # candidates, population or nets
    batch: int = 0
    epochs: int = 1  # or generations
    frame: bool = False  # X comes as a DataFrame
    titanic: bool = False
    extra: dict = field(default_factory=dict)  # for the report

    def __str__(self):
        parts = [
            f"{self.call} {'-'.join(map(str, self.sizes))}",
            f"{self.rows:,} row" + "s" * (self.rows > 1),
        ]
        parts += [self.activation] * (self.activation != "relu" and len(self.sizes) > 2)
        parts += [f"{self.output} output"] * (self.output != "softmax")
        parts += [f"{self.members:,} members"] * (self.members > 1)
        parts += [f"batch {self.batch:,}"] * bool(self.batch)
        unit = "generations" if self.call == "evolve" else "epochs"
        parts += [f"{self.epochs} {unit}"] * (self.epochs > 1)
        parts += [self.dtype] * (self.dtype != "float32") + ["DataFrame"] * self.frame
        return ", ".join(parts)

    @property
    def folds(self):
        identity = self.activation == "identity" and len(self.sizes) > 2
        return identity and self.call not in ("fit", "loss_and_gradient", "mlp_fit", "partial_fit")

    @property
    def flops(self):
        """Of the matrix products alone."""
        products = [2 * a * b for a, b in pairwise(self.sizes)]
        learns = self.call in ("fit", "fit_many", "loss_and_gradient", "mlp_fit", "partial_fit")
        per_row = 3 * sum(products) - products[0] if learns else sum(products)
        return per_row * self.rows * self.members * self.epochs

    def network(self, backend="numpy", seed=0):
        settings = {"dtype": self.dtype, "backend": backend, "random_state": seed}
        return Network(self.sizes, self.activation, self.output, **settings)

    @cached_property
    def data(self):
        """X and y, which a random linear map ties together."""
        if self.titanic:
            X, _, y, _ = load_titanic()
        else:
            rng = np.random.default_rng(1)
            X = rng.standard_normal((self.rows, self.sizes[0]), self.dtype)
            z = X @ rng.standard_normal((self.sizes[0], self.sizes[-1]), self.dtype)
            y = {"softmax": z.argmax(axis=1), "sigmoid": z > 0}.get(self.output, z / (z.std() or 1))
        y = y if self.output == "softmax" else y.reshape(self.rows, -1).astype(self.dtype)
        X = np.ascontiguousarray(X, self.dtype)
        return pd.DataFrame(X) if self.frame else X, y

    @cached_property
    def candidates(self):
        return self.network("cpu").sample(self.members, random_state=2)

    @cached_property
    def d_outputs(self):
        return np.random.default_rng(3).standard_normal((self.rows, self.sizes[-1]), self.dtype)

    def loss_of(self, params):
        return self.network().evaluate(flat(params)[None], *self.data).loss[0]

    def check(self, answer, expected):
        """Compare a library's answer with that of the CPU backend."""
        tolerance = 2e-4 if self.dtype == "float32" else 1e-9
        if self.call in ("search", "evolve"):  # each library draws its own numbers
            loss, params = answer
            np.testing.assert_allclose(self.loss_of(params), float(loss), tolerance)
        elif self.call in ("fit", "fit_many"):  # and shuffles in its own order
            start = self.loss_of(self.network().params)
            reached, wanted = self.loss_of(answer), self.loss_of(expected)
            assert abs(reached - wanted) <= 0.2 * abs(start - wanted) + 0.02 * start
        else:
            if self.call in ("mlp_fit", "partial_fit", "loss_and_gradient"):
                tolerance *= 100  # a unit within rounding of a kink may fall on either side
            answer, expected = flat(answer), flat(expected)
            assert np.linalg.norm(answer - expected) <= tolerance * np.linalg.norm(expected)


def flat(value):
    """An array, or nested lists of arrays of any library, as one vector."""
    if isinstance(value, list | tuple):
        return np.concatenate([flat(part) for part in value])
    return np.asarray(value).ravel()


def chunk_sizes(total, *wanted):
    """The wanted sizes, none larger than the total."""
    return sorted({min(size, total) for size in wanted})


def titanic_case(call, hidden, outputs=2, **settings):
    return Case(call, (4, *hidden, outputs), 712, titanic=True, **settings)
