"""numbann's public calls, input checks included."""

from functools import cache, partial

import numpy as np
from numba import njit

import numbann
from benchmarks.cases import RATE
from benchmarks.peers import scikit
from numbann.kernels import open_backend
from numbann.kernels.operands import Data

compiled = cache(njit)


def forward(case, backend):
    return partial(case.network(backend).forward, case.data[0])


def forward_shared(case, backend):
    return partial(case.network(backend).forward, case.data[0], case.candidates)


def forward_own(case, backend):
    return partial(case.network(backend).forward, case.own_rows, case.candidates)


def jacobian(case, backend):
    return partial(case.network(backend).jacobian, case.data[0])


def backward(case, backend):
    return partial(case.network(backend).backward, case.data[0], case.d_outputs)


@njit
def add_to(total, part):
    """Numba's `+=` on arrays is not vectorised."""
    total, part = total.reshape(-1), part.reshape(-1)
    for k in range(len(total)):
        total[k] += part[k]


def sum_backward(net, members, own_rows, d_outputs):
    out = np.empty_like(members[0]), np.empty_like(own_rows[0])
    gradient, d_inputs = np.zeros_like(out[0]), np.zeros_like(out[1])
    for k in range(len(members)):
        net.backward(own_rows[k], d_outputs, members[k], out)
        add_to(gradient, out[0])
        add_to(d_inputs, out[1])
    return gradient, d_inputs


def sum_jacobian(net, members, own_rows, out):
    total = np.zeros_like(out)
    for k in range(len(members)):
        add_to(total, net.jacobian(own_rows[k], members[k], out))
    return total


def in_a_loop(loop, case, backend, last):
    """A user's loop, which is compiled unless it runs on the NumPy backend."""
    loop = compiled(loop) if backend == "cpu" else loop
    return partial(loop, case.network(backend), case.candidates, case.own_rows, last)


def njit_backward(case, backend):
    return in_a_loop(sum_backward, case, backend, case.d_outputs)


def njit_jacobian(case, backend):
    out = np.empty((case.rows, case.sizes[-1], case.sizes[0]), case.dtype)
    return in_a_loop(sum_jacobian, case, backend, out)


def gauss_newton(case, backend):
    """No public call, but most of an iteration of `LevenbergMarquardt`."""
    net = case.network()
    return partial(open_backend(backend, net.model).gauss_newton, net.params, Data(*case.data))


def score(case, backend):
    net = case.network(backend)
    return lambda: net.score(*case.data).loss


def loss_and_gradient(case, backend):
    return partial(case.network(backend).loss_and_gradient, *case.data)


def evaluate(case, backend):
    net = case.network(backend)
    return lambda: net.evaluate(case.candidates, *case.data).loss


def search(case, backend):
    net, settings = case.network(backend), {"distribution": case.distribution}

    def redraw():
        return case.network("cpu").sample(case.members, **settings)

    def run():
        found = net.search(*case.data, n_candidates=case.members, **settings)
        return found.loss, net.params, redraw

    return run


def evolve(case, backend):
    def run():
        net = case.network(backend)
        result = net.evolve(*case.data, generations=case.epochs, population=case.members)
        return result.loss, net.params

    return run


def fit(case, backend):
    def run():
        net = case.network(backend)
        net.fit(*case.data, optimizer=numbann.Adam(RATE), epochs=case.epochs, batch_size=case.batch)
        return net.params

    return run


def fit_many(case, backend):
    X, y = case.data
    settings = scikit.settings(case) | {"backend": backend}

    def run():
        members = [
            numbann.MLPClassifier(**settings | {"random_state": k}) for k in range(case.members)
        ]
        return numbann.fit_many(members, X, y[:, 0])[0].network_.params

    return run


def _as_estimator(call):
    return lambda case, backend: call(case, numbann, backend=backend)[0]


mlp_fit, partial_fit, predict = map(
    _as_estimator, (scikit.mlp_fit, scikit.partial_fit, scikit.predict)
)
