"""Street lights by backpropagation: from one linear unit to a hidden layer."""

import numpy as np

from numbann import SGD, Network
from numbann.data import load_street_lights


def network(*weights):
    sizes = [3, *(w.shape[1] for w in weights)]
    net = Network(sizes, output="identity", bias=False, dtype="float64")
    net.weights = weights
    return net


def random_network(hidden):
    stream = np.random.RandomState(1)
    return network(2 * stream.rand(3, hidden) - 1, 2 * stream.rand(hidden, 1) - 1)


def errors(net, X, y, rate, epochs):
    """Train row by row, and return each epoch's sum of squared differences."""
    history = net.fit(X, y, optimizer=SGD(rate), epochs=epochs, batch_size=1, shuffle=False)
    return 2 * len(X) * history.loss


X, y = load_street_lights("middle")
start = np.array([[0.5], [0.48], [-0.7]])
for rows, epochs in (1, 20), (6, 40):
    error = errors(network(start), X[:rows], y[:rows], 0.1, epochs)
    print(f"A linear unit on {rows} of the rows: error {error[0]:.6g}, then {error[-1]:.6g}")

X, y = load_street_lights("xor")
error = errors(random_network(4), X, y, 0.2, 60)
print("A 3-4-1 net, every tenth epoch:", *(f"{value:.6g}" for value in error[9::10]))

net = random_network(3)
_, gradient = net.loss_and_gradient(X[:1], y[:1])
print(f"A 3-3-1 net gives {net.forward(X[0])[0]:.6f} on the first row. Its gradient:")
print(gradient[:9].reshape(3, 3), gradient[9:], sep="\n")
