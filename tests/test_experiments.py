"""The five experiments. Every expected value comes from a program independent of numbann."""

from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from numbann import SGD, Network, data
from tests.problems import DTYPES

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=0)

# Sizes: the improving candidates, the best loss, and the test rows that the winner gets right.
SEARCHES = {
    (4, 2): ("0 1 2 4 156 452 715", 0.6582768565643982, 140),
    (4, 100, 2): ("0 1 3 22 59 144 229 511 808 809", 0.6920432608069385, 115),
    (4, 100, 100, 2): ("0 1 20 58 74 563 809 990", 0.6920844770118391, 115),
}


@pytest.fixture(params=["cpu", "numpy"])
def network(request):
    return partial(Network, dtype="float64", backend=request.param)


@pytest.fixture(scope="module")
def candidates():
    return data.titanic_candidates()


@pytest.fixture(scope="module")
def forest_right():
    X, X_test, y, y_test = data.load_titanic()
    return (RandomForestClassifier(random_state=0).fit(X, y).predict(X_test) == y_test).sum()


def descend(net, X, y, rate, epochs, batch_size=1):
    return net.fit(X, y, optimizer=SGD(rate), epochs=epochs, batch_size=batch_size, shuffle=False)


def test_titanic_first_net(network):
    X, _, y, _ = data.load_titanic()
    net = network([4, 2])
    net.params = data.titanic_single_nets()[4, 2]
    close(net.forward(X[0])[0], 0.5013933977819183)
    close(net.score(X[:1], y[:1]).loss, 0.6903642609116132)
    close(net.score(X, y).loss, 0.6929244297808784)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", SEARCHES, ids=str)
def test_titanic_search(network, candidates, sizes, dtype):
    X, X_test, y, y_test = data.load_titanic()
    improving, loss, right = SEARCHES[sizes]
    net = network(sizes, activation="identity", dtype=dtype)
    result = net.search(X, y, candidates=candidates[sizes])
    assert result.improvements.index.tolist() == list(map(int, improving.split()))
    close(result.loss, loss, rtol=1e-9 if dtype == "float64" else 1e-6)
    assert (net.predict(X_test) == y_test).sum() == right
    close(net.score(X_test, y_test).accuracy, right / 179)
    if sizes == (4, 2):
        close(result.accuracy, 560 / 712)
    else:
        assert not net.predict(X_test).any()


def test_titanic_random_forest(forest_right):
    assert forest_right == 149


def test_titanic_best_linear_model(network):
    X, X_test, y, y_test = data.load_titanic()
    net = network([4, 2], random_state=0)
    descend(net, X, y, 1.0, 500, batch_size=None)
    assert net.score(X, y).loss == pytest.approx(0.462761, abs=5e-7)
    assert (net.predict(X_test) == y_test).sum() == 145


def test_titanic_evolution_beats_the_random_forest(forest_right):
    X, X_test, y, y_test = data.load_titanic()
    losses, right = [], []
    for seed in range(5):
        net = Network([4, 100, 100, 2], activation="relu", random_state=seed)
        losses.append(net.evolve(X, y).loss)
        right.append((net.predict(X_test) == y_test).sum())
    assert np.median(losses) <= 0.40
    assert np.median(right) > forest_right


def test_setosa_by_hand(network):
    X_train, X_test, y_train, y_test = data.load_setosa()
    net = network([2, 1], output="sigmoid")
    net.weights, net.biases = [[[-2], [-1.5]]], [[5]]
    close(net.forward([1.5, 4.2]), [0.013386917827664768])
    assert (net.predict(X_train) == y_train).sum() + (net.predict(X_test) == y_test).sum() == 150


def test_sigmoid_layer(network):
    X, labels = data.load_six_rows()
    net = network([8, 2], output="sigmoid", loss="squared_error", bias=False)
    net.params[:] = 1
    close(net.forward(X[1]), [0.9933071490757153] * 2)
    assert net.forward(X[1]).argmax() == 0

    descend(net, X, np.eye(2)[labels], 1.0, 1000)
    ones = [0.9919398375371878, 0.9936373425420446, 0.9925307416847557]
    zeros = [0.9903682943291514, 0.9836167677309535, 0.9876082070557368]
    close(net.forward(X)[range(6), labels], ones + zeros)
    scores = net.forward([1, 1, 0, 1, 0, 1, 0, 1])
    assert scores.argmax() == 0
    close(scores[0], 0.589227580166354)


@pytest.mark.parametrize(
    ("start", "end", "loss"),
    [
        ([0.5, 0.25], [-8.131709889114383, -7.973317287216605], 0.0036926323109006264),
        (
            [0.5, 0.25, 0.75],
            [-8.037309939351678, -8.055056035618314, -0.3000457803303738],
            0.003554539759530245,
        ),
    ],
    ids=["no bias", "bias"],
)
def test_logistic_neuron(network, start, end, loss):
    X, y = data.load_blobs()
    net = network([2, 1], output="sigmoid", bias=len(start) == 3)
    net.params = start
    descend(net, X, y, 0.2, 10_000, batch_size=None)
    close(net.params, end)
    close(net.score(X, y).loss, loss)


@pytest.mark.parametrize(
    ("rows", "epochs", "errors"),
    [(1, 20, [0.04, 8.307674973656916e-06]), (6, 40, [2.6561231104, 0.00053373677328488])],
)
def test_street_lights_linear_unit(network, rows, epochs, errors):
    X, y = data.load_street_lights("middle")
    net = network([3, 1], output="identity", bias=False)
    net.params = [0.5, 0.48, -0.7]
    close(2 * rows * descend(net, X[:rows], y[:rows], 0.1, epochs).loss[[0, -1]], errors)


def street_light_net(network, hidden):
    net, stream = network([3, hidden, 1], output="identity", bias=False), np.random.RandomState(1)
    net.weights = [2 * stream.rand(*weights.shape) - 1 for weights in net.weights]
    return net


def test_street_lights_hidden_layer(network):
    history = descend(street_light_net(network, 4), *data.load_street_lights("xor"), 0.2, 60)
    early = [0.6342311598444467, 0.35838407676317513, 0.0830183113303298]
    late = [0.006467054957103705, 0.0003292669000750734, 1.5055622665134859e-05]
    close(2 * 4 * history.loss[9::10], early + late)


def test_street_lights_one_gradient(network):
    X, y = data.load_street_lights("xor")
    net = street_light_net(network, 3)
    close(net.forward(X[0]), [-0.021295548939812187])
    first, second = np.zeros((3, 3)), np.zeros((3, 1))
    first[[0, 2], 1], second[1, 0] = 0.16505256553967024, -0.1345765648449177
    close(net.loss_and_gradient(X[:1], y[:1])[1], np.append(first, second))
