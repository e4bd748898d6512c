"""ONNX Runtime on the exported network."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.cases import chunk_sizes


def forward(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    with tempfile.TemporaryDirectory() as folder:
        case.network().to_onnx(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)

    def run(size):
        X = np.ascontiguousarray(case.data[0]) if case.frame else case.data[0]
        if size == case.rows:
            return session.run(None, {"X": X})
        return [session.run(None, {"X": X[k : k + size]}) for k in range(0, case.rows, size)]

    return [partial(run, size) for size in chunk_sizes(case.rows, 512, 2048, 8192, 65536)]
