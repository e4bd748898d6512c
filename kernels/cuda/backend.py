"""The backend interface on a GPU. Work that does not fit its memory goes in pieces."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from numbann.kernels.cost import goes_forwards
from numbann.kernels.cuda import matrices, toolkit
from numbann.kernels.cuda.candidates import Candidates, counters, weigh_noise
from numbann.kernels.cuda.evaluate import (
    OUTPUTS,
    PARAMETERS,
    SCORES,
    Evaluation,
    evaluate_shared,
    evaluate_wide,
)
from numbann.kernels.cuda.gradient import Differentiation, gradient_shared, gradient_wide
from numbann.kernels.cuda.jacobian import Derivatives, jacobian_shared, jacobian_wide
from numbann.kernels.cuda.launch import Grid, Launch, Workspace
from numbann.kernels.cuda.layout import LEAST_SHARE, Layout, ceiling, plan_layout
from numbann.kernels.cuda.matrices import WAVES, DeviceMatrix, on_device, row_bytes
from numbann.kernels.cuda.memory import ABSENT, Buffer, fitting, fitting_slices
from numbann.kernels.cuda.passes import Dataset
from numbann.kernels.cuda.sums import add_chunks
from numbann.kernels.cuda.trainer import CudaTrainer
from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array, Model, allocate
from numbann.kernels.operands import Data, Draws, Matrix, Scores, key_words

# A member's rows are summed in chunks, which depend on nothing but the model and the rows.
LEAST_TILES = 4  # in a chunk
MOST_CHUNKS = 1024
NO_DATA = Dataset(ABSENT, ABSENT, ABSENT, 0, 0, -1)


def upload_candidates(candidates: Matrix | Draws) -> Candidates:
    if not isinstance(candidates, Draws):
        return Candidates(on_device(candidates).values, ABSENT, candidates.shape[1])
    size = len(candidates.center)
    both = Buffer.of(np.concatenate([candidates.center, candidates.scale]))
    settings = *key_words(candidates.key), candidates.start, candidates.normal, candidates.mirrored
    return Candidates(both.part(0, size), both.part(size, size), size, 1, *settings)


def work_for(wanted: int, layout: Layout, candidates: Matrix | Draws) -> Evaluation:
    """As yet without data or room for the results."""
    table, slots = layout.on_device()
    return Evaluation(
        wanted=wanted,
        candidates=upload_candidates(candidates),
        members=len(candidates),
        table=table,
        slots=slots,
        loss_parameter=layout.model.loss_parameter,
        data=NO_DATA,
        rows=1,
        member_stride=0,
        chunk=layout.tile,
        out=ABSENT,
        sums=ABSENT,
    )


def start(layout: Layout, work: Evaluation) -> None:
    dtype, resident = layout.model.dtype, toolkit.limits().blocks
    blocks = min(work.members * ceiling(work.rows, work.chunk), WAVES * resident)
    if layout.wide:
        blocks = fitting(min(blocks, resident), layout.space * dtype.itemsize)
    space = Workspace.reserve(dtype, layout.space, layout.wide, blocks)
    space.launch(evaluate_shared, evaluate_wide, blocks, work)()


def write_outputs(layout: Layout, work: Evaluation, X: DeviceMatrix, out: Array) -> None:
    """`out` is members x rows x outputs."""
    results, data = Buffer.empty(out.size, layout.model.dtype), NO_DATA._replace(X=X.values)
    start(layout, work._replace(data=data, rows=out.shape[1], out=results))
    results.read_into(out)


def spread_rows(model: Model, rows: int, keeps_logits: bool = False) -> Layout:
    """For the derivatives of one model, whose rows go to all the blocks."""
    limits = toolkit.limits()
    share = min(rows, max(LEAST_SHARE, ceiling(rows, limits.blocks)))
    return plan_layout(model, share, True, limits, keeps_logits)


def reserve_blocks(layout: Layout, rows: int, extra: int = 0) -> tuple[int, Workspace]:
    """As many blocks as the rows can use and memory allows, if each needs `extra` bytes more."""
    dtype, wanted = layout.model.dtype, min(toolkit.limits().blocks, ceiling(rows, layout.tile))
    blocks = fitting(wanted, extra + layout.wide * layout.space * dtype.itemsize)
    return blocks, Workspace.reserve(dtype, layout.space, layout.wide, blocks)


def dataset_of(data: Data, rows: slice, slab: DeviceMatrix) -> Dataset:
    """These rows of the data, whose X is on the device as `slab`."""
    y, weight = slab.beside(data.y, rows), slab.beside(data.weight, rows)
    return Dataset(slab.values, y, weight, 0, 0, -1 if data.weight is None else 0)


def add_up(sums: Buffer, chunks: int, dtype: np.dtype[Any]) -> Array:
    """The total of `chunks` lines of pairs, on the host. `dtype` is the model's."""
    if chunks == 1:
        return sums.read()
    pairs = sums.size // (2 * chunks)
    total = Buffer.empty(2 * pairs, np.float64)
    Launch(add_chunks, dtype, Grid.covering(pairs), sums, total, pairs, chunks)()
    return total.read()


class CudaBackend(Backend):
    trainer = CudaTrainer

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        toolkit.limits()

    def borrow(self, value: object, name: str) -> Matrix | None:
        return matrices.borrow(value, self.model.dtype, name)

    def place(self, data: Data) -> Data:
        rows, size = data.X.shape[0], row_bytes(data.X)
        return data._replace(X=on_device(data.X)) if fitting(rows, size) == rows else data

    def all_finite(self, X: Matrix) -> bool:
        return all(on_device(X[rows]).finite for rows in fitting_slices(X.shape[0], row_bytes(X)))

    def _layout(self, rows: int) -> Layout:
        return plan_layout(self.model, rows, False, toolkit.limits())

    def _checked(self, X: Matrix) -> DeviceMatrix:
        placed = on_device(X)
        if not placed.finite:
            raise NonFiniteError.of("X", self.model.dtype)
        return placed

    def _slabs(self, X: Matrix, unit: int, extra: int = 0) -> Iterator[tuple[slice, DeviceMatrix]]:
        """X on the device and checked, in multiples of `unit` rows that need `extra` bytes more."""
        for units in fitting_slices(ceiling(X.shape[0], unit), unit * (row_bytes(X) + extra)):
            rows = slice(units.start * unit, units.stop * unit)
            yield rows, self._checked(X[rows])

    def forward(self, params: Array, X: Matrix, out: Array | None = None) -> Array:
        layout = self._layout(X.shape[-2])
        outputs = out = self.empty_outputs(params, X) if out is None else out
        if params.ndim == 1:
            params, out = params[None], out[None]
        params = params[:, : self.model.n_params]  # a truncated model reads a prefix
        own_rows = len(X.shape) == 3
        member_bytes = params[0].nbytes + out[0].nbytes + (X[0].nbytes if own_rows else 0)
        for members in fitting_slices(len(params), member_bytes):
            work = work_for(OUTPUTS, layout, params[members])
            if own_rows and work.members > 1:  # so all their rows fit
                stacked = self._checked(X[members].reshape(-1, X.shape[-1]))
                write_outputs(layout, work._replace(member_stride=X[0].size), stacked, out[members])
            else:
                shared = X[members.start] if own_rows else X
                for rows, slab in self._slabs(shared, layout.tile, out[members, 0].nbytes):
                    write_outputs(layout, work, slab, out[members, rows])
        return outputs

    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        layout, totals = self._layout(data.size), np.empty((len(candidates), 2))
        chunk = layout.tile * max(LEAST_TILES, ceiling(data.size, layout.tile * MOST_CHUNKS))
        chunks = ceiling(data.size, chunk)
        stored = 0 if isinstance(candidates, Draws) else row_bytes(candidates)
        for members in fitting_slices(len(candidates), stored + totals[0].nbytes * (chunks + 1)):
            work = work_for(SCORES, layout, candidates[members])._replace(chunk=chunk)
            sums = Buffer.empty(2 * work.members * chunks, np.float64)
            for rows, slab in self._slabs(data.X, chunk):
                skipped = 2 * work.members * (rows.start // chunk)
                own, rest = dataset_of(data, rows, slab), sums.part(skipped, sums.size - skipped)
                start(layout, work._replace(data=own, rows=len(slab), sums=rest))
            totals[members] = add_up(sums, chunks, self.model.dtype).reshape(-1, 2)
        return Scores.from_sums(self.model, data, totals[:, 0], totals[:, 1])

    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        if isinstance(candidates, DeviceMatrix):
            candidates.values.read_into(out)
        elif not isinstance(candidates, Draws):
            out[...] = candidates
        else:  # by the code that scores them, so that they are the same to the bit
            layout = self._layout(1)
            for members in fitting_slices(len(candidates), out[0].nbytes):
                drawn = Buffer.empty(out[members].size, out.dtype)
                start(layout, work_for(PARAMETERS, layout, candidates[members])._replace(out=drawn))
                drawn.read_into(out[members])

    def weigh_noise(self, draws: Draws, weights: Array) -> Array:
        dtype, size = self.model.dtype, self.model.n_params
        noise = Candidates(ABSENT, ABSENT, size, 1, *key_words(draws.key), normal=draws.normal)
        given, total = Buffer.of(np.asarray(weights, dtype)), Buffer.empty(size, dtype)
        Launch(weigh_noise, dtype, Grid.covering(counters(size)), noise, given, given.size, total)()
        return total.read()

    def _sum_gradient(
        self, params: Array, data: Data, d_inputs: Array | None = None
    ) -> tuple[float, Array]:
        """The loss and its gradient, summed over the rows in float64.

        Given `d_inputs` to fill, `data.y` is a gradient at the outputs, and the loss is 0.
        """
        dtype, layout = self.model.dtype, spread_rows(self.model, data.size)
        blocks, space = reserve_blocks(layout, data.size, (8 + dtype.itemsize) * layout.size)
        work = Differentiation(
            table=Buffer.of(layout.table),
            loss_parameter=self.model.loss_parameter,
            params=Buffer.of(layout.pad(params)),
            data=NO_DATA,
            rows=0,
            has_d_outputs=d_inputs is not None,
            d_inputs=ABSENT,
            partials=Buffer.empty(blocks * layout.size, dtype),
            totals=Buffer.zeros(blocks * (layout.size + 2), np.float64),
        )
        extra = 0 if d_inputs is None else data.y[0].nbytes + d_inputs[0].nbytes
        for rows, slab in self._slabs(data.X, layout.tile, extra):
            results = ABSENT if d_inputs is None else Buffer.empty(slab.values.size, dtype)
            own = work._replace(data=dataset_of(data, rows, slab), rows=len(slab), d_inputs=results)
            space.launch(gradient_shared, gradient_wide, blocks, own)()
            if d_inputs is not None:
                results.read_into(d_inputs[rows])
        totals = add_up(work.totals, blocks, dtype)
        return float(totals[layout.size]), totals[layout.slots()]

    @np.errstate(over="ignore")
    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        (loss, gradient), total = self._sum_gradient(params, data), data.total_weight
        return loss / total, (gradient / total).astype(self.model.dtype)

    @np.errstate(over="ignore")
    def backward(self, params: Array, X: Matrix, d_outputs: Array) -> tuple[Array, Array]:
        d_inputs = allocate(X.shape, self.model.dtype, "the gradient at X")
        _, gradient = self._sum_gradient(params, Data(X, d_outputs), d_inputs)
        return gradient.astype(self.model.dtype), d_inputs

    def jacobian(self, params: Array, X: Matrix) -> Array:
        model, out = self.model, self.empty_jacobian(X)
        layout = spread_rows(model, len(out), keeps_logits=True)
        blocks, space = reserve_blocks(layout, len(out))
        table, padded = Buffer.of(layout.table), Buffer.of(layout.pad(params))
        for rows, slab in self._slabs(X, 1, out[0].nbytes):
            results, data = Buffer.empty(out[rows].size, out.dtype), NO_DATA._replace(X=slab.values)
            work = Derivatives(table, padded, goes_forwards(model), data, len(slab), results)
            space.launch(jacobian_shared, jacobian_wide, blocks, work)()
            results.read_into(out[rows])
        return out
