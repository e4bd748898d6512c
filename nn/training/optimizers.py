"""The settings of the update rules. Their arithmetic is in the kernels."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from numbann.checks.arguments import flag, number, positive
from numbann.kernels import steps
from numbann.kernels.steps import Settings

Rate = float | Callable[[float], float]
LEVENBERG_MARQUARDT = steps.ADAM + 1  # an update rule that the kernels never see


@dataclass(frozen=True)
class Cosine:
    """A learning rate that falls from `start` to `end` along half a cosine wave."""

    __module__ = "numbann"  # where pickles find it

    start: float
    end: float = 0.0

    def __post_init__(self) -> None:
        number(self.start, "start", least=0)
        number(self.end, "end", least=0)

    def __call__(self, progress: float) -> float:
        return self.end + (self.start - self.end) * (1 + math.cos(math.pi * progress)) / 2


def checked_rate(schedule: Callable[[float], Any], progress: float) -> float:
    rate = schedule(progress)
    if type(rate) is float and 0 <= rate < math.inf:
        return rate
    rate = rate.item() if getattr(rate, "shape", None) == () else rate
    try:
        return number(rate, "the rate", least=0)
    except (TypeError, ValueError):
        raise ValueError(
            f"learning_rate must return finite numbers from 0 up, not {rate!r}"
        ) from None


@dataclass(frozen=True)
class Optimizer:
    """What the optimisers share. They hold no state, so one can serve many fits."""

    rule: ClassVar[int]
    learning_rate: Rate
    _: KW_ONLY
    l2: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            number(self.learning_rate, "learning_rate", least=0)
        number(self.l2, "l2", least=0)
        number(self.weight_decay, "weight_decay", least=0)

    def settings(self) -> Settings:
        """Those of a new run that this optimiser decides."""
        settings = Settings.blank()
        settings.rule, settings.l2, settings.weight_decay = self.rule, self.l2, self.weight_decay
        settings.rate = 1.0 if callable(self.learning_rate) else self.learning_rate
        return settings

    def schedule(self) -> Callable[[float], float] | None:
        """The checked rate as a function of the share of steps taken, unless it is constant."""
        rate = self.learning_rate
        return partial(checked_rate, rate) if callable(rate) else None


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent with momentum: ``v = momentum * v - rate * gradient``, then ``w += v``.

    Parameters
    ----------
    learning_rate : float or callable
        A number, or a function of the share of steps taken (0 at the first), such as `Cosine`.
    momentum : float
        From 0 to below 1.
    nesterov : bool
        Step by ``momentum * v - rate * gradient`` instead.
    l2 : float
        Adds ``l2 * w`` to the gradient of each weight. Biases are left alone.
    weight_decay : float
        Subtracts ``rate * weight_decay * w`` from each weight, apart from the gradient.
    """

    __module__ = "numbann"  # where pickles find it
    rule = steps.SGD

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.momentum, "momentum", least=0, below=1)
        flag(self.nesterov, "nesterov")

    def settings(self) -> Settings:
        settings = super().settings()
        settings.momentum, settings.nesterov = self.momentum, bool(self.nesterov)
        return settings


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015); with `weight_decay`, AdamW.

    Parameters
    ----------
    learning_rate, l2, weight_decay
        As for `SGD`.
    beta1, beta2 : float
        The decay of the gradient's running mean and of its square's, from 0 to below 1.
    epsilon : float
        Added to the bias-corrected root of the second.
    """

    __module__ = "numbann"  # where pickles find it
    rule = steps.ADAM

    learning_rate: Rate = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.beta1, "beta1", least=0, below=1)
        number(self.beta2, "beta2", least=0, below=1)
        positive(self.epsilon, "epsilon")

    def settings(self) -> Settings:
        settings = super().settings()
        settings.beta1, settings.beta2, settings.epsilon = self.beta1, self.beta2, self.epsilon
        return settings


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Levenberg-Marquardt, for the squared error of a network with up to 8,192 parameters.

    An epoch is one iteration on all rows, in float64, and the run ends once nothing improves. On a
    smooth function it reaches far lower errors than `Adam` does.

    Parameters
    ----------
    l2 : "auto" or float
        "auto" sets the penalty from the data, for clean and for noisy targets. A number fixes it,
        as for `SGD`.
    """

    __module__ = "numbann"  # where pickles find it
    rule = LEVENBERG_MARQUARDT

    l2: float | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if not isinstance(self.l2, str):
            number(self.l2, "l2", least=0)
        elif self.l2 != "auto":
            raise ValueError(f"l2 must be 'auto' or a number, not {self.l2!r}")

    def settings(self) -> Settings:
        """Those of a new run that this optimiser decides."""
        return Settings(rule=self.rule, l2=0.0 if self.l2 == "auto" else self.l2)

    def schedule(self) -> None:
        """It has no learning rate."""
