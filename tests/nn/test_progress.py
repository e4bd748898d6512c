"""Bars, callbacks and Ctrl-C. With a stand-in clock, nothing depends on the speed of the run."""

import gc
import io
import signal
import sys
import threading

import numpy as np
import pytest

from numbann import SGD, Network, progress
from numbann.data import load_blobs

X, Y = load_blobs()
# The argument that says how long a method runs, and a value that takes it several slices.
LENGTHS = {"search": ("n_candidates", 300), "evolve": ("generations", 9), "fit": ("epochs", 9)}
each_method = pytest.mark.parametrize("method", LENGTHS)


def network(backend="cpu"):
    return Network([2, 5, 2], backend=backend, random_state=0)


def run(net, method, length=None, **settings):
    name, default = LENGTHS[method]
    return getattr(net, method)(X, Y, random_state=1, **{name: length or default}, **settings)


class Clock:
    """Moves only when a callback moves it."""

    now = 0.0

    def __call__(self):
        return self.now


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def clock(monkeypatch):
    """With it, slices start at one item and grow eightfold while the clock stands still."""
    monkeypatch.setattr(progress, "perf_counter", clock := Clock())
    monkeypatch.setattr(progress, "FIRST_SLICE", 1)
    monkeypatch.setattr("numbann.kernels.notice.given", True)  # a compile would print too
    return clock


@pytest.fixture
def ctrl_c():
    """Sends SIGINT, which a test run in the background would otherwise ignore."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a finaliser of another test's objects
    yield lambda *_: signal.raise_signal(signal.SIGINT)
    gc.enable()
    signal.signal(signal.SIGINT, previous)


@each_method
@pytest.mark.parametrize("screen", [Terminal, Notebook])
def test_the_bar_appears_after_a_second(method, screen, clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := screen())
    monkeypatch.setattr("numbann.searching.search.LARGEST_SLICE", 50)  # slices that fill a second
    seen = []

    def tick(_):
        seen.append((clock.now, bool(stream.getvalue())))
        clock.now += 0.4

    run(network(), method, callback=tick)
    assert all(visible == (now > 1) for now, visible in seen)
    assert "100%" in stream.getvalue()
    assert "loss" in stream.getvalue()
    assert stream.getvalue().endswith("\n")


@each_method
@pytest.mark.parametrize(
    ("screen", "wanted", "step"),
    [(io.StringIO, True, 2), (Terminal, False, 2), (Terminal, True, 0)],
    ids=["piped", "turned off", "quick"],
)
def test_the_bar_is_hidden_otherwise(method, screen, wanted, step, clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := screen())
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # importing it makes no notebook

    def tick(_):
        clock.now += step

    run(network(), method, progress=wanted, callback=tick)
    assert stream.getvalue() == ""


def test_the_bar_shows_a_fitness_in_its_own_sign(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    network().evolve(
        fitness=lambda candidates: np.full(len(candidates), 7),
        generations=3,
        callback=lambda _: setattr(clock, "now", 2),
    )
    assert "fitness 7" in stream.getvalue()


def test_a_program_with_no_console_runs_without_a_bar(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    history = run(network(), "fit", callback=lambda _: setattr(clock, "now", 2))
    assert len(history.loss) == 9


@each_method
def test_a_callback_sees_the_run_and_does_not_change_it(method, host_backend, clock):
    watched, plain, seen = network(host_backend), network(host_backend), []
    result = run(watched, method, callback=seen.append)
    run(plain, method)
    np.testing.assert_array_equal(watched.params, plain.params)

    done, total, loss = np.transpose(seen)
    assert len(done) > 2
    assert (np.diff(done) > 0).all()
    assert (total == LENGTHS[method][1]).all()
    assert done[-1] == total[-1]
    if method == "fit":
        np.testing.assert_array_equal(loss[done % 1 == 0], result.loss)
    else:
        assert (np.diff(loss) <= 0).all()
        assert loss[-1] >= result.loss


@each_method
def test_a_callback_stops_the_run(method, host_backend, clock):
    net, seen = network(host_backend), []
    result = run(net, method, 10**12, callback=lambda now: seen.append(now) or now.done >= 3)
    assert [now.done >= 3 for now in seen].count(True) == 1
    if method == "fit":
        run(twin := network(host_backend), "fit", 3)
        np.testing.assert_array_equal(net.params, twin.params)
        assert len(result.loss) == 3
    else:
        assert result.loss == seen[-1].loss == net.score(X, Y).loss


@pytest.mark.parametrize("method", ["search", "evolve"])
def test_ctrl_c_leaves_the_best_so_far(method, host_backend, clock, ctrl_c):
    net, seen = network(host_backend), []
    with pytest.raises(KeyboardInterrupt):
        run(net, method, callback=lambda now: seen.append(now) or (now.done > 3 and ctrl_c()))
    assert seen[-1].done < seen[-1].total
    assert net.score(X, Y).loss == seen[-1].loss


def test_ctrl_c_within_an_epoch_leaves_the_last_step(host_backend, clock, ctrl_c):
    net, twin, seen = network(host_backend), network(host_backend), []
    settings = {"optimizer": SGD(0.1), "epochs": 1, "batch_size": 2, "shuffle": False}
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, Y, **settings, callback=lambda p: seen.append(p) or (p.done > 0.1 and ctrl_c()))
    rows = round(seen[-1].done * len(X))
    assert 0 < rows < len(X)
    twin.fit(X[:rows], Y[:rows], **settings)
    np.testing.assert_array_equal(net.params, twin.params)


@each_method
def test_ctrl_c_at_any_moment_ends_an_endless_run(method, host_backend, ctrl_c):
    net, timer = network(host_backend), threading.Timer(0.05, ctrl_c)

    def arm(_):
        if timer.ident is None:
            timer.start()
        return not timer.is_alive()  # so that a swallowed interrupt fails and does not hang

    with pytest.raises(KeyboardInterrupt):
        run(net, method, 10**15, callback=arm)
    timer.join()
    assert net.score(X, Y).loss < network().score(X, Y).loss


@each_method
def test_an_error_in_the_callback_reaches_the_caller_and_closes_the_bar(method, clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())

    def fail(_):
        if stream.getvalue():
            raise LookupError("mine")
        clock.now += 2

    with pytest.raises(LookupError, match="mine"):
        run(network(), method, callback=fail)
    assert stream.getvalue().endswith("\n")
