"""A network's architecture, as data."""

import ctypes
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned_empty(count: int, dtype: np.dtype[Any]) -> Array:
    """A vector that starts on a cache line, so that no SIMD load of it straddles two."""
    raw = np.empty(count + 16, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64 // dtype.itemsize
    return raw[start : start + count]


class Layer(NamedTuple):
    """W (fan_in x fan_out, C order) starts at `offset` of the parameters, and b follows it."""

    fan_in: int
    fan_out: int
    offset: int
    activation: str


@dataclass(frozen=True)
class Model:
    """Everything about a network but its parameters."""

    sizes: tuple[int, ...]
    activations: tuple[str, ...]  # one for each layer; the last is applied before `output`
    output: str
    loss: str
    bias: bool
    dtype: np.dtype[Any]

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

    @cached_property
    def is_weight(self) -> Array:
        """True for each parameter that L2 and weight decay apply to: all but the biases."""
        mask = np.zeros(self.n_params, bool)
        for layer in self.layers:
            self.weights(mask, layer)[...] = True
        return mask

    @property
    def classifies(self) -> bool:
        return self.output in ("softmax", "sigmoid")

    @property
    def target_columns(self) -> int:
        return 1 if self.output == "softmax" else self.sizes[-1]

    def weights(self, params: Array, layer: Layer) -> Array:
        """A view of the layer's W in parameters with any leading axes."""
        flat = params[..., layer.offset : layer.offset + layer.fan_in * layer.fan_out]
        return flat.reshape(*params.shape[:-1], layer.fan_in, layer.fan_out)

    def biases(self, params: Array, layer: Layer) -> Array:
        """A view of the layer's b, which is empty in a model without biases."""
        start = layer.offset + layer.fan_in * layer.fan_out
        return params[..., start : start + self.bias * layer.fan_out]

    def initial_scale(self) -> Array:
        """For each parameter, the bound of the uniform draw that a new network starts from."""
        scale = np.empty(self.n_params, self.dtype)
        for fan_in, fan_out, offset, _ in self.layers:
            scale[offset : offset + (fan_in + self.bias) * fan_out] = (
                6 / (fan_in + fan_out)
            ) ** 0.5
        return scale

    def truncated(self, depth: int) -> "Model":
        """The first `depth` layers with no output function; it reads a prefix of the parameters."""
        return replace(
            self,
            sizes=self.sizes[: depth + 1],
            activations=self.activations[:depth],
            output="identity",
            loss="squared_error",
        )
