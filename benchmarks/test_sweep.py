"""Random shapes through every public call: `--sweep-seed 1,2,3` draws others."""

from dataclasses import replace

import numpy as np

from benchmarks.cases import Case
from benchmarks.peers import LIBRARIES, contest, scikit
from numbann.kernels.formulas import ACTIVATIONS

NETWORK_CALLS = [
    *["forward", "score", "loss_and_gradient", "evaluate", "search", "evolve", "fit"],
    *["forward_shared", "forward_own", "jacobian", "backward"],
]
ESTIMATOR_CALLS = ["mlp_fit", "partial_fit", "predict"]
OTHER_CALLS = ["njit_backward", "njit_jacobian", "gauss_newton"]

# What keeps the slowest library within seconds.
MOST_FLOPS = 1e10
MOST_VALUES = 1e8
MOST_STEPS = 2000
MOST_SQUARED = 3000  # parameters, in JᵀJ


def draw_case(rng, call):
    def between(low, high):
        return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))

    activations = scikit.ACTIVATIONS if call in ESTIMATOR_CALLS else ACTIVATIONS
    sizes = (between(1, 1000), *(between(1, 512) for _ in range(rng.integers(5))), between(1, 100))
    outputs = ["sigmoid", "identity"] + ["softmax"] * 2 * (sizes[-1] > 2)
    case = Case(
        call,
        sizes,
        between(1 if call == "forward_own" else 10, 2_000_000),
        activation=str(rng.choice(list(activations))),
        output=str(rng.choice(outputs)),
        dtype=str(rng.choice(["float32", "float64"])),
        frame=bool(rng.random() < 0.3) and call != "forward_own",
    )
    if call in ("evaluate", "search", "forward_shared", "forward_own"):
        case.members = between(2, 3000)
    elif call == "evolve":
        case.members, case.epochs = 2 * between(5, 50), between(3, 20)
    elif call in ("fit", "mlp_fit", "partial_fit"):
        case.batch = between(1, case.rows)
        case.epochs = 1 if call == "partial_fit" else between(1, 20)
    elif call.startswith("njit"):
        case.rows, case.members, case.frame = between(1, 128), between(100, 1000), False
    elif call == "gauss_newton":
        case.output, case.dtype, case.frame = "identity", "float64", False
    return case


def is_affordable(case):
    passes = case.rows * case.members * case.epochs
    steps = case.batch and case.epochs * case.rows / case.batch
    n_params = case.n_params
    values = max(
        passes * sum(case.sizes[1:]), case.rows * case.sizes[0], (steps + case.members) * n_params
    )
    if case.call in ("forward_own", "njit_backward"):
        values = max(values, passes * case.sizes[0])
    elif case.call.endswith("jacobian"):  # a peer may differentiate from either end
        values = max(values, passes * sum(case.sizes) * max(case.sizes[0], case.sizes[-1]))
    elif case.call == "gauss_newton":
        values = case.rows * case.sizes[-1] * n_params if n_params <= MOST_SQUARED else np.inf
    return case.flops <= MOST_FLOPS and values <= MOST_VALUES and steps <= MOST_STEPS


def sweep(calls, seed, size):
    rng = np.random.default_rng(seed)
    for call in calls * size:
        while not is_affordable(case := draw_case(rng, call)):
            pass
        yield case


def pytest_generate_tests(metafunc):
    options = metafunc.config.option
    of_network = metafunc.function is test_network_calls
    calls = CALLS[metafunc.function]
    cases = [
        replace(
            case, compiles=options.sweep_compile, extra={"seed": seed, "of_network": of_network}
        )
        for seed in options.sweep_seed
        for case in sweep(calls, seed, options.sweep_size)
    ]
    metafunc.parametrize("case", cases, ids=str)
    metafunc.parametrize("library", LIBRARIES)


def test_network_calls(race, case, library):
    contest(race, library, case)


def test_estimator_calls(race, case, library):
    contest(race, library, case)


def test_other_calls(race, case, library):
    contest(race, library, case)


CALLS = {
    test_network_calls: NETWORK_CALLS,
    test_estimator_calls: ESTIMATOR_CALLS,
    test_other_calls: OTHER_CALLS,
}
