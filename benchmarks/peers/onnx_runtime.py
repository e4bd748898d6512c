"""ONNX Runtime on the exported network."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn import neural_network

from benchmarks.cases import chunk_sizes
from benchmarks.peers import scikit
from numbann import Network


def ways_of(case, net):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    with tempfile.TemporaryDirectory() as folder:
        net.to_onnx(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)

    def run(size):
        X = np.ascontiguousarray(case.data[0]) if case.frame else case.data[0]
        if size == case.rows:
            return session.run(None, {"X": X})
        return [session.run(None, {"X": X[k : k + size]}) for k in range(0, case.rows, size)]

    return [partial(run, size) for size in chunk_sizes(case.rows, 512, 2048, 8192, 65536)]


def forward(case):
    return ways_of(case, case.network())


def predict(case):
    """The network of scikit-learn's estimator, without the estimator's checks."""
    net = Network.from_sklearn(scikit.started(case, neural_network)[0], "numpy")
    if net.output == "sigmoid" and net.sizes[-1] == 1:  # `predict_proba` has both classes
        both = Network([*net.sizes[:-1], 2], net.activation, "sigmoid", dtype=net.dtype)
        for mine, theirs in (both.weights, net.weights), (both.biases, net.biases):
            mine[:] = [*theirs[:-1], theirs[-1] * [-1, 1]]
        net = both
    return ways_of(case, net)
