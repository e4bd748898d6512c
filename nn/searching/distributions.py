"""Where a search draws its candidates from."""

from dataclasses import dataclass

import numpy as np

from numbann.checks.arguments import number
from numbann.kernels.model import Model
from numbann.kernels.operands import Draws

FURTHEST_NORMAL = 7  # in standard deviations: the generator's smallest uniform number gives 6.7


@dataclass(frozen=True)
class Uniform:
    """Every parameter uniform between `low` and `high`."""

    __module__ = "numbann"  # where pickles find it

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        number(self.high, "high", least=number(self.low, "low"))


@dataclass(frozen=True)
class Normal:
    """Every parameter normal, with this mean and standard deviation."""

    __module__ = "numbann"  # where pickles find it

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        number(self.mean, "mean")
        number(self.std, "std", least=0)


Distribution = Uniform | Normal | None


def draws(model: Model, distribution: Distribution, key: int, start: int, count: int) -> Draws:
    """Candidates from the distribution; None stands for that of a new network."""
    if distribution is None:
        bound = model.initial_scale()
        return Draws(-bound, bound + bound, key, start, count)
    if isinstance(distribution, Uniform):
        center, high = float(distribution.low), float(distribution.high)
        scale = high - center
        reach = max(abs(center), abs(high), scale)
    elif isinstance(distribution, Normal):
        center, scale = float(distribution.mean), float(distribution.std)
        reach = abs(center) + FURTHEST_NORMAL * scale
    else:
        raise TypeError(f"distribution must be a Uniform, a Normal or None, not {distribution!r}")
    if reach > float(np.finfo(model.dtype).max):
        raise ValueError(f"distribution {distribution} has values too large for {model.dtype}")
    centers, scales = (np.full(model.n_params, value, model.dtype) for value in (center, scale))
    return Draws(centers, scales, key, start, count, normal=isinstance(distribution, Normal))
