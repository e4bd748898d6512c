import configparser
import re
import sys

import numpy as np
import pytest

from numbann import Network, network
from numbann.cli import bench, command
from numbann.data import load_titanic, titanic_candidates
from numbann.kernels import open_backend
from numbann.kernels.interface import BackendUnavailableError
from tests.problems import ROOT, python


def rows(printed):
    """The table's cells, header first."""
    return [re.split(r"\s{2,}", line) for line in printed.split("\n\n")[1].splitlines()]


def number(cell):
    return float(cell.strip("~%x").replace(",", ""))


@pytest.fixture
def one_job(monkeypatch):
    job = command.Job("fit", (4, 2), "relu", Network.fit, {"epochs": 3}, {"epochs": 1})
    monkeypatch.setattr(command, "titanic_jobs", lambda: [job])
    monkeypatch.setattr(command, "tabular_figures", lambda *_: [])
    return job


def test_the_table():
    header, *ours, tabular, forest, baseline = rows(python("-m", "numbann"))
    assert header == ["Method", "Net", "Accuracy", "cpu ms", "numpy ms", "Speed-up"]
    assert [row[1:3] for row in ours[:3]] == [
        ["4-2 identity", "78.2%"],
        ["4-100-2 identity *", "64.2%"],
        ["4-100-100-2 identity *", "64.2%"],
    ]
    assert [row[:2] for row in ours[3:]] == [
        ["search, signed weights", "4-100-100-2 identity *"],
        ["evolve", "4-100-100-2 relu"],
        ["fit (backpropagation)", "4-100-2 relu"],
    ]
    assert all(number(row[2]) > 80 for row in ours[3:])
    assert forest == ["random forest", "(scikit-learn)", "83.2%"]
    assert tabular[0] == "TabularClassifier" and number(tabular[2]) > 80 and number(tabular[3]) > 0
    assert baseline == ["always the larger class", "(no model)", "64.2%"]
    for *_, kernel, baseline, ratio in ours:
        assert number(ratio) == pytest.approx(number(baseline) / number(kernel), rel=0.1, abs=0.06)


def test_numpy_is_not_compared_with_itself(one_job, capsys):
    assert command.main(["--backend", "numpy"]) == 0
    printed = capsys.readouterr()
    assert rows(printed.out)[0] == ["Method", "Net", "Accuracy", "numpy ms"]
    assert printed.err == ""


def test_a_baseline_that_was_cut_short_is_marked(one_job, monkeypatch, capsys):
    monkeypatch.setattr(command, "BASELINE_SECONDS", 0.0)
    assert command.main([]) == 0
    *_, kernel, baseline, _ = rows(capsys.readouterr().out)[1]
    assert baseline.startswith("~")
    assert not kernel.startswith("~")


def test_tiny_positive_weights_give_every_passenger_nearly_the_same_output():
    """As the note under the table says."""
    X, X_test, y, _ = load_titanic()
    for sizes, drawn in list(titanic_candidates().items())[1:]:
        net = Network(sizes, "identity")
        net.search(X, y, candidates=drawn)
        assert np.ptp(net.forward(X_test)[:, 1]) < 0.002
        assert not net.predict(X_test).any()


def test_cuda_gets_its_own_column(one_job, monkeypatch, capsys):
    monkeypatch.setattr(network, "open_backend", lambda _, model: open_backend("numpy", model))
    assert command.main(["--backend", "cuda"]) == 0
    printed = capsys.readouterr()
    assert rows(printed.out)[0][3:5] == ["cuda ms", "numpy ms"]
    assert printed.err == ""


def test_an_unavailable_backend_is_one_line(one_job, monkeypatch, capsys):
    def refuse(name, model):
        raise BackendUnavailableError(f"no GPU for {name}.\nInstall a driver.")

    monkeypatch.setattr(network, "open_backend", refuse)
    assert command.main(["--backend", "cuda"]) == 1
    assert capsys.readouterr() == ("", "numbann: error: no GPU for cuda. Install a driver.\n")


def test_an_unknown_backend_is_a_usage_error(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["numbann", "--backend", "tpu"])
    with pytest.raises(SystemExit, match="2"):
        command.main()
    assert "invalid choice: 'tpu'" in capsys.readouterr().err


def test_version(capsys):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    with pytest.raises(SystemExit, match="0"):
        command.main(["--version"])
    assert capsys.readouterr().out == f"numbann {config['metadata']['version']}\n"


@pytest.fixture
def run_bench(monkeypatch, capsys):
    """The exit status and both streams of a brief run, on a machine without a GPU."""

    def no_gpu(name, model):
        if name == "cuda":
            raise BackendUnavailableError("no GPU.\nInstall a driver.")
        return open_backend(name, model)

    def run(line):
        try:
            status = command.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    monkeypatch.setattr(network, "open_backend", no_gpu)
    monkeypatch.setattr(bench, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(bench, "ROUND_SECONDS", 0)
    return run


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ("--sizes 20,64,3 --rows 500", "20-64-3 relu, softmax output, 500 random rows in float32"),
        ("--sizes 3,1 --rows 1", "3-1, identity output, 1 random row in float32"),
        (
            "--sizes 5,9,9,2 --activation tanh --output sigmoid --dtype float64",
            "5-9-9-2 tanh, sigmoid output, 10,000 random rows in float64",
        ),
    ],
)
def test_bench(run_bench, options, title):
    status, out, err = run_bench(f"bench {options}")
    assert (status, out.splitlines()[0], err) == (0, title, "")
    header, *timed = rows(out)
    assert header == ["Call", "numpy", "cpu", "Speed-up"]
    calls = ["forward", "forward", "score", "loss_and_gradient", "evaluate", "fit"]
    assert [row[0].split(",")[0] for row in timed] == calls
    for _, *times, ratio in timed:
        baseline, ours = (
            float(value) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]
            for value, unit in map(str.split, times)
        )
        assert number(ratio) == pytest.approx(baseline / ours, rel=0.02, abs=0.06)
    assert "Every answer agrees" in out
    assert "Not timed: no GPU. Install a driver." in out


@pytest.mark.parametrize("command", ["--backend numpy bench", "bench --backend numpy"])
def test_bench_on_one_backend(run_bench, command):
    _, out, _ = run_bench(f"{command} --sizes 2,2 --rows 9")
    assert rows(out)[0] == ["Call", "numpy"]
    assert "agrees" not in out


@pytest.mark.parametrize("method", ["forward", "loss_and_gradient", "fit"])
def test_bench_times_nothing_after_a_wrong_answer(run_bench, monkeypatch, method):
    honest = getattr(Network, method)

    def faulty(net, X, *others, **settings):
        return honest(net, 3 * X if net.backend == "cpu" else X, *others, **settings)

    monkeypatch.setattr(Network, method, faulty)
    status, out, err = run_bench("bench --sizes 6,8,1 --rows 300")
    assert (status, out) == (1, "")
    assert err.startswith(f"numbann: error: cpu and numpy disagree on {method}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "required: --sizes"),
        ("--sizes 4,x", "'x' is not a whole number"),
        ("--sizes 4,0,2", "'0' is not a whole number of at least 1"),
        ("--sizes 4", "sizes"),
        ("--sizes 4,2 --rows 1e4", "'1e4' is not a whole number"),
        ("--sizes 4,1 --output softmax", "softmax"),
        ("--sizes 4,2 --rows 10000000000000000", "10,000,000,000,000,000 rows"),
        ("--sizes 4,2 --backend cuda", "no GPU"),
    ],
)
def test_bench_names_the_cause_of_an_error(run_bench, options, cause):
    status, out, err = run_bench(f"bench {options}")
    assert status in (1, 2) and out == ""
    assert cause in err.splitlines()[-1]
