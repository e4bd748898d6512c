"""pycma proposes parameter vectors, and `Network.evaluate` scores a whole population at once."""

import cma

from numbann import Network
from numbann.data import load_titanic

X_train, X_test, y_train, y_test = load_titanic()
net = Network([4, 8, 2], activation="tanh", random_state=0)
print(f"Training loss before: {net.score(X_train, y_train).loss:.4f}")

options = {"popsize": 64, "maxiter": 100, "seed": 1, "verbose": -9, "verb_log": 0}
strategy = cma.CMAEvolutionStrategy(net.params.tolist(), 0.3, options)
while not strategy.stop():
    candidates = strategy.ask()
    strategy.tell(candidates, net.evaluate(candidates, X_train, y_train).loss.tolist())

net.params = strategy.result.xbest
print(f"Training loss after: {net.score(X_train, y_train).loss:.4f}")
print(f"Test accuracy: {net.score(X_test, y_test).accuracy:.1%}")
