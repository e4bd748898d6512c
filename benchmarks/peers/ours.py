"""numbann's public calls, input checks included."""

from functools import partial

import numbann
from benchmarks.cases import RATE
from benchmarks.peers import scikit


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
