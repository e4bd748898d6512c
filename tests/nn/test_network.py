"""`Network` at the edges: long jobs, odd parameters and copies."""

import copy
import os
import tracemalloc

import numpy as np
import pytest

from numbann import SGD, Adam, Network
from numbann.kernels.cpu.host import jobs, launcher
from numbann.training.driver import train
from tests.problems import assert_close, problem


def test_a_callbacks_time_does_not_shrink_the_slices(monkeypatch):
    net, _, X, y, _ = problem("cpu", [4, 16, 2], 700)
    now, done = [0.0], []
    monkeypatch.setattr("numbann.progress.perf_counter", lambda: now[0])

    def slow(progress):
        now[0] += 0.2
        done.append(progress.done)
        return len(done) == 5

    net.search(X, y, n_candidates=10**6, callback=slow)
    assert np.diff(done).min() >= done[0]


@pytest.mark.parametrize("loss", [None, lambda outputs, y: (outputs[:, 0], outputs)])
def test_validation_counts_towards_a_slice(host_backend, loss, monkeypatch):
    net, _, X, y, _ = problem(host_backend, [4, 16, 2], 100_000)

    def one_slice(kind, runs, *_, **__):
        train(kind, runs, after_slice=lambda: True)

    monkeypatch.setattr("numbann.training.fit.train", one_slice)
    history = net.fit(X[:50], y[:50], loss=loss, epochs=200, validation=(X, y))
    assert 0 < len(history.loss) < 100


def test_a_batch_that_outlasts_a_slice_reports_each_epoch_once(monkeypatch, short_chunks):
    monkeypatch.setattr("numbann.progress.Pace.size", 1)
    net, _, X, y, _ = problem("cpu", [4, 16, 2], 9000)
    done = []
    net.fit(X, y, epochs=3, batch_size=None, callback=lambda progress: done.append(progress.done))
    assert done == [1, 2, 3]


def test_one_member_on_many_rows_goes_in_several_launches(monkeypatch):
    net, reference, X, y, _ = problem("cpu", [4, 17, 3], 90_001)
    launches, run = [], launcher.Launcher.launch
    monkeypatch.setattr(jobs, "TASK_WORK", 10**4)
    monkeypatch.setattr(
        launcher.Launcher,
        "launch",
        lambda k, *rest: launches.append(k.kernel.function.__name__) or run(k, *rest),
    )
    assert_close(net.forward(X), reference.forward(X), "float32")
    assert_close(net.score(X, y).loss, reference.score(X, y).loss, "float32")
    assert min(launches.count("forward"), launches.count("evaluate")) > 1


def test_divergence_under_patience_leaves_the_best_epoch():
    net, _, X, y, _ = problem("cpu", [4, 8, 1], 100, output="identity")
    start, optimizer = net.score(X, y).loss, SGD(lambda progress: 0.05 if progress < 0.5 else 50)
    with pytest.raises(ValueError, match="diverged"):
        net.fit(X, y, optimizer=optimizer, epochs=60, validation=(X, y), patience=50)
    assert net.score(X, y).loss < start


def test_an_infinite_parameter_behind_a_relu_does_not_win(host_backend):
    net, _, X, y, _ = problem(host_backend, [4, 3, 2], 50)
    candidates = np.array([net.params, 100 * net.params])
    candidates[0, 12] = -np.inf
    assert np.less(*net.evaluate(candidates, X, y).loss)
    assert net.search(X, y, candidates=candidates).improvements.index.tolist() == [1]
    net.params[0] = np.nan
    with pytest.raises(ValueError, match="params contains NaN"):
        net.fit(X, y)


def test_two_logits_whose_difference_overflows(host_backend):
    net = Network([1, 2], bias=False, backend=host_backend)
    net.params = [2e38, -2e38]
    assert net.score([[1], [-1]], [0, 1]) == (0, 1)


def test_a_tiny_epsilon_and_an_idle_input():
    net, _, X, y, _ = problem("cpu", [2, 2], 50)
    before = net.weights[0][0].copy()
    net.fit(X * [0, 1], y, optimizer=Adam(epsilon=1e-37), epochs=2)
    np.testing.assert_array_equal(net.weights[0][0], before)


def test_memory_of_many_classes_and_of_a_very_wide_layer():
    many, reference, X, *_ = problem("cpu", [2, 1000], 50_000, dtype="float64")
    wide, expected, few, *_ = problem("cpu", [1, 2**21, 1], 64, output="identity", dtype="float64")
    many.forward(X[:1])  # compile
    tracemalloc.start()
    labels, values = many.predict(X), wide.forward(few)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26 * (os.cpu_count() + 1) + 2**20
    np.testing.assert_array_equal(labels[::100], reference.predict(X[::100]))
    assert_close(values[:2], expected.forward(few[:2]), "float64")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_other_attributes_and_has_its_own_generator(duplicate):
    net = Network([2, 2])
    net.names = ["a", "b"]
    twin = duplicate(net)
    assert twin.names == net.names
    np.testing.assert_array_equal(twin.sample(1), net.sample(1))


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_saving_does_not_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        Network([2, 2]).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("seed", [0, 2**70, np.int64(7)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_seed_gives_numpys_draws_each_time(seed, dtype):
    for _ in range(2):
        net = Network([100, 100, 2], dtype=dtype, random_state=seed)
        draws = np.random.default_rng(seed).uniform(-1, 1, len(net.params))
        np.testing.assert_array_equal(net.params, (draws * net.model.initial_scale()).astype(dtype))


@pytest.mark.parametrize("equal", [{"sizes": [1.0, 2]}, {"sizes": [True, 2]}, {"bias": 1}])
def test_an_argument_that_only_equals_an_accepted_one_is_refused(equal):
    accepted = {"sizes": [1, 2], "bias": True}
    Network(**accepted)
    with pytest.raises(TypeError):
        Network(**accepted | equal)
