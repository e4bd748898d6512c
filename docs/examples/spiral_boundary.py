"""Train a net on three spirals and draw it. Given a file name, save the picture there."""

import sys

import matplotlib.pyplot as plt
import numpy as np

from numbann import Adam, Cosine, Network, plot

rng = np.random.default_rng(0)
y = np.arange(900) % 3
radius = rng.uniform(0.1, 1, len(y))
angle = 6 * radius + y * 2 * np.pi / 3 + rng.normal(0, 0.3, len(y))
X = 2 * radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])

net = Network([2, 32, 32, 3], activation="silu", random_state=0)
optimizer = Adam(Cosine(0.02), l2=1e-4)
history = net.fit(X[:600], y[:600], optimizer=optimizer, epochs=100, validation=(X[600:], y[600:]))
print(f"Validation accuracy: {net.score(X[600:], y[600:]).accuracy:.1%}")

_, (left, right) = plt.subplots(1, 2, figsize=(8.5, 3.8), layout="constrained")
plot.probability_map(net, X[:600], y[:600], ax=left)
plot.loss_curve(history, ax=right)
if len(sys.argv) > 1:
    plt.savefig(sys.argv[1], dpi=90)
else:
    plt.show()
