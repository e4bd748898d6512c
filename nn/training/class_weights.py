"""What a classifier's `class_weight` makes of the weights of its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numbann.checks.arrays import row_weights
from numbann.checks.frames import listing
from numbann.kernels.model import Array


def weigh_by_class(class_weight: Any, classes: Array, y: Array, weight: Array | None) -> Array:
    """Each row's `weight` times that of its class. `y` has indices into `classes`."""
    if isinstance(class_weight, Mapping):
        known = list(classes)
        unknown = [label for label in class_weight if label not in known]
        # A fold may lack a rare class, so unknown labels are only a mistake if a class has none.
        if unknown and not all(label in class_weight for label in known):
            raise ValueError(f"class_weight has labels that y lacks: {listing(unknown)}")
        given = [class_weight.get(label, 1) for label in known]
        factors = row_weights(given, len(known), "class_weight")
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(y, weight)
        shares = totals / totals.sum() * np.count_nonzero(np.bincount(y))
        factors = 1 / np.where(shares > 0, shares, np.inf)  # 0 for a class of no weight
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    return np.asarray(factors[y] if weight is None else factors[y] * weight)
