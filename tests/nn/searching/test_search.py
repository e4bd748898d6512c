import tracemalloc

import joblib
import numpy as np
import pytest

from numbann import Network, Normal, Uniform
from numbann.data import load_blobs
from numbann.progress import Pace
from tests.problems import DTYPES, problem

X, Y = load_blobs()


def network(**settings):
    return Network([2, 5, 2], random_state=0, **settings)


def assert_same_search(actual, expected):
    assert actual[:3] == expected[:3]
    np.testing.assert_array_equal(actual.improvements, expected.improvements)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("distribution", [None, Uniform(-2, 1), Normal(0.1, 0.5)], ids=repr)
@pytest.mark.parametrize("activation", ["relu", "identity"])
def test_the_winner_is_the_best_of_the_sample(host_backend, activation, distribution, dtype):
    settings = {"weighted": True, "activation": activation, "dtype": dtype}
    net, _, X, y, weight = problem(host_backend, [3, 9, 2], 70, **settings)
    candidates = net.sample(500, distribution, random_state=1)
    loss, accuracy = net.evaluate(candidates, X, y, weight)
    result = net.search(
        X, y, n_candidates=500, distribution=distribution, sample_weight=weight, random_state=1
    )
    better = [i for i in range(500) if loss[i] < loss[:i].min(initial=np.inf)]
    np.testing.assert_array_equal(result.improvements, [better, loss[better], accuracy[better]])
    assert result.index == loss.argmin()
    np.testing.assert_array_equal(net.params, candidates[result.index])
    assert net.score(X, y, weight) == (result.loss, result.accuracy)
    assert_same_search(net.search(X, y, candidates=candidates, sample_weight=weight), result)


def test_a_winner_from_a_late_slice_can_be_drawn_again():
    net = Network([2, 2])
    result = net.search(X[::20], Y[::20], n_candidates=300_000, random_state=0)
    assert result.index > 2**15
    np.testing.assert_array_equal(net.sample(1, start=result.index, random_state=0)[0], net.params)


def test_a_tie_goes_to_the_first(host_backend):
    net = network(backend=host_backend)
    assert net.search(X, Y, candidates=[net.params] * 40).improvements.index.tolist() == [0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e38])
def test_spoilt_candidates_never_win_nor_spoil_their_neighbours(host_backend, value):
    net, _, X, y, _ = problem(host_backend, [3, 9, 2], 70, output="identity")
    candidates = net.sample(100)
    clean = net.evaluate(candidates, X, y).loss
    bad = (np.arange(100) % 3 == 0) | (clean == clean.min())
    candidates[bad] = value
    loss = net.evaluate(candidates, X, y).loss
    assert not np.isfinite(loss[bad]).any()
    np.testing.assert_array_equal(loss[~bad], clean[~bad])
    result = net.search(X, y, candidates=candidates)
    assert result.loss == clean[~bad].min()
    assert not bad[result.improvements.index].any()


@pytest.mark.parametrize(
    "source", [{"candidates": np.full((9, 27), np.nan)}, {"distribution": Uniform(1e30, 2e30)}]
)
def test_no_finite_loss_is_an_error_that_changes_nothing(host_backend, source):
    net = network(backend=host_backend, output="identity")
    with pytest.raises(ValueError, match="every candidate's loss is NaN or infinite"):
        net.search(np.abs(X), X, **source)
    np.testing.assert_array_equal(net.params, network().params)


def test_bounds_in_a_narrow_dtype_do_not_overflow():
    narrow = network().sample(9, Uniform(np.int8(-100), np.int8(100)))
    np.testing.assert_array_equal(narrow, network().sample(9, Uniform(-100, 100)))


def test_seeds():
    first, second = network(), network()
    global_state = np.random.get_state()
    own = first.search(X, Y)
    assert_same_search(second.search(X, Y), own)
    assert first.search(X, Y).loss != own.loss
    assert_same_search(first.search(X, Y, random_state=5), second.search(X, Y, random_state=5))
    np.testing.assert_equal(np.random.get_state(), global_state)


def test_memory_does_not_grow_with_the_candidates(host_backend, monkeypatch):
    monkeypatch.setattr(Pace, "size", property(lambda pace: pace.most))  # whatever the clock says
    net = Network([2, 2], backend=host_backend)

    def peak(count):
        tracemalloc.start()
        try:
            net.search(X[:2], Y[:2], n_candidates=count, progress=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(150_000)  # compiles the kernel, in its parallel form too
    assert peak(1_000_000) < 1.25 * peak(150_000)


@pytest.fixture(params=["loky", "dask"])
def workers(request):
    """Makes a context in which joblib uses two other processes."""
    if request.param == "dask":
        request.getfixturevalue("dask_cluster")
    return lambda: joblib.parallel_config(backend=request.param)


@pytest.mark.parametrize("count", [1, 2001])
def test_workers_find_what_one_process_finds(workers, count, monkeypatch):
    local, spread = network(), network()
    settings = {"n_candidates": count, "distribution": Normal(), "sample_weight": Y + 1}
    expected = local.search(X, Y, **settings)
    monkeypatch.setattr("numbann.searching.search.local_parts", None)  # nothing can be scored here
    with workers():
        assert_same_search(spread.search(X, Y, n_jobs=2, **settings), expected)
    np.testing.assert_array_equal(spread.params, local.params)


def test_an_error_on_a_worker_reaches_the_caller(workers):
    net = network()
    with workers(), pytest.raises(ValueError, match="X contains NaN"):
        net.search(X * np.nan, Y, n_jobs=2)
    np.testing.assert_array_equal(net.params, network().params)


@pytest.mark.filterwarnings("error")
def test_a_callback_stops_the_workers(workers, monkeypatch):
    monkeypatch.setattr("numbann.searching.search.SHARE_WORK", 1e7)
    net, seen = network(), []
    with workers():
        result = net.search(
            X, Y, n_candidates=10**12, n_jobs=2, callback=lambda now: seen.append(now) or True
        )
    (report,) = seen
    assert_same_search(result, network().search(X, Y, n_candidates=report.done))
