"""The Python blocks of each page run as one program, and print what their comments say."""

import re

import numpy as np
import pytest

from numbann import Network
from tests.problems import ROOT

PAGES = [
    "README.md",
    "docs/getting-started.md",
    "docs/learning.md",
    "docs/scikit-learn.md",
    "docs/simulators.md",
    "docs/surrogates.md",
    "docs/tabular.md",
]


def blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch, capsys):
    code = "\n".join(blocks(page))
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    printed = capsys.readouterr().out.splitlines()
    promised = re.findall(r"(?m)^print\(.*  # (.+)$", code)
    assert printed and printed[: len(promised)] == promised


def test_the_defaults_solve_the_documented_cartpole_for_a_linear_policy_too():
    exec(blocks("docs/simulators.md")[0], page := {})
    solved = 0
    for seed in range(5):
        page["net"] = net = Network([4, 2], random_state=seed)
        net.evolve(fitness=page["fitness"])
        solved += page["fitness"](np.tile(net.params, (100, 1))).mean() >= 475
    assert solved >= 4


def documented(page, function):
    """A function of a page as plain Python, without running the examples around it."""
    source = re.search(rf"(?ms)^def {function}\(.*?(?=^\S)", "\n".join(blocks(page)))[0]
    exec(source, names := {"np": np})
    return names[function]


def complex_step_gradient(loss, params):
    """Exact to rounding, since it subtracts nothing."""
    return np.array([loss(params + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(params))])


def tanh_net(params, X, outputs):
    """The outputs and Jacobians of a net with 2 inputs and 5 hidden units."""
    W1, b1, W2, b2 = np.split(params, [10, 15, 15 + 5 * outputs])
    W1, W2 = W1.reshape(2, 5), W2.reshape(5, outputs)
    hidden = np.tanh(X @ W1 + b1)
    return hidden @ W2 + b2, np.einsum("ih,rh,ho->roi", W1, 1 - hidden**2, W2)


def test_the_documented_gradient_with_forces_is_the_true_one():
    net = Network([2, 5, 1], "tanh", "identity", dtype="float64", random_state=0)
    rng = np.random.default_rng(0)
    X, energies, forces = rng.normal(size=(20, 2)), rng.normal(size=20), rng.normal(size=(20, 2))

    def loss(params):
        outputs, jacobians = tanh_net(params, X, 1)
        squares = (outputs[:, 0] - energies) ** 2 + ((jacobians[:, 0] + forces) ** 2).sum(axis=1)
        return squares.mean() / 2

    found = documented("docs/learning.md", "gradient_with_forces")(net, X, energies, forces)
    np.testing.assert_allclose(found, complex_step_gradient(loss, net.params), rtol=0, atol=1e-8)


def test_the_documented_gradient_of_a_neural_ode_is_the_true_one():
    net = Network([2, 5, 2], "tanh", "identity", dtype="float64", random_state=0)
    params, (starts, ends) = net.sample(1)[0], np.random.default_rng(0).normal(size=(2, 20, 2))

    def loss(params):
        state = starts
        for _ in range(10):
            middle = state + 0.05 * tanh_net(params, state, 2)[0]
            state = state + 0.1 * tanh_net(params, middle, 2)[0]
        return ((state - ends) ** 2).sum(axis=1).mean() / 2

    function = documented("docs/learning.md", "ode_loss_and_gradient")
    found, gradient = function(net, params, starts, ends, 0.1, 10)
    assert found == pytest.approx(loss(params), rel=1e-12)
    np.testing.assert_allclose(gradient, complex_step_gradient(loss, params), rtol=0, atol=1e-12)
