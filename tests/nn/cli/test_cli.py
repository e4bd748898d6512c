import configparser
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from numbann import Network, network
from numbann.cli import bench, command, demo
from numbann.data import load_titanic, titanic_candidates
from numbann.kernels import BACKENDS, open_backend
from numbann.kernels.interface import BackendUnavailableError
from tests.problems import ROOT, python


def tables(printed):
    """The cells of each table, header first. Captions and notes have a single cell in a line."""
    parts = [
        [cells for line in part.splitlines() if len(cells := re.split(r"\s{2,}", line)) > 1]
        for part in printed.split("\n\n")
    ]
    return [part for part in parts if part]


def rows(printed):
    return tables(printed)[0]


def number(cell):
    return float(cell.strip("~%x").replace(",", ""))


def seconds(cell):
    value, unit = cell.lstrip("~").split()
    return float(value) * {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6}[unit]


@pytest.fixture
def one_job(monkeypatch):
    """A brief job takes the place of each table's."""

    def brief_jobs(table):
        return [demo.Job("fit", (table.X.shape[1], 2), "relu", Network.fit, table, {"epochs": 3})]

    for name in "search_jobs", "titanic_jobs", "experiment_jobs":
        monkeypatch.setattr(demo, name, brief_jobs)
    monkeypatch.setattr(demo, "GENERATED_ROWS", dict.fromkeys(demo.GENERATED_ROWS, 200))
    monkeypatch.setattr(demo, "tabular_figures", lambda *_: [])


def test_the_tables():
    printed = python("-m", "numbann")
    assert "1,000,000 generated rows" in printed.splitlines()[0]
    assert max(map(len, printed.splitlines())) <= 80
    (header, *searches), (_, *methods, tabular, forest, guess), (_, *experiments) = tables(printed)

    assert header == ["Candidates", "Layers", "Accuracy", "cpu", "numpy", "Speed-up"]
    assert [row[0] for row in searches] == ["1,000 nets", "10,000 nets", "100,000 nets"]
    few, more, most = (number(row[2]) for row in searches)
    assert 60 < few < more < most

    assert [row[0].split()[0] for row in methods] == ["search,", "evolve", "fit"]
    assert tabular[0] == "TabularClassifier" and seconds(tabular[3]) > 0
    assert all(number(row[2]) > 80 for row in [*methods, tabular, experiments[-1]])
    assert forest == ["random forest", "(scikit-learn)", "83.2%"]
    assert guess == ["guess that all died", "(no model)", "64.2%"]

    assert [row[:3] for row in experiments[:3]] == [
        ["from 0 to 0.1", "4-2", "78.2%"],
        ["from 0 to 0.01", "4-100-2", "64.2%"],
        ["from 0 to 0.01", "4-100-100-2", "64.2%"],
    ]
    assert experiments[-1][:2] == ["both signs (default)", "4-100-100-2"]
    for *_, ours, baseline, ratio in [*searches, *methods, *experiments]:
        assert number(ratio) == pytest.approx(seconds(baseline) / seconds(ours), rel=0.07)


def test_numpy_is_not_compared_with_itself(one_job, capsys):
    assert command.main(["--backend", "numpy"]) == 0
    printed = capsys.readouterr()
    assert [table[0][1:] for table in tables(printed.out)] == [["Layers", "Accuracy", "numpy"]] * 3
    assert "~" not in printed.out
    assert printed.err == ""


def test_a_baseline_that_was_cut_short_is_marked(one_job, monkeypatch, capsys):
    monkeypatch.setattr(demo, "BASELINE_SECONDS", 0.0)
    assert command.main([]) == 0
    *_, ours, baseline, ratio = rows(capsys.readouterr().out)[1]
    assert baseline.startswith("~") and ratio.startswith("~")
    assert not ours.startswith("~")


def test_every_backend_has_a_generated_table():
    assert set(demo.GENERATED_ROWS) == set(BACKENDS)


def test_tiny_positive_weights_give_every_passenger_nearly_the_same_output():
    """As the caption of the last table says."""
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
    assert rows(printed.out)[0][3:5] == ["cuda", "numpy"]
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


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe in other ways")
def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "numbann", "--backend", "numpy"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT, timeout=600)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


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
    for _, baseline, ours, ratio in timed:
        speed_up = seconds(baseline) / seconds(ours)
        assert number(ratio) == pytest.approx(speed_up, rel=0.02, abs=0.06)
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
