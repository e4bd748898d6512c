"""A search that drops candidates on a few random rows finds what scoring in full does."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from numbann import Network, Normal, Uniform
from numbann.checks import arrays
from numbann.kernels import betting
from numbann.kernels.cpu.host.backend import CpuBackend
from numbann.kernels.formulas import ACTIVATIONS, HEADS
from numbann.searching import screening
from tests.problems import DTYPES, problem

SCREENED_HEADS = [name for name, head in HEADS.items() if head.never_negative]


@pytest.fixture(autouse=True)
def seeded_and_eager(monkeypatch):
    """Even small searches screen, in orders that repeat."""
    monkeypatch.setattr(screening, "generator", np.random.default_rng(0))
    monkeypatch.setattr(screening, "SLICE_WORK", 1)
    monkeypatch.setattr(screening, "PREPARING_COST", 0)


@pytest.fixture
def scored(monkeypatch):
    """How many candidates each call has scored on all rows."""
    counts, evaluate = [], CpuBackend.evaluate

    def counting(backend, candidates, data):
        counts.append(len(candidates))
        return evaluate(backend, candidates, data)

    monkeypatch.setattr(CpuBackend, "evaluate", counting)
    return counts


def assert_as_in_full(net, candidates, X, y, weight=None, **settings):
    """Without settings, the search is given the candidates."""
    loss, accuracy = net.evaluate(candidates, X, y, weight)
    better = np.flatnonzero(np.diff(np.minimum.accumulate(loss), prepend=np.inf) < 0)
    found = net.search(X, y, sample_weight=weight, **settings or {"candidates": candidates})
    np.testing.assert_array_equal(found.improvements, [better, loss[better], accuracy[better]])
    np.testing.assert_array_equal(net.params, candidates[better[-1]].astype(net.dtype))
    return found


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("head", SCREENED_HEADS, ids="-".join)
def test_random_problems(head, dtype, scored):
    rng = np.random.default_rng([SCREENED_HEADS.index(head), DTYPES.index(dtype)])
    saved = []
    for layout in (np.asarray, np.asfortranarray, sparse.csr_array) * 2:
        sizes = [*rng.choice([1, 3, 8, 40], rng.integers(1, 4)).tolist(), int(rng.integers(2, 6))]
        settings = {"output": head[0], "loss": head[1], "dtype": dtype, "bias": rng.random() < 0.8}
        settings["activation"] = str(rng.choice(["relu", "identity", *ACTIVATIONS]))
        rows, weighted = int(rng.choice([300, 1501, 5000, 17_000])), rng.random() < 0.5
        net, _, X, y, weight = problem("cpu", sizes, rows, rows, weighted, **settings)
        distribution = [None, Uniform(-1, 1), Normal(0, 2)][rng.integers(3)]
        drawn = {"n_candidates": 150, "distribution": distribution, "random_state": 1}
        candidates = net.sample(150, distribution, random_state=1)
        assert_as_in_full(net, candidates, layout(X), y, weight, **drawn)
        scored.clear()
        assert_as_in_full(net, candidates, layout(X), y, weight)
        saved.append(300 - sum(scored))
    assert max(saved) > 50  # so the screen has had a part


def tables(rows=30_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3))
    y = X[:, 0] + 0.3 * rng.normal(size=rows)
    order, wave = np.argsort(y), 3.0 * (np.arange(rows) % 64 == 0)
    return {
        "sorted": (X[order], y[order], None),
        "periodic": (X * (1 + wave[:, None]), y + wave, None),
        "outliers": (X, y + 100 * (np.arange(rows) % 9000 == 0), None),
        "heavy tails": (rng.standard_t(3, (rows, 3)), y + 0.2 * rng.standard_t(2.5, rows), None),
        "heavy weights": (X, y, rng.pareto(1.5, rows)),
        "mostly weightless": (X, y, rng.random(rows) < 0.1),
    }


@pytest.mark.parametrize("name", tables(10))
def test_awkward_tables_are_screened_too(name, scored):
    net = Network([3, 8, 1], output="identity", random_state=0)
    assert_as_in_full(net, net.sample(600), *tables()[name])
    assert sum(scored) - 600 < 120


def absolute_net(inputs):
    return Network([inputs, 1], output="identity", loss="absolute_error", bias=False)


@pytest.mark.parametrize("rare_rows", [slice(20), slice(-20, None), slice(None, None, 1000)])
def test_a_winner_that_is_worse_on_all_but_a_thousandth_of_the_rows(rare_rows):
    """The rivals lose 1 on most rows and 1,002 on the rare ones. The winner loses 2 and 0."""
    X = np.tile([1.0, 0.0], (20_000, 1))
    X[rare_rows] = 0, 1
    candidates = np.tile([50.0, 0.0], (300, 1))
    candidates[::10], candidates[250] = (1, 1002), (2, 0)
    for _ in range(10):
        assert assert_as_in_full(absolute_net(2), candidates, X, np.zeros(len(X))).index == 250


@pytest.mark.parametrize("gain", [1e-6, 1e-3, 0.05])
def test_candidates_that_each_improve_on_the_last(gain):
    X = np.random.default_rng(0).exponential(size=(9000, 1))
    candidates = np.full((900, 1), 100.0)  # these keep the screen at work
    candidates[::3, 0] = (1 - gain) ** np.arange(300)
    found = assert_as_in_full(absolute_net(1), candidates, X, np.zeros(len(X)))
    assert len(found.improvements.index) == 300


def test_losses_that_are_all_rounding():
    X = np.random.default_rng(0).choice([-1.0, 1.0], (4096, 1))
    candidates = np.zeros((600, 3))
    candidates[::3, 1:] = np.linspace(12, 18, 200)[:, None] * [1, -1]
    net = Network([1, 3], bias=False)
    assert_as_in_full(net, candidates, X, np.where(X[:, 0] > 0, 1, 2))


def test_targets_whose_squares_are_subnormal():
    net, _, X, *_ = problem("cpu", [4, 8, 1], 6000, output="identity", dtype="float64")
    assert_as_in_full(net, net.sample(100), X, X[:, 0] * 1e-158)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [[100, 16, 16, 2], [30, 24, 2], [300, 9, 2]], ids=str)
def test_a_lone_survivor_has_the_bits_that_it_has_among_others(sizes, dtype):
    net, _, X, y, _ = problem("cpu", sizes, 3000, dtype=dtype)
    candidates = net.sample(8)
    alone = [net.evaluate(each[None], X, y).loss[0] for each in candidates]
    np.testing.assert_array_equal(alone, net.evaluate(candidates, X, y).loss)


def test_a_candidate_that_cannot_win_sets_no_bar():
    net, _, X, y, _ = problem("cpu", [4, 60, 60, 2], 700)
    candidates = net.sample(300, Uniform(-1, 1), random_state=0)
    expected = net.search(X, y, candidates=candidates)
    spoilt = np.zeros((1, len(net.params)), net.dtype)  # whose loss is far the lowest
    spoilt[0, 4 * 60] = -np.inf  # a bias behind a ReLU
    found = net.search(X, y, candidates=np.vstack([spoilt, candidates]))
    assert (found.index - 1, found.loss) == (expected.index, expected.loss)


def share_dropped(losses, bar, risk, trials=1000):
    """Of random orders, those in which one candidate with these rows' losses is dropped."""
    net, candidate = absolute_net(1), np.ones((1, 1), np.float32)
    y = np.roll(losses, 1)  # by which long tables' rows are split, here to no use
    data = arrays.dataset(net._backend, (y + losses)[:, None], y, None)
    screen = screening.Screen(net._backend, data, cost=10**9, candidates=1000)
    total, dropped = betting.highest_total(net.model, bar, len(losses)), 0
    for _ in range(trials):
        sample = screen.draw_sample(screening.FIRST_ROUND)
        dropped += not len(net._backend.screen(candidate, data, sample, total, risk))
    return dropped / trials


LOSSES = {
    "two values": lambda rng, rows: 1.0 + 0.3 * rng.choice([-1, 1], rows),
    "exponential": lambda rng, rows: rng.exponential(size=rows),
    "rare zeros": lambda rng, rows: 1.0 * (rng.random(rows) > 0.02),
    "outliers": lambda rng, rows: np.where(np.arange(rows) < 3, rows / 20, rng.random(rows)),
}


@pytest.mark.parametrize("rows", [600, 20_000])
@pytest.mark.parametrize("name", LOSSES)
def test_the_bound_holds_where_it_can_be_counted(name, rows):
    """A candidate that ties with the bar is the likeliest to be dropped wrongly."""
    losses = LOSSES[name](np.random.default_rng(0), rows)
    assert share_dropped(losses, losses.mean(), risk=0.05) <= 0.05
    assert share_dropped(losses, losses.mean() / 3, betting.RISK, trials=50) > 0.5


def test_the_bound_is_not_met_by_never_betting():
    losses = LOSSES["two values"](np.random.default_rng(0), 20_000)
    assert share_dropped(losses, losses.mean(), risk=0.05) > 0.002


def test_candidates_that_nearly_tie_are_not_screened(monkeypatch):
    monkeypatch.setattr(CpuBackend, "screen", None)
    net, _, X, y, _ = problem("cpu", [4, 20, 2], 700)
    assert_as_in_full(net, net.sample(200, Uniform(0, 0.01)), X, y)


def test_the_order_of_rows_leaves_the_networks_generator_alone():
    net, reference, X, y, _ = problem("cpu", [4, 20, 2], 3000)
    assert net.search(X, y, n_candidates=99).index == reference.search(X, y, n_candidates=99).index
    np.testing.assert_allclose(net.sample(1), reference.sample(1), atol=1e-6)


def test_x_is_not_copied():
    net, _, X, *_ = problem("cpu", [20, 8, 2], 200_000)
    y = (X[:, 0] > 0).astype(np.float32)
    net.search(X, y, n_candidates=2000, random_state=0)  # compiles
    tracemalloc.start()
    net.search(X, y, n_candidates=2000, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_few_candidates_on_a_long_table_take_little_memory(monkeypatch):
    monkeypatch.undo()
    net, _, X, y, _ = problem("cpu", [4, 8, 1], 1_000_000, output="identity")
    y = y.astype(np.float32)
    net.search(X, y, n_candidates=12, random_state=0)  # compiles
    tracemalloc.start()
    net.search(X, y, n_candidates=12, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
