"""Work large enough to use several threads in every kernel, for tests in other processes."""

import hashlib
import warnings

import numpy as np

from numbann import MLPClassifier, Network, fit_many

X = np.random.default_rng(0).standard_normal((9000, 24), np.float32)
y = (X[:, 0] * X[:, 1] > 0) + (X[:, 2] > 1).astype(int)
SHARED = Network([24, 48, 48, 3], ["tanh", "relu"], random_state=0)


def digest(_=None):
    """Of the results of every kind of call."""
    net = Network([24, 48, 48, 3], ["tanh", "relu"], random_state=1)
    results = [
        SHARED.forward(X),
        SHARED.forward(X[0]),
        SHARED.score(X, y),
        SHARED.loss_and_gradient(X, y)[1],
        net.evaluate(net.sample(50), X[:500], y[:500]),
        net.search(X, y, n_candidates=3)[:3],
        net.evolve(X[:300], y[:300], generations=2).history,
        *(
            net.fit(X, y, epochs=2, batch_size=size, dropout=0.1, validation=(X, y))
            for size in (40, 2000)
        ),
        net.params,
    ]
    members = [MLPClassifier(30, batch_size=500, max_iter=2, random_state=k) for k in range(3)]
    warnings.filterwarnings("ignore", ".*(max_iter|constant prediction)")
    results += [member.network_.params for member in fit_many(members, X, y)]
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in results)).hexdigest()
