"""Compiles to PTX with no GPU: `python -m tests.cuda.ptx WHAT FOLDER`, outside the simulator."""

import ast
import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from numbann.kernels import formulas, generator
from numbann.kernels.cuda import (
    candidates,
    compiler,
    elementwise,
    evaluate,
    gradient,
    jacobian,
    sums,
    toolkit,
    train,
)
from tests.problems import DTYPES

ARCHITECTURES = [80, 90]
KERNELS = [
    evaluate.evaluate_shared,
    evaluate.evaluate_wide,
    gradient.gradient_shared,
    gradient.gradient_wide,
    jacobian.jacobian_shared,
    jacobian.jacobian_wide,
    train.train_shared,
    train.train_wide,
    sums.add_chunks,
    candidates.weigh_noise,
    elementwise.find_non_finite,
    elementwise.convert,
]


def kernel_ptx(kernel, dtype, architecture, foreign=np.int64):
    function = compiler.entry(kernel, dtype, toolkit.THREADS)
    signature = compiler.signature(kernel, dtype, foreign)
    settings = {"cc": divmod(architecture, 10), "lineinfo": "lineinfo" in compiler.OPTIONS}
    return toolkit.library().compile_ptx(function, signature, **settings)[0]


def kernels():
    for dtype in map(np.dtype, DTYPES):
        for kernel in KERNELS:
            for sm in ARCHITECTURES:
                yield f"{kernel.__name__}-{dtype}-{sm}", kernel_ptx(kernel, dtype, sm)
        for foreign in ("uint8", "int16", "uint64", "float16", "float32", "float64"):
            yield f"from_{foreign}-{dtype}", kernel_ptx(elementwise.convert, dtype, 90, foreign)


def training_with_sources():
    compiler.OPTIONS["lineinfo"] = True
    for kernel in (train.train_shared, train.train_wide):
        yield kernel.__name__, kernel_ptx(kernel, np.dtype("float32"), 90)


def shared_functions():
    """Every function of the formulas and the generator, with the types of its annotations."""
    cuda = toolkit.library()
    for dtype in map(np.dtype, DTYPES):
        known = compiler.bound(dtype, toolkit.THREADS)
        for name, function in shared_functions_by_name().items():
            real = toolkit.number_type(dtype)
            kinds = {"Real": real, "Word": cuda.uint32, "Flag": cuda.boolean, "int": cuda.int64}
            signature = tuple(kinds[kind] for kind in annotated_kinds(function))
            settings = {"device": True, "cc": (9, 0), "abi": "numba"}
            code, _ = cuda.compile_ptx(known[function].py_func, signature, **settings)
            yield f"{name}-{dtype}", code


def shared_functions_by_name():
    return {
        name: value
        for module in (formulas, generator)
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__
    }


def annotated_kinds(function):
    """From the source, since at run time Real, Word and Flag are all Any."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    return [argument.annotation.id for argument in definition.args.args]


if __name__ == "__main__":
    device = SimpleNamespace(compute_capability=(8, 0))
    toolkit.library().dispatcher.get_current_device = lambda: device
    for name, code in globals()[sys.argv[1]]():
        Path(sys.argv[2], f"{name}.ptx").write_text(code)
