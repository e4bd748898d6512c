"""A piece of work that every library is given, and the check of its answer."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks import checks
from benchmarks.checks import flat
from numbann import Network, Uniform
from numbann.data import load_titanic

RATE = 1e-3  # of Adam, in every library
NOISE, STEP = 0.02, 0.08  # of evolution
FEWEST_ROWS = 128  # on which a search drops candidates
TRAINING_CALLS = "fit", "fit_many", "loss_and_gradient", "mlp_fit", "partial_fit"
MERGING_CALLS = "forward", "forward_shared", "forward_own", "forward_members", "predict"
MERGING_CALLS += "score", "evaluate", "search", "evolve", "jacobian"
TITLES = {
    "forward_shared": "forward, shared rows,",
    "forward_own": "forward, own rows,",
    "njit_backward": "@njit backward, one member after another,",
    "njit_jacobian": "@njit jacobian, one member after another,",
    "gauss_newton": "JᵀJ",
}


@dataclass(eq=False)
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
    distribution: Uniform | None = None  # of a search, which numbann alone is given
    compiles: bool = False  # torch.compile is tried too
    slow: bool = False  # a peer takes seconds
    rate: float = RATE
    extra: dict = field(default_factory=dict)  # for the report

    def __str__(self):
        parts = [
            f"{TITLES.get(self.call, self.call)} {'-'.join(map(str, self.sizes))}",
            f"{self.rows:,} row" + "s" * (self.rows > 1),
        ]
        parts += [self.activation] * (self.activation != "relu" and len(self.sizes) > 2)
        parts += [f"{self.output} output"] * (self.output != "softmax")
        parts += [f"{self.members:,} members"] * (self.members > 1)
        parts += [f"batch {self.batch:,}"] * bool(self.batch)
        unit = "generations" if self.call == "evolve" else "epochs"
        parts += [f"{self.epochs} {unit}"] * (self.epochs > 1)
        parts += [f"from Uniform({d.low:g}, {d.high:g})" for d in [self.distribution] if d]
        parts += [self.dtype] * (self.dtype != "float32") + ["DataFrame"] * self.frame
        return ", ".join(parts)

    @property
    def n_params(self):
        return sum((a + 1) * b for a, b in pairwise(self.sizes))

    @property
    def merges_layers(self):
        identity = self.activation == "identity" and len(self.sizes) > 2
        return identity and self.call in MERGING_CALLS

    @property
    def algebra(self):
        """How numbann saves arithmetic that the peers do, for the report."""
        drops = self.call == "search" and self.rows >= FEWEST_ROWS
        return ["merged layers"] * self.merges_layers + ["drops losers early"] * drops

    @property
    def flops(self):
        """Of the matrix products alone, and only of those that the call cannot do without."""
        products = [2 * a * b for a, b in pairwise(self.sizes)]
        first, last, per_row = products[0], products[-1], sum(products)
        unneeded = last * (self.output == "identity")  # its derivative needs no outputs
        if self.call in TRAINING_CALLS:
            per_row = 3 * per_row - first
        elif self.call.endswith("backward"):
            per_row = 3 * per_row - unneeded
        elif self.call.endswith("jacobian"):  # from the end that is less work
            sweeps = self.sizes[0] * (per_row - first), self.sizes[-1] * (per_row - last)
            per_row += min(sweeps) - unneeded
        elif self.call == "gauss_newton":  # the lower triangle
            per_row = self.sizes[-1] * self.n_params * (self.n_params + 1)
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
        if self.call == "fit_many":  # where the estimators of these seeds start
            scale = self.network().model.initial_scale()
            starts = [np.random.RandomState(k).uniform(-scale, scale) for k in range(self.members)]
            return np.array(starts, self.dtype)
        return self.network("cpu").sample(self.members, random_state=2)

    @cached_property
    def start(self):
        """The parameters before training, of the first net if there are many."""
        return self.candidates[0] if self.call == "fit_many" else self.network().params.copy()

    @cached_property
    def own_rows(self):
        shape = self.members, self.rows, self.sizes[0]
        return np.random.default_rng(4).standard_normal(shape, self.dtype)

    @cached_property
    def d_outputs(self):
        return np.random.default_rng(3).standard_normal((self.rows, self.sizes[-1]), self.dtype)

    @cached_property
    def references(self):
        """What several seeds reach on the CPU backend."""
        return (checks.evolve_references if self.call == "evolve" else checks.fit_references)(self)

    def stacked_layers(self):
        """The candidates as a peer would keep them: each layer's W and b, members first."""
        model, whole = self.network().model, np.ascontiguousarray
        return [
            (
                whole(model.weights(self.candidates, each)),
                whole(model.biases(self.candidates, each)),
            )
            for each in model.layers
        ]

    def loss_of(self, params, backend="numpy"):
        return self.network(backend).evaluate(flat(params)[None], *self.data).loss[0]

    def check(self, answer, expected=None):
        """Judge a way's first answer. A call that draws nothing must give `expected`."""
        checks.CHECKS.get(self.call, checks.same)(self, answer, expected)


def chunk_sizes(total, *wanted):
    """The wanted sizes, none larger than the total."""
    return sorted({min(size, total) for size in wanted})


def titanic_case(call, hidden, outputs=2, **settings):
    return Case(call, (4, *hidden, outputs), 712, titanic=True, **settings)
