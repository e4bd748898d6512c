"""A sigmoid layer, trained one row at a time on squared error."""

import numpy as np

from numbann import SGD, Network
from numbann.data import load_six_rows

X, labels = load_six_rows()
one_hot = np.eye(2)[labels]

net = Network([8, 2], output="sigmoid", loss="squared_error", bias=False, dtype="float64")
net.params[:] = 1
print(f"Before training, the second row scores {net.forward(X[1])}")

net.fit(X, one_hot, optimizer=SGD(1.0), epochs=1000, batch_size=1, shuffle=False)
for row, label, scores in zip(X, labels, net.forward(X), strict=True):
    print(f"{row.astype(int)}: label {label} scores {scores[label]:.6f}")

scores = net.forward([1, 1, 0, 1, 0, 1, 0, 1])
print(f"A new row is class {scores.argmax()}, with {scores.max():.6f}")
