"""A network's architecture, as data."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbann.kernels.formulas import HEADS, Head
from numbann.kernels.records import address_of

Array = NDArray[Any]


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Array:
    """`np.empty`, with an error that says what does not fit."""
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        size = math.prod(shape) * dtype.itemsize / 2**30
        raise ValueError(f"{name} needs {size:,.0f} GiB, which does not fit in memory") from None


def aligned_empty(count: int, dtype: np.dtype[Any]) -> Array:
    """A vector that starts on a cache line, so that no SIMD load of it straddles two."""
    raw = np.empty(count + 16, dtype)
    start = -address_of(raw) % 64 // dtype.itemsize
    return raw[start : start + count]


class Layer(NamedTuple):
    """W (fan_in x fan_out, C order) starts at `offset` of the parameters, and b follows it."""

    fan_in: int
    fan_out: int
    offset: int
    activation: str


@dataclass(frozen=True)
class Model:
    """Everything about a network but its parameters. Caches keep it, so it holds nothing large."""

    sizes: tuple[int, ...]
    activations: tuple[str, ...]  # one for each layer; the last is applied before `output`
    output: str
    loss: str
    bias: bool
    dtype: np.dtype[Any]
    loss_parameter: float = 0.0  # for a head that has one

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __hash__(self) -> int:
        return hash(self.sizes)  # models key the caches of every call, and this tells most apart

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        layers, offset = [], 0
        for (fan_in, fan_out), name in zip(pairwise(self.sizes), self.activations, strict=True):
            layers.append(Layer(fan_in, fan_out, offset, name))
            offset += (fan_in + self.bias) * fan_out
        return tuple(layers)

    @cached_property
    def n_params(self) -> int:
        return sum((fan_in + self.bias) * fan_out for fan_in, fan_out in pairwise(self.sizes))

    def weight_mask(self, padding: int = 0) -> Array:
        """True for each parameter that L2 and weight decay apply to: all but the biases."""
        mask = np.zeros(self.n_params + padding, bool)
        for fan_in, fan_out, offset, _ in self.layers:
            mask[offset : offset + fan_in * fan_out] = True
        return mask

    @cached_property
    def head(self) -> Head:
        return HEADS[self.output, self.loss]

    @cached_property
    def classifies(self) -> bool:
        return self.head.classifies

    @cached_property
    def target_columns(self) -> int:
        return 1 if self.head.targets.are_classes else self.sizes[-1]

    def weights(self, params: Array, layer: Layer) -> Array:
        """A view of the layer's W in parameters with any leading axes."""
        flat = params[..., layer.offset : layer.offset + layer.fan_in * layer.fan_out]
        return flat.reshape(*params.shape[:-1], layer.fan_in, layer.fan_out)

    def biases(self, params: Array, layer: Layer) -> Array:
        """A view of the layer's b, which is empty in a model without biases."""
        start = layer.offset + layer.fan_in * layer.fan_out
        return params[..., start : start + self.bias * layer.fan_out]

    def output_shape(self, params: tuple[int, ...], X: tuple[int, ...]) -> tuple[int, ...]:
        """(Members x) (rows x) outputs, for parameters and an X of these shapes."""
        return *params[:-1], *X[-2:-1], self.sizes[-1]

    def initial_scale(self) -> Array:
        """For each parameter, the bound of the uniform draw that a new network starts from."""
        bounds, counts = self._initial_bounds
        return bounds.repeat(counts)

    @cached_property
    def _initial_bounds(self) -> tuple[Array, Array]:
        """Each layer's, and its number of parameters."""
        fan_in, fan_out = np.array(self.sizes[:-1]), np.array(self.sizes[1:])
        return np.sqrt(6 / (fan_in + fan_out)).astype(self.dtype), (fan_in + self.bias) * fan_out

    def truncated(self, depth: int) -> "Model":
        """The first `depth` layers with no output function; it reads a prefix of the parameters."""
        return replace(
            self,
            sizes=self.sizes[: depth + 1],
            activations=self.activations[:depth],
            output="identity",
            loss="squared_error",
            loss_parameter=0.0,
        )
