"""Plans the merging of layers that have no activation between them."""

from typing import NamedTuple

from numbann.kernels.model import Layer, Model


class Merge(NamedTuple):
    """`merged` is the affine map `first` followed by `second`."""

    first: Layer
    second: Layer
    merged: Layer


class Merging(NamedTuple):
    """Offsets from the model's `n_params` up lie in `extra` more values after the parameters."""

    merges: tuple[Merge, ...]
    layers: tuple[Layer, ...]
    extra: int


def plan_merging(model: Model, rows: int) -> Merging:
    """Merge the pair that saves most work on this many rows, until no pair saves any."""

    def saving(pair: int) -> int:
        first, second = layers[pair : pair + 2]
        a, b, c = first.fan_in, first.fan_out, second.fan_out
        return rows * (a * b + b * c - a * c) - (a + 1) * b * c

    merges: list[Merge] = []
    layers, end = list(model.layers), model.n_params
    while True:
        pairs = [i for i, layer in enumerate(layers[:-1]) if layer.activation == "identity"]
        best = max(pairs, key=saving, default=None)
        if best is None or saving(best) <= 0:
            return Merging(tuple(merges), tuple(layers), end - model.n_params)
        first, second = layers[best : best + 2]
        merged = Layer(first.fan_in, second.fan_out, end, second.activation)
        merges.append(Merge(first, second, merged))
        layers[best : best + 2] = [merged]
        end += (merged.fan_in + model.bias) * merged.fan_out
