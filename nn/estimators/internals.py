"""What an estimator keeps besides its public attributes, and how that is pickled."""

from typing import Any, NamedTuple, Self

import numpy as np

from numbann.estimators.stream import Stream
from numbann.kernels.model import Array
from numbann.kernels.steps import ADAM, SGD
from numbann.network import Network
from numbann.training.driver import OptimizerState
from numbann.training.optimizers import LEVENBERG_MARQUARDT
from numbann.training.scaling import TargetScale

RULES = {"sgd": SGD, "adam": ADAM, "lm": LEVENBERG_MARQUARDT}  # of the solvers that have one


class Momentum(NamedTuple):
    """An `OptimizerState`, as pickles of version 0.2.0 and before hold it."""

    solver: str
    moments: Array
    steps: int
    decay: float
    stalls: int

    def converted(self) -> OptimizerState:
        solver, moments, steps, decay, stalls = self
        return OptimizerState(RULES[solver], moments, steps, decay=decay, stalls=stalls)


class Link(NamedTuple):
    """The network that `coefs_` and `intercepts_` were made views of."""

    network: Network
    views: tuple[Array, ...]
    built_for: tuple[str, str, str]  # `activation`, `out_activation_` and `backend`


class Labels(NamedTuple):
    """The form of a classifier's targets."""

    multilabel: bool
    sparse: bool


PICKLED: dict[str, Any] = {
    "labels": Labels,
    "scale": TargetScale,
    "stream": Stream,
    "optimizer": OptimizerState,
}


class Internals(NamedTuple):
    """It is replaced and never changed, so a shallow copy of an estimator can undo a call."""

    link: Link | None = None
    labels: Labels | None = None
    scale: TargetScale | None = None
    stream: Stream | None = None  # if the scale is a running one
    optimizer: OptimizerState | None = None
    generator: np.random.RandomState | None = None  # kept only because it is slow to make

    def to_plain(self) -> dict[str, Any]:
        """Dicts of arrays and numbers, which name no class of ours."""
        parts = {name: getattr(self, name) for name in PICKLED}
        return {name: part._asdict() for name, part in parts.items() if part is not None}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        parts = {name: kind(**plain[name]) for name, kind in PICKLED.items() if name in plain}
        if "momentum" in plain:
            parts["optimizer"] = Momentum(**plain["momentum"]).converted()
        return cls(**parts)

    @classmethod
    def from_first_release(cls, attributes: dict[str, Any]) -> Self:
        """Take the private attributes of version 0.1.0 out of a pickle's."""
        attributes.pop("_built_for", None)
        multilabel, sparse, scaling, momentum = (
            attributes.pop(name, None)
            for name in ("_multilabel", "_sparse_labels", "_scaling", "_optimizer")
        )
        labels = None if multilabel is None else Labels(multilabel, sparse)
        scale = scaling and TargetScale.from_spread(scaling[0], scaling[1], robust=False)
        return cls(labels=labels, scale=scale, optimizer=momentum and momentum.converted())
