import re
import sys

import numba
import numpy as np
import pytest
from numba.core import event

from numbann import Network, cli, network
from numbann.kernels import open_backend
from numbann.kernels.interface import BackendUnavailableError
from tests.problems import python


def rows(printed):
    """The table's cells, header first."""
    return [re.split(r"\s{2,}", line) for line in printed.split("\n\n")[1].splitlines()]


def number(cell):
    return float(cell.strip("~%x").replace(",", ""))


@pytest.fixture
def one_job(monkeypatch):
    job = cli.Job("fit", (4, 2), "relu", Network.fit, {"epochs": 3}, {"epochs": 1})
    monkeypatch.setattr(cli, "titanic_jobs", lambda: [job])
    return job


def test_the_table():
    header, *ours, forest = rows(python("-m", "numbann"))
    assert header == ["Method", "Net", "Accuracy", "cpu ms", "numpy ms", "Speed-up"]
    assert [row[1:3] for row in ours[:3]] == [
        ["4-2 identity", "78.2%"],
        ["4-100-2 identity *", "64.2%"],
        ["4-100-100-2 identity *", "64.2%"],
    ]
    assert [row[:2] for row in ours[3:]] == [
        ["evolve", "4-100-100-2 relu"],
        ["fit (backpropagation)", "4-100-2 relu"],
    ]
    assert all(number(row[2]) > 80 for row in ours[3:])
    assert forest == ["random forest", "(scikit-learn)", "83.2%"]
    for *_, kernel, baseline, ratio in ours:
        assert number(ratio) == pytest.approx(number(baseline) / number(kernel), rel=0.1, abs=0.06)


def test_numpy_is_not_compared_with_itself(one_job, capsys):
    assert cli.main(["--backend", "numpy"]) == 0
    printed = capsys.readouterr()
    assert rows(printed.out)[0] == ["Method", "Net", "Accuracy", "numpy ms"]
    assert printed.err == ""


def test_a_baseline_that_was_cut_short_is_marked(one_job, monkeypatch, capsys):
    monkeypatch.setattr(cli, "BASELINE_SECONDS", 0.0)
    assert cli.main([]) == 0
    *_, kernel, baseline, _ = rows(capsys.readouterr().out)[1]
    assert baseline.startswith("~")
    assert not kernel.startswith("~")


def test_compiling_is_announced_once(capsys):
    double = numba.njit(lambda x: 2 * x)
    with event.install_listener("numba:compile", cli.CompileNotice()):
        double(1), double(np.ones(1))
    assert capsys.readouterr().err.count("Compiling") == 1
    with event.install_listener("numba:compile", cli.CompileNotice()):
        double(2)
    assert capsys.readouterr().err == ""


def test_cuda_gets_its_own_notice_and_column(one_job, monkeypatch, capsys):
    monkeypatch.setattr(network, "open_backend", lambda _, model: open_backend("numpy", model))
    assert cli.main(["--backend", "cuda"]) == 0
    printed = capsys.readouterr()
    assert rows(printed.out)[0][3:5] == ["cuda ms", "numpy ms"]
    assert printed.err.startswith("Compiling the CUDA kernels")


def test_an_unavailable_backend_is_one_line(one_job, monkeypatch, capsys):
    def refuse(name, model):
        raise BackendUnavailableError(f"no GPU for {name}.\nInstall a driver.")

    monkeypatch.setattr(network, "open_backend", refuse)
    assert cli.main(["--backend", "cuda"]) == 1
    assert capsys.readouterr() == ("", "numbann: error: no GPU for cuda. Install a driver.\n")


def test_an_unknown_backend_is_a_usage_error(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["numbann", "--backend", "tpu"])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert "invalid choice: 'tpu'" in capsys.readouterr().err
