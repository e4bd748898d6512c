"""The Python blocks of each page run as one program, and print what their comments say."""

import re

import numpy as np
import pytest

from numbann import Network
from tests.problems import ROOT

PAGES = [
    "README.md",
    "docs/getting-started.md",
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
