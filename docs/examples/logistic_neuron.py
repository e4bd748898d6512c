"""A logistic neuron, trained by full-batch gradient descent, with and without a bias."""

import matplotlib.pyplot as plt

from numbann import SGD, Network, plot
from numbann.data import load_blobs

X, y = load_blobs()
_, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")

for (left, right), start in zip(axes, ([0.5, 0.25], [0.5, 0.25, 0.75]), strict=True):
    net = Network([2, 1], output="sigmoid", bias=len(start) == 3, dtype="float64")
    net.params = start
    plot.decision_boundary(net, X, ax=left, color="gray", linestyle="--", label="before")

    history = net.fit(X, y, optimizer=SGD(0.2), epochs=10_000, batch_size=None, shuffle=False)
    print(f"bias={net.bias}: parameters {net.params}, loss {net.score(X, y).loss:.8f}")
    plot.probability_map(net, X, y, ax=left).set_title(f"bias={net.bias}")
    left.legend(loc="upper left")
    plot.loss_curve(history, ax=right)

plt.show()
