"""What a `Network` hands over to `fit`, `search` and `evolve`."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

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


class SeedWords(ISeedSequence):
    """What PCG64 asks of `SeedSequence(seed)`. It is the slowest part of a new small net."""

    def __init__(self, seed: int) -> None:
        self.words = np.random.SeedSequence(seed).generate_state(4, np.uint64)

    def generate_state(self, *_: Any, **__: Any) -> Array:
        return self.words


remembered_words = lru_cache(maxsize=256)(SeedWords)


def seeded(random_state: Seed) -> np.random.Generator:
    """As `arguments.generator`, for a caller that will not `spawn`."""
    if type(random_state) is int and random_state >= 0:
        words: Any = remembered_words(random_state)  # NumPy's stubs allow only a SeedSequence
        return np.random.Generator(np.random.PCG64(words))
    return arguments.generator(random_state)


def new_key(generator: np.random.Generator, random_state: Seed) -> int:
    """The 64 bits that one call's random numbers follow from: by default, `generator`'s."""
    if random_state is None:  # the same bits as below, ten times as quickly
        return int(generator.bit_generator.random_raw())
    return int(seeded(random_state).integers(2**64, dtype=np.uint64))
