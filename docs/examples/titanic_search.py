"""Titanic by random search: try 1,000 parameter vectors and keep the one with the lowest loss."""

import matplotlib.pyplot as plt

from numbann import Network, plot
from numbann.data import load_titanic, titanic_candidates

X_train, X_test, y_train, y_test = load_titanic()
candidates = titanic_candidates()
_, axes = plt.subplots(1, len(candidates), figsize=(12, 3.5), layout="constrained")

for ax, (sizes, drawn) in zip(axes, candidates.items(), strict=True):
    net = Network(sizes, activation="identity", dtype="float64")
    result = net.search(X_train, y_train, candidates=drawn)
    print(
        f"{sizes}: candidate {result.index} has training loss {result.loss:.6f}, "
        f"test accuracy {net.score(X_test, y_test).accuracy:.1%}"
    )
    plot.improvements(result, ax=ax).set_title("-".join(map(str, sizes)))

# Without `candidates`, the kernel draws its own and stores none, so there can be many more.
net = Network([4, 2], random_state=0)
result = net.search(X_train, y_train, n_candidates=100_000)
print(f"100,000 draws of a 4-2 net: training loss {result.loss:.6f}")
plt.show()
