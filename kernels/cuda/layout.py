"""Plans a block's space: padded parameters, then one tile of rows of each layer's values.

Widths are padded with zeros to whole quads, so that no product has an edge. A tile is units x rows.
Every stride is an odd number of quads, which spreads neighbouring lines over the memory's banks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TypeVar

import numpy as np

from numbann.kernels.cuda.block import MOST_ROWS, STATIC_BYTES, quads
from numbann.kernels.cuda.dispatch import activation_code, head_code
from numbann.kernels.cuda.memory import Buffer
from numbann.kernels.cuda.table import Dense
from numbann.kernels.cuda.toolkit import Limits
from numbann.kernels.merging import Merging, plan_merging
from numbann.kernels.model import Array, Layer, Model

# Tiles to try in shared memory. Under 32 rows, a second block on the processor is not worth it.
ROOMY_TILES = range(MOST_ROWS, 0, -32)
TIGHT_TILES = (128, 96, 64, 32, 16, 8)
WIDE_TILE = 64
LEAST_SHARE = 16  # rows for a block, when rows are spread over blocks
SMALL_MODEL = 2**14  # parameters: only for such a model is anything of its size cached

Result = TypeVar("Result")


def odd_quads(count: int) -> int:
    return quads(count) | 1


def ceiling(count: int, size: int) -> int:
    return -(-count // size)


def cached_if_small(method: Callable[["Layout"], Result]) -> Callable[["Layout"], Result]:
    cached = lru_cache(maxsize=32)(method)
    return lambda layout: (cached if layout.model.n_params <= SMALL_MODEL else method)(layout)


@dataclass(frozen=True)
class Layout:
    """Offsets are in quads, and sizes in values."""

    model: Model
    merging: Merging
    tile: int
    training: bool
    wide: bool = False  # the space is in global memory
    keeps_logits: bool = False  # the last layer's deltas have a tile of their own

    @cached_property
    def stored(self) -> list[Layer]:
        return [*self.model.layers, *(merge.merged for merge in self.merging.merges)]

    @cached_property
    def offsets(self) -> list[int]:
        """Of each stored layer's W, of each one's b, and of the end."""
        weights = [4 * quads(layer.fan_in) * odd_quads(layer.fan_out) for layer in self.stored]
        return [0, *accumulate(weights + [quads(layer.fan_out) for layer in self.stored])]

    @cached_property
    def size(self) -> int:
        """Of the padded parameters."""
        return 4 * self.offsets[-1]

    @cached_property
    def tiles(self) -> list[int]:
        """Offsets of the tiles, and of their end. Evaluation goes to and fro between two."""
        widths = [self.model.sizes[0], *(layer.fan_out for layer in self.merging.layers)]
        if self.training:
            widths += widths[1:] if self.keeps_logits else widths[1:-1]
        else:
            widths = [max(widths[::2]), max(widths[1::2])]
        sizes = (4 * quads(width) * odd_quads(self.tile) for width in widths)
        return list(accumulate(sizes, initial=self.offsets[-1]))

    @property
    def space(self) -> int:
        return 4 * self.tiles[-1]

    def dense(self, layer: Layer, position: int = 0) -> Dense:
        index, layers, tiles = self.stored.index(layer), self.merging.layers, self.tiles
        inputs, outputs = (tiles[i if self.training else i % 2] for i in (position, position + 1))
        own_deltas = self.training and (self.keeps_logits or position < len(layers) - 1)
        return Dense(
            fan_in=layer.fan_in,
            fan_out=layer.fan_out,
            activation=activation_code(layer.activation),
            bias=self.model.bias,
            first_unit=sum(earlier.fan_out for earlier in layers[:position]),
            stride=odd_quads(layer.fan_out),
            weights=self.offsets[index],
            biases=self.offsets[len(self.stored) + index],
            inputs=inputs,
            outputs=outputs,
            deltas=tiles[len(layers) + 1 + position] if own_deltas else outputs,
        )

    @cached_property
    def table(self) -> Array:
        """What `table.read_net` reads."""
        model, merges = self.model, self.merging.merges
        layers = [self.dense(layer, i) for i, layer in enumerate(self.merging.layers)]
        head = head_code(model.output, model.loss)
        net = [len(layers), len(merges), head, model.sizes[0], model.sizes[-1], self.tile]
        net += [odd_quads(self.tile), self.offsets[len(self.stored)], self.offsets[-1]]
        factors = [self.dense(layer) for merge in merges for layer in merge]
        return np.concatenate([net, [layers[-1].outputs], *layers, *factors], dtype=np.int32)

    @cached_if_small
    def slots(self) -> Array:
        """Where each of the model's parameters lies among the padded ones."""
        parts = []
        for layer in map(self.dense, self.model.layers):
            columns = np.arange(layer.fan_out)
            lines = 4 * (layer.weights + layer.stride * np.arange(layer.fan_in))
            parts += [np.add.outer(lines, columns).ravel()]
            parts += [4 * layer.biases + columns] * layer.bias
        return np.concatenate(parts)

    def pad(self, params: Array) -> Array:
        padded = np.zeros(self.size, params.dtype)
        padded[self.slots()] = params
        return padded

    @cached_if_small
    def on_device(self) -> tuple[Buffer, Buffer]:
        """The table and the slots."""
        return Buffer.of(self.table), Buffer.of(self.slots().astype(np.int32))


@lru_cache(maxsize=256)
def plan_layout(
    model: Model, rows: int, training: bool, limits: Limits, keeps_logits: bool = False
) -> Layout:
    """For blocks that each get `rows` rows: the largest tile that fits, evened out."""
    merging = Merging((), model.layers, 0) if training else plan_merging(model, rows)

    def evened(tile: int, wide: bool = False) -> Layout:
        even = ceiling(rows, ceiling(rows, tile))
        multiple = 16 if even > 16 else 4
        tile = multiple * ceiling(even, multiple)
        return Layout(model, merging, tile, training, wide, keeps_logits)

    if evened(WIDE_TILE).space >= 2**31:
        raise ValueError(f"a network of sizes {list(model.sizes)} is too large for backend='cuda'")
    # The float64 kernels have the registers of a whole processor, and so its shared memory too.
    share = limits.shared if model.dtype == np.float32 else limits.most_shared
    for tiles, room in (ROOMY_TILES, share), (TIGHT_TILES, limits.most_shared):
        for layout in map(evened, tiles):
            if layout.space * model.dtype.itemsize + STATIC_BYTES <= room:
                return layout
    return evened(WIDE_TILE, wide=True)
