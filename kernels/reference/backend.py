"""The backend interface in NumPy. Work goes in chunks that fit the cache."""

import numpy as np

from numbann.kernels.interface import Backend, NonFiniteError
from numbann.kernels.model import Array
from numbann.kernels.operands import Data, Draws, Matrix, Scores
from numbann.kernels.reference import generator, maths, passes
from numbann.kernels.reference.train import NumpyTrainer, gather


def stored(candidates: Matrix | Draws) -> Array:
    return generator.candidates(candidates) if isinstance(candidates, Draws) else candidates


class NumpyBackend(Backend):
    trainer = NumpyTrainer

    def _checked(self, X: Matrix) -> Matrix:
        if not self.all_finite(X):
            raise NonFiniteError.of("X", self.model.dtype)
        return passes.as_matrix(X)

    @np.errstate(all="ignore")
    def forward(self, params: Array, X: Matrix, out: Array | None = None) -> Array:
        out = self.empty_outputs(params, X) if out is None else out
        model, X = self.model, self._checked(X)
        params, layers = passes.merge_layers(model, params, X.shape[-2])
        for rows in passes.row_chunks(model, X.shape[-2]):
            z = passes.forward_pass(model, params, layers, X[rows] if X.ndim == 2 else X[:, rows])
            out[..., rows, :] = maths.output(model, z).swapaxes(-1, -2)
        return out

    @np.errstate(all="ignore")
    def evaluate(self, candidates: Matrix | Draws, data: Data) -> Scores:
        model, matrix = self.model, self._checked(data.X)
        loss, right = np.zeros((2, len(candidates)))
        for batch in passes.chunks(len(candidates), model.n_params):
            params, layers = passes.merge_layers(model, stored(candidates[batch]), data.size)
            widest = max(layer.fan_out for layer in layers)
            for rows in passes.chunks(data.size, widest, least=256):
                X, y, weight = gather(data, matrix, rows)
                for members in passes.chunks(len(params), widest * len(y)):
                    z = passes.forward_pass(model, params[members], layers, X)
                    loss[batch][members] += passes.row_sum(maths.loss(model, z, y.T), weight)
                    if model.classifies:
                        hits = maths.is_right(model, z, y.T)
                        right[batch][members] += passes.row_sum(hits, weight)
        return Scores.from_sums(model, data, loss, right)

    def sample(self, candidates: Matrix | Draws, out: Array) -> None:
        for batch in passes.chunks(len(candidates), self.model.n_params):
            out[batch] = stored(candidates[batch])

    def weigh_noise(self, draws: Draws, weights: Array) -> Array:
        total, index = np.zeros_like(draws.center), np.arange(1, len(weights) + 1)
        for batch in passes.chunks(len(weights), self.model.n_params):
            total += weights[batch] @ generator.noise(draws, index[batch])
        return total

    @np.errstate(all="ignore")
    def gradient(self, params: Array, data: Data) -> tuple[float, Array]:
        X = self._checked(data.X)
        loss, gradient = passes.sum_gradient(self.model, params, X, data.y, data.weight)
        return loss / data.total_weight, gradient / data.total_weight

    @np.errstate(all="ignore")
    def backward(self, params: Array, X: Matrix, d_outputs: Array) -> tuple[Array, Array]:
        model, X = self.model, self._checked(X)
        total, d_inputs = np.zeros(len(params)), np.empty(X.shape, model.dtype)
        for rows in passes.row_chunks(model, len(X)):
            trace = passes.Trace([], [])
            z = passes.forward_pass(model, params, model.layers, X[rows], trace)
            delta = maths.output_gradient(model, z, d_outputs[rows].T)
            gradient, delta = passes.backward_pass(model, params, trace, delta)
            total += gradient
            d_inputs[rows] = passes.propagate(model, params, model.layers[0], delta).T
        return total.astype(model.dtype), d_inputs

    @np.errstate(all="ignore")
    def gauss_newton(self, params: Array, data: Data) -> Array:
        model, matrix = self.model, self._checked(data.X)
        total = np.zeros((len(params), len(params)))
        for rows in passes.chunks(data.size, len(params), least=256):
            X, _, weight = gather(data, matrix, rows)
            X = passes.clear_weightless(X if isinstance(X, np.ndarray) else X.toarray(), weight)
            for gradients in passes.row_gradients(model, params, X):
                if weight is not None:
                    gradients *= np.sqrt(weight)
                total += gradients @ gradients.T
        return total

    @np.errstate(all="ignore")
    def jacobian(self, params: Array, X: Matrix) -> Array:
        model, X = self.model, self._checked(X)
        out, passes_per_row = self.empty_jacobian(X), min(model.sizes[0], model.sizes[-1])
        for rows in passes.chunks(len(X), max(model.sizes) * passes_per_row):
            out[rows] = passes.jacobian(model, params, X[rows])
        return out
