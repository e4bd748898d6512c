"""Rough costs in multiply-adds, for sizing slices and tasks."""

from collections.abc import Sequence
from functools import lru_cache

from numbann.kernels.model import Layer, Model
from numbann.kernels.operands import Matrix, Sparse

UNIT = 8  # reading or activating a unit
OUTPUT = 24  # an output's function or loss
ROW = 32  # a row as such
UPDATE = 32  # the optimiser's step for one parameter
SPARSE = 4  # a sparse multiply-add, in dense ones


def nonzeros_per_row(X: Matrix) -> int | None:
    """None for a dense X."""
    return len(X.values) // X.shape[0] + 1 if type(X) is Sparse else None


@lru_cache(maxsize=256)
def row_cost(layers: tuple[Layer, ...], nonzeros: int | None = None) -> int:
    """Of scoring one row."""
    first = layers[0]
    inputs = first.fan_in if nonzeros is None else SPARSE * nonzeros
    later = sum((layer.fan_in + UNIT) * layer.fan_out for layer in layers[1:])
    return (inputs + UNIT) * (first.fan_out + UNIT) + later + OUTPUT * layers[-1].fan_out + ROW


def goes_forwards(model: Model, merged: Sequence[Layer] = ()) -> bool:
    """Whether a Jacobian is less work forwards from each input than back from each output."""
    layers = merged or model.layers
    products = [layer.fan_in * layer.fan_out for layer in layers]
    # The first product of either kind of pass is only a row or a column of W. Each pass also goes
    # through the output function.
    output = OUTPUT * model.sizes[-1] * (model.output != "identity") + ROW
    forwards = model.sizes[0] * (layers[0].fan_out + sum(products[1:]) + output)
    backwards = model.sizes[-1] * (layers[-1].fan_in + sum(products[:-1]) + output)
    return forwards < backwards
