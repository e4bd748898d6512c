"""The backend interface on a GPU. Work that does not fit its memory goes in pieces."""

from collections.abc import Iterator
from typing import Any

import numpy as np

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
from numbann.kernels.cuda.launch import Grid, Launch, Workspace
from numbann.kernels.cuda.layout import LEAST_SHARE, Layout, ceiling, plan_layout
from numbann.kernels.cuda.matrices import WAVES, DeviceMatrix, on_device, row_bytes
from numbann.kernels.cuda.memory import ABSENT, Buffer, fitting, fitting_slices
from numbann.kernels.cuda.passes import Dataset
from numbann.kernels.cuda.sums import add_chunks
from numbann.kernels.cuda.trainer import CudaTrainer
from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array, Model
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

    def _slabs(self, X: Matrix, unit: int, extra: int = 0) -> Iterator[tuple[slice, DeviceMatrix]]:
        """X on the device and checked, in multiples of `unit` rows that need `extra` bytes more."""
        for units in fitting_slices(ceiling(X.shape[0], unit), unit * (row_bytes(X) + extra)):
            rows = slice(units.start * unit, units.stop * unit)
            slab = on_device(X[rows])
            if not slab.finite:
                raise NonFiniteError.of("X", self.model.dtype)
            yield rows, slab

    def forward(self, params: Array, X: Matrix, out: Array | None = None) -> Array:
        model, layout = self.model, self._layout(X.shape[0])
        outputs = out = self.empty_outputs(params, X) if out is None else out
        if params.ndim == 1:
            params, out = params[None], out[None]
        params = params[:, : model.n_params]  # a truncated model reads a prefix
        for members in fitting_slices(len(params), params[0].nbytes + out[0].nbytes):
            work = work_for(OUTPUTS, layout, params[members])
            for rows, slab in self._slabs(X, layout.tile, out[members, 0].nbytes):
                results = Buffer.empty(out[members, rows].size, model.dtype)
                data = NO_DATA._replace(X=slab.values)
                start(layout, work._replace(data=data, rows=len(slab), out=results))
                results.read_into(out[members, rows])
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

    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        dtype, limits = self.model.dtype, toolkit.limits()
        share = min(data.size, max(LEAST_SHARE, ceiling(data.size, limits.blocks)))
        layout = plan_layout(self.model, share, True, limits)
        block_bytes = 8 * layout.size + dtype.itemsize * (layout.size + layout.wide * layout.space)
        blocks = fitting(min(limits.blocks, ceiling(data.size, layout.tile)), block_bytes)
        space = Workspace.reserve(dtype, layout.space, layout.wide, blocks)
        work = Differentiation(
            table=Buffer.of(layout.table),
            loss_parameter=self.model.loss_parameter,
            params=Buffer.of(layout.pad(params)),
            data=NO_DATA,
            rows=0,
            partials=Buffer.empty(blocks * layout.size, dtype),
            totals=Buffer.zeros(blocks * (layout.size + 2), np.float64),
        )
        for rows, slab in self._slabs(data.X, layout.tile):
            work = work._replace(data=dataset_of(data, rows, slab), rows=len(slab))
            space.launch(gradient_shared, gradient_wide, blocks, work)()
        means = add_up(work.totals, blocks, dtype) / data.total_weight
        with np.errstate(over="ignore"):
            return float(means[layout.size]), means[layout.slots()].astype(dtype)
