"""The types of a kernel's arguments. A kernel's annotations are its signature.

The host gives a `Buffer` for a pointer or a vector. A pointer costs a launch far less, but only a
vector has records, slices and atomics.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike


class Memory(NamedTuple):
    dtype: DTypeLike | None  # None for the model's
    vector: bool = False


Reals = Annotated[Any, Memory(None)]
Doubles = Annotated[Any, Memory(np.float64)]
Ints = Annotated[Any, Memory(np.int32)]
RealVector = Annotated[Any, Memory(None, vector=True)]
IntVector = Annotated[Any, Memory(np.int32, vector=True)]
# The values of a borrowed array, whose dtype is given when the kernel is compiled.
Foreign = Annotated[Any, Memory(np.void)]
