"""The types of a kernel's arguments, beyond the pointers of `records`.

A kernel's annotations are its signature, and a `float` there has the model's dtype. The host gives
a `Buffer` for a pointer or a vector. A pointer costs a launch far less, but only a vector has
records, slices and atomics.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from numbann.kernels.records import PointerTo


@dataclass(frozen=True)
class VectorOf:
    item: Any  # a dtype, or None for the model's


RealVector = Annotated[Any, VectorOf(None)]
IntVector = Annotated[Any, VectorOf(np.int32)]
# The values of a borrowed array, whose dtype is given when the kernel is compiled.
Foreign = Annotated[Any, PointerTo(np.void)]
