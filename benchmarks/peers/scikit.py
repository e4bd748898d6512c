"""scikit-learn's MLP. The estimator calls take another `module`, to run ours the same way."""

import copy
from functools import partial

import numpy as np
from sklearn import neural_network
from threadpoolctl import ThreadpoolController

from benchmarks.cases import RATE

ACTIVATIONS = {"identity": "identity", "relu": "relu", "tanh": "tanh", "sigmoid": "logistic"}


def with_one_thread_too(way):
    """BLAS's threads can cost a small fit more than they save, above all under lbfgs."""
    pools = ThreadpoolController()

    def on_one_thread():
        with pools.limit(limits=1, user_api="blas"):
            return way()

    return [way, on_one_thread]


def settings(case):
    return {
        "hidden_layer_sizes": case.sizes[1:-1],
        "activation": ACTIVATIONS.get(case.activation),
        "batch_size": case.batch or "auto",
        "learning_rate_init": RATE,
        "alpha": 0,
        "max_iter": case.epochs,
        "n_iter_no_change": np.inf,
        "random_state": 0,
    }


def estimator(case, module, **extra):
    """An unfitted estimator, and the case's targets as it takes them."""
    y = case.data[1]
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if case.output != "identity":
        return module.MLPClassifier(**settings(case), **extra), y.astype(int)
    unscaled = {} if module is neural_network else {"scale_target": False}
    return module.MLPRegressor(**settings(case), **unscaled, **extra), y


def started(case, module, **extra):
    """An estimator that has seen one row, and knows every class."""
    model, y = estimator(case, module, **extra)
    classes = {"classes": np.arange(max(2, case.sizes[-1]))} if case.output != "identity" else {}
    return model.partial_fit(case.data[0][:1], y[:1], **classes), y


def mlp_fit(case, module=neural_network, **extra):
    model, y = estimator(case, module, **extra)
    return with_one_thread_too(lambda: model.fit(case.data[0], y).loss_curve_)


def partial_fit(case, module=neural_network, **extra):
    model, y = started(case, module, **extra)
    return with_one_thread_too(lambda: model.partial_fit(case.data[0], y).loss_curve_[1])


def predict(case, module=neural_network, **extra):
    model, _ = started(case, module, **extra)
    return [partial(getattr(model, "predict_proba", model.predict), case.data[0])]


def loaded(case):
    """An estimator with the case's network in it, if scikit-learn has that network."""
    if case.activation not in ACTIVATIONS:
        return None
    model, y = started(case, neural_network)
    net = case.network()
    model.coefs_, model.intercepts_ = list(net.weights), list(net.biases)
    if case.output == "softmax" and case.sizes[-1] == 2:  # it has one output for two classes
        for arrays in (model.coefs_, model.intercepts_):
            arrays[-1] = np.diff(arrays[-1])
    return model, y


def forward(case):
    if not (found := loaded(case)):
        return []
    model, X = found[0], case.data[0]
    if case.output == "sigmoid" and case.sizes[-1] == 1:
        return [lambda: model.predict_proba(X)[:, 1]]
    return [partial(getattr(model, "predict_proba", model.predict), X)]


def fit(case):
    if not (found := loaded(case)):
        return []
    start, y = found
    if case.output == "softmax" and len(np.unique(y)) < case.sizes[-1]:
        return []  # it would want a narrower output

    def run():
        model = copy.deepcopy(start).set_params(warm_start=True).fit(case.data[0], y)
        layers = [list(pair) for pair in zip(model.coefs_, model.intercepts_, strict=True)]
        if case.output == "softmax" and case.sizes[-1] == 2:
            layers[-1] = [np.concatenate([0 * part, part], axis=-1) for part in layers[-1]]
        return layers

    return [run]
