"""What a `Network` hands over to `fit`, `search` and `evolve`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numbann.checks import arguments
from numbann.checks.arguments import Seed
from numbann.checks.frames import Columns
from numbann.kernels.interface import Backend
from numbann.kernels.model import Array

Table = tuple[Any, Any, Any]  # X, y and sample_weight, as the caller gave them


@dataclass(slots=True)
class Learner:
    """The network's own objects, not copies: learning writes into `params`."""

    backend: Backend
    backend_name: str
    params: Array
    columns: Columns | None
    generator: np.random.Generator
    random_state: Seed  # of this call

    def by_name(self, X: Any) -> Any:
        return X if self.columns is None else self.columns.select(X)

    def new_key(self) -> int:
        return new_key(self.generator, self.random_state)


def new_key(generator: np.random.Generator, random_state: Seed) -> int:
    """The 64 bits that one call's random numbers follow from: by default, `generator`'s."""
    if random_state is None:  # the same bits as below, ten times as quickly
        return int(generator.bit_generator.random_raw())
    return int(arguments.generator(random_state).integers(2**64, dtype=np.uint64))
