"""Prepares what compiled code knows of a network."""

import numpy as np

from numbann.kernels.cpu.embedded import entries, methods
from numbann.kernels.cpu.embedded.memory import STACK_BYTES
from numbann.kernels.cpu.embedded.network_type import network_type
from numbann.kernels.cpu.host.launcher import scratch_bytes
from numbann.kernels.cpu.host.layouts import (
    BACKWARD,
    FEW_OUTPUTS,
    FEW_ROWS,
    JACOBIAN,
    OUTPUTS,
    Use,
    lanes,
)
from numbann.kernels.cpu.host.plans import make_plan
from numbann.kernels.cpu.passes.block import Plan
from numbann.kernels.cpu.vector.copying import load_features
from numbann.kernels.model import Array, Model

__all__ = ["Handle", "methods"]  # importing `methods` registers them

BLOCK_VECTORS = (4, 2)  # of rows, to try in turn
BACKWARD_ROWS = 128  # each block reads and writes the whole gradient, so short ones are slow


def block_plan(model: Model, purpose: int) -> Plan:
    """One that fits the stack, if any does. The number of rows is not known, so no layers merge."""
    uses = (Use(purpose, vectors * lanes(model.dtype), sparse=False) for vectors in BLOCK_VECTORS)
    plans = [make_plan(model, use) for use in uses]
    fits = (each for each in plans if scratch_bytes(each.n_values, model.dtype) <= STACK_BYTES)
    return next(fits, plans[0])


class Handle:
    """Making the first one for a dtype compiles the entries, or loads them."""

    def __init__(self, model: Model, params: Array) -> None:
        dtype = model.dtype
        few_rows = max(FEW_ROWS, lanes(dtype) // 2)
        self.numba_type = network_type(dtype)
        self.record = entries.Handle(
            forward_one=entries.forward_one.address(dtype),  # type: ignore[attr-defined]
            forward_many=entries.forward_many.address(dtype),  # type: ignore[attr-defined]
            jacobian=entries.jacobian.address(dtype),  # type: ignore[attr-defined]
            backward=entries.backward.address(dtype),  # type: ignore[attr-defined]
            params=params,
            n_params=model.n_params,
            sizes=np.array(model.sizes, np.int64),
            n_sizes=len(model.sizes),
            n_inputs=model.sizes[0],
            n_outputs=model.sizes[-1],
            load_singles=load_features.variant(dtype, "float32"),
            load_doubles=load_features.variant(dtype, "float64"),
            block_rows=few_rows + 1,
            row_plan=make_plan(model, Use(FEW_OUTPUTS, 1, sparse=False)),
            few_rows_plan=make_plan(model, Use(FEW_OUTPUTS, FEW_ROWS, sparse=False)),
            block_plan=block_plan(model, OUTPUTS),
            row_jacobian_plan=make_plan(model, Use(JACOBIAN, 1, sparse=False)),
            block_jacobian_plan=block_plan(model, JACOBIAN),
            row_backward_plan=make_plan(model, Use(BACKWARD, few_rows, sparse=False)),
            block_backward_plan=make_plan(model, Use(BACKWARD, BACKWARD_ROWS, sparse=False)),
        )
