"""How much an ensemble relies on each column or feature, found by shuffling them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numbann.kernels import open_backend
from numbann.kernels.model import Array
from numbann.kernels.reference.maths import relu
from numbann.tabular import targets
from numbann.tabular.ensemble import Ensemble
from numbann.tabular.targets import Task

MOST_ROWS = 3000  # of all folds together
LINEAR = ("identity",)
MOST_VALUES = 2**18  # of the first hidden layer, that are held at a time


class Effects(NamedTuple):
    """Of giving each row another's values, for each owner. Both are in the units of the loss."""

    harm: Array  # how much the out-of-fold loss grows
    change: Array  # how much it would grow if the ensemble's predictions were the truth


def change_between(task: Task, logits: Array, shuffled: Array) -> Array:
    """Owners x rows: the squared change, or the mean of both Kullback-Leibler divergences."""
    moved = targets.expectations(task, shuffled) - targets.expectations(task, logits)
    change: Array = np.einsum("gro,gro->gr", moved, shuffled - logits)
    return change / 2 if targets.classifies(task) else change


def later_layers(ensemble: Ensemble) -> Callable[[Array, Array], Array]:
    """A function from their parameters and the first layer's sums to the logits."""
    model = ensemble.model
    if len(model.layers) == 1:
        return lambda params, sums: sums
    later = replace(model, sizes=model.sizes[1:], activations=model.activations[1:])
    engine = open_backend(ensemble.backend, later.truncated(len(later.layers)))
    return lambda params, sums: engine.forward(params, relu(sums))


def shuffling_effects(
    ensemble: Ensemble, X: Array, fold: Array, task: Task, owner: Array, owners: int
) -> Effects:
    """`owner` has the column or feature that each input comes from.

    The rows must be in random order. The first layer is a sum over the owners, so only one term of
    it changes for each.
    """
    model, members = ensemble.model, len(ensemble.params)
    first = model.layers[0]
    effects, used = Effects(np.zeros(owners), np.zeros(owners)), np.unique(owner)
    inputs_of = [np.flatnonzero(owner == each) for each in used]
    first_layer = open_backend(ensemble.backend, replace(model.truncated(1), activations=LINEAR))
    rest = later_layers(ensemble)
    for member, params in enumerate(ensemble.params):
        rows = np.flatnonzero(fold == member)[: MOST_ROWS // members]
        own, weights = X[rows], model.weights(params, first)
        head, tail = np.split(params, [model.truncated(1).n_params])
        sums = first_layer.forward(head, own)
        logits = rest(tail, sums)
        loss = targets.mean_loss(task, logits, rows)
        moves = np.roll(own, 1, axis=0) - own
        step = MOST_VALUES // sums.size + 1
        for start in range(0, len(used), step):
            part = slice(start, start + step)
            hidden = np.empty((len(used[part]), *sums.shape), sums.dtype)
            for out, inputs in zip(hidden, inputs_of[part], strict=True):
                # Unlike `@`, this has the same bits on any number of threads.
                np.einsum("ri,ih->rh", moves[:, inputs], weights[inputs], out=out)
            hidden += sums
            shuffled = rest(tail, hidden.reshape(-1, first.fan_out))
            shuffled = shuffled.reshape(-1, *logits.shape)
            weight = None if task.weight is None else task.weight[rows]
            change = np.average(change_between(task, logits, shuffled), axis=1, weights=weight)
            effects.harm[used[part]] += (targets.mean_loss(task, shuffled, rows) - loss) / members
            effects.change[used[part]] += change / members
    return effects
