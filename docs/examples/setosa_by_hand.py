"""Setosa by hand: one sigmoid unit whose three parameters a person has chosen.

setosa_sliders.ipynb lets you choose your own.
"""

import matplotlib.pyplot as plt
import pandas as pd

from numbann import Network, plot
from numbann.data import load_setosa

X_train, X_test, y_train, y_test = load_setosa()
train, test = (pd.DataFrame(X, columns=["petal width", "petal length"]) for X in (X_train, X_test))

net = Network([2, 1], output="sigmoid", dtype="float64")
net.params = [-2, -1.5, 5]  # width weight, length weight, bias

print(f"A petal 1.5 wide and 4.2 long: probability {net.forward([1.5, 4.2])[0]:.6f}")
print(f"Test accuracy: {net.score(test, y_test).accuracy:.0%}")
print(test.assign(setosa=y_test, probability=net.forward(test)[:, 0]).iloc[::5])

ax = plot.probability_map(net, train, y_train, xlim=(0, 3), ylim=(0, 8))
plt.colorbar(ax.images[0], label="probability of setosa")
plt.show()
