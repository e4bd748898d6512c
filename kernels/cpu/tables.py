"""Operands in the form that the kernels take."""

from numbann.kernels.cpu.copying import Source
from numbann.kernels.cpu.passes import Features, Table
from numbann.kernels.cpu.randomness import Noise
from numbann.kernels.operands import Data, Draws, Matrix, Sparse, key_words

NO_SOURCE = Source(None, 0, 0, 0)
NO_TABLE = Table(Features(NO_SOURCE, None, None, None), None, None, None, 0)
NO_NOISE = Noise(None, None, 0, 0, 0, 0)


def features(X: Matrix) -> Features:
    if type(X) is Sparse:
        return Features(NO_SOURCE, X.values, X.columns, X.starts)
    rows, columns = X.shape
    steps = (columns, 1) if X.flags.c_contiguous else (1, rows)
    return Features(Source(X, X.itemsize, *steps), None, None, None)


def table(data: Data) -> Table:
    return Table(features(data.X), data.y, data.weight, data.rows, data.size)


def noise(draws: Draws) -> Noise:
    return Noise(draws.center, draws.scale, *key_words(draws.key), draws.normal, draws.mirrored)
