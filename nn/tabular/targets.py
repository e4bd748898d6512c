"""What is to be predicted, classes or a number, as the members see it."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from numbann.kernels import formulas, primitives
from numbann.kernels.model import Array
from numbann.training.scaling import TargetScale

FLOAT = np.dtype(np.float32)
MOST_INDICATORS = 8  # classes whose frequency at a level can be an input
SHARPNESS_RANGE = 0.25, 4.0
SHARPNESS_PRIOR = 5.0  # in rows: it keeps a small table's sharpness near 1
CALIBRATION_ROWS = 100_000
LEAST_WEIGHT = 1e-9  # relative to the mean; a fold's weights must not add up to a float32's 0

ON_ARRAYS = {"exp": np.exp, "log": np.log, "log1p": np.log1p, "where": np.where}
rules = primitives.bind(formulas, ON_ARRAYS)  # the shared formulas, on whole arrays


class Scale(NamedTuple):
    """From the members' outputs to the target's own units."""

    mean: float
    deviation: float
    low: float
    high: float

    @classmethod
    def of(cls, y: Array, weight: Array | None) -> "Scale":
        largest = np.abs(y).max() or 1.0  # in this unit, no difference of targets overflows
        scale = TargetScale.of(y[:, None] / largest, weight, robust=False)
        mean, deviation = scale.centre[0] * largest, scale.unit[0] * largest
        return cls(*map(float, (mean, deviation, y.min(), y.max())))

    def restore(self, outputs: Array) -> Array:
        return np.minimum(np.maximum(self.mean + self.deviation * outputs, self.low), self.high)


class Task(NamedTuple):
    """What members are to learn."""

    output: str
    loss: str
    y: Array  # rows x 1
    weight: Array | None  # with a mean of 1
    prior: Array  # the best logits for a net that has no inputs
    scale: Scale | None = None  # of a regression
    group: Array | None = None  # each row's, as an index; a group's rows share a fold


def relative_weights(weight: Array) -> Array | None:
    """With a mean of 1, or None if they are all alike."""
    relative = np.maximum(weight / weight.mean(), LEAST_WEIGHT).astype(FLOAT)
    return None if relative.min() == relative.max() else relative


def regression(y: Array, weight: Array | None, scale: Scale) -> Task:
    standard = (y / scale.deviation - scale.mean / scale.deviation).astype(FLOAT)
    return Task("identity", "squared_error", standard[:, None], weight, np.zeros(1), scale)


def with_right_total(scale: Scale, outputs: Array, weight: Array | None) -> Scale:
    """Shift the predictions until their mean on the training rows is that of the targets.

    Training stops before it gets there, and keeping to the targets' range moves the mean too.
    """
    low, high = np.array([scale.low, scale.high]) / scale.deviation - scale.mean / scale.deviation

    def excess(shift: float) -> float:
        return float(np.average((outputs + shift).clip(low, high), weights=weight))

    if not low < 0 < high:
        return scale
    shift = brentq(excess, low - outputs.max(), high - outputs.min())
    return scale._replace(mean=scale.mean + shift * scale.deviation)


def classification(y: Array, weight: Array | None, classes: int) -> Task:
    """`y` has the index of each row's class."""
    counts = np.bincount(y, weight, classes) + 0.01  # a class may have only rows of weight 0
    prior, column = np.log(counts / counts.sum()), y.astype(FLOAT)[:, None]
    if classes == 2:
        return Task("sigmoid", "cross_entropy", column, weight, prior[1:] - prior[0])
    return Task("softmax", "cross_entropy", column, weight, prior)


def classifies(task: Task) -> bool:
    return task.loss == "cross_entropy"


def log_probabilities(logits: Array) -> Array:
    """Along the last axis. A single logit is the second of two classes'."""
    if logits.shape[-1] == 1:
        return np.asarray(-rules.logistic_loss(logits, np.arange(2, dtype=logits.dtype)))
    top = logits.max(axis=-1, keepdims=True)
    total = rules.softmax_term(logits, top).sum(axis=-1, keepdims=True)
    return np.asarray(-rules.softmax_loss(logits, top, total))


def mean_loss(task: Task, logits: Array, rows: Array | slice = slice(None)) -> Array:
    """The log loss, Poisson loss or squared error of these rows.

    `logits` may have leading axes.
    """
    y = task.y[rows, 0]
    if task.loss == "poisson":
        losses = rules.poisson(logits[..., 0], y)
    elif not classifies(task):
        losses = 2 * rules.squared_error(logits[..., 0], y)  # which is half the square
    elif logits.shape[-1] == 1:
        losses = rules.logistic_loss(logits[..., 0], y)
    else:
        losses = -log_probabilities(logits)[..., np.arange(len(y)), y.astype(np.intp)]
    weight = None if task.weight is None else task.weight[rows]
    return np.asarray(np.average(losses, axis=-1, weights=weight), float)


def expectations(task: Task, logits: Array) -> Array:
    """The number, or the probabilities, with the shape of the logits."""
    if not classifies(task):
        return logits
    if logits.shape[-1] == 1:
        with np.errstate(over="ignore"):  # which rightly gives 0
            return np.asarray(rules.sigmoid(logits))
    return np.exp(log_probabilities(logits))


def signals(task: Task, logits: Array | None = None) -> Array:
    """The target as a few rows of numbers, less what the logits expect of it."""
    if task.output == "softmax":
        kept = np.argsort(-task.prior, kind="stable")[:MOST_INDICATORS]
        found: Array = (kept[:, None] == task.y.T).astype(float)
    else:
        kept, found = np.zeros(1, np.intp), task.y.T.astype(float)
    return found if logits is None else found - expectations(task, logits).T[kept]


def sharpness(task: Task, logits: Array) -> float:
    """The factor that calibrates these logits of unseen rows: the inverse of a temperature."""
    rows = slice(CALIBRATION_ROWS)
    logits = logits[rows]

    def cost(factor: float) -> float:
        loss = len(logits) * mean_loss(task, factor * logits, rows)
        return float(loss + SHARPNESS_PRIOR * np.log(factor) ** 2)

    return float(minimize_scalar(cost, bounds=SHARPNESS_RANGE, options={"xatol": 5e-3}).x)
