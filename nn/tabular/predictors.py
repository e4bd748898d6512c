"""From the values of a table's columns to calibrated predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from numbann.checks import arguments
from numbann.files import storage
from numbann.kernels.model import Array, Model
from numbann.tabular import targets
from numbann.tabular.encoding import Encoder
from numbann.tabular.ensemble import CHUNK_ROWS, Ensemble
from numbann.tabular.intervals import Intervals
from numbann.tabular.targets import Scale

CHUNK_LOGITS = 2**21  # of all members, that are held at a time
PARTS = ["members", "spread", "errors", *Encoder.part_names(), *Encoder.part_names("spread_")]

Facts = dict[str, Any]  # what JSON can hold
Parts = Mapping[str, Any]


@dataclass(frozen=True)
class Predictor(ABC):
    """Its methods take `values`, which is columns x rows, with at most `chunk_rows` rows."""

    encoder: Encoder
    ensemble: Ensemble

    @property
    def chunk_rows(self) -> int:
        """As many rows as take little memory, in their inputs and in their logits."""
        logits_of_row = len(self.ensemble.params) * self.ensemble.model.sizes[-1]
        return min(CHUNK_ROWS, CHUNK_LOGITS // logits_of_row + 1)

    def logits(self, values: Array, backend: str) -> Array:
        """Members x rows x outputs."""
        return self.ensemble.on(backend).logits(self.encoder.encode(values))

    def predict(self, values: Array, backend: str) -> Array:
        return self.combine(self.logits(values, backend))

    @abstractmethod
    def combine(self, logits: Array) -> Array:
        """The prediction from members x rows x outputs."""

    def parts(self) -> tuple[Facts, dict[str, Array]]:
        return {}, {"members": self.ensemble.params, **self.encoder.parts()}

    @classmethod
    def from_parts(cls, model: Model, facts: Facts, parts: Parts, width: int, backend: str) -> Self:
        """`width` is the number of the table's columns."""
        encoder = Encoder.from_parts(parts, width, model.sizes[0])
        ensemble = Ensemble.checked(model, parts["members"], backend)
        return cls(encoder, ensemble, *cls._own_fields(facts, parts, width, backend))

    @staticmethod
    @abstractmethod
    def _own_fields(facts: Facts, parts: Parts, width: int, backend: str) -> tuple[Any, ...]:
        """Those that the subclass adds."""


@dataclass(frozen=True)
class ClassPredictor(Predictor):
    sharpness: float

    def combine(self, logits: Array) -> Array:
        sharpened = np.multiply(logits, self.sharpness, dtype=float)
        probabilities: Array = np.exp(targets.log_probabilities(sharpened)).sum(axis=0)
        return probabilities / len(logits)

    def parts(self) -> tuple[Facts, dict[str, Array]]:
        return {"sharpness": self.sharpness}, super().parts()[1]

    @staticmethod
    def _own_fields(facts: Facts, parts: Parts, width: int, backend: str) -> tuple[Any, ...]:
        return (float(facts["sharpness"]),)


@dataclass(frozen=True)
class NumberPredictor(Predictor):
    scale: Scale
    intervals: Intervals
    never_negative: bool  # whether intervals stop at 0

    def combine(self, logits: Array) -> Array:
        return self.scale.restore(logits[..., 0].sum(axis=0, dtype=float) / len(logits))

    def bounds(self, values: Array, backend: str, coverage: float) -> Array:
        """Rows x 2."""
        logits = self.logits(values, backend)
        spreads = self.intervals.spreads(values, logits[..., 0].mean(axis=0), backend)
        middle = self.combine(logits)
        reach = self.intervals.quantile(coverage) * self.scale.deviation * spreads
        bounds = np.column_stack([middle - reach, middle + reach])
        return np.maximum(bounds, 0) if self.never_negative else bounds

    def parts(self) -> tuple[Facts, dict[str, Array]]:
        encoder, spread, errors = self.intervals
        facts = {
            "scale": list(self.scale),
            "spread": storage.describe(spread.model),
            "never_negative": self.never_negative,
        }
        arrays = {"spread": spread.params, "errors": errors, **encoder.parts("spread_")}
        return facts, super().parts()[1] | arrays

    @staticmethod
    def _own_fields(facts: Facts, parts: Parts, width: int, backend: str) -> tuple[Any, ...]:
        model = arguments.architecture(**facts["spread"])
        encoder = Encoder.from_parts(parts, width, model.sizes[0] - 1, "spread_")
        spread = Ensemble.checked(model, parts["spread"], backend)
        never_negative = facts.get("never_negative", False)  # which older files lack
        return Scale(*facts["scale"]), Intervals(encoder, spread, parts["errors"]), never_negative
