"""Forces each path of the backend on small inputs. `test_simulator` and `make gpu` run these."""

import copy
import gc
import multiprocessing
import os
import pickle
import weakref
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy.sparse import csr_array

from numbann import SGD, Adam, MLPRegressor, Network, fit_many
from numbann.checks import arrays
from numbann.kernels.cuda import backend as cuda_backend
from numbann.kernels.cuda import gradient, launch, layout, memory, toolkit, trainer
from numbann.kernels.cuda.block import STATIC_BYTES
from numbann.kernels.cuda.memory import Buffer
from numbann.kernels.interface import BackendUnavailableError
from numbann.kernels.operands import Data
from numbann.kernels.reference.train import NumpyTrainer
from numbann.kernels.run import Run
from numbann.kernels.steps import DIVERGED, FINISHED, VALIDATION_LOSS, Settings
from numbann.training.driver import train
from tests.agreement import test_training as agreement
from tests.agreement.test_derivatives import assert_same_backward, assert_same_jacobian
from tests.agreement.test_populations import assert_same_members, own_rows
from tests.problems import DTYPES, assert_close, problem, python


@pytest.fixture
def launches(monkeypatch):
    """The name and the number of blocks of each launch that is prepared."""
    seen, prepare = [], launch.Launch.__init__

    def record(self, kernel, dtype, grid, *arguments, **settings):
        seen.append((kernel.__name__, grid.blocks))
        prepare(self, kernel, dtype, grid, *arguments, **settings)

    monkeypatch.setattr(launch.Launch, "__init__", record)
    return seen


@pytest.fixture
def force(monkeypatch):
    def limit(**changes):
        limits = toolkit.limits()._replace(**changes)
        monkeypatch.setattr(toolkit, "limits", lambda: limits)

    def force(*paths):
        if "tiles" in paths:
            monkeypatch.setattr(layout, "ROOMY_TILES", [4])
            monkeypatch.setattr(layout, "WIDE_TILE", 4)
            monkeypatch.setattr(cuda_backend, "LEAST_TILES", 2)
        if "wide" in paths:
            limit(shared=0, most_shared=0)
        if "spread" in paths:
            monkeypatch.setattr(trainer, "SPREAD_WORK", 0)
            limit(blocks=12)
        if "little memory" in paths:
            monkeypatch.setattr(memory, "SMALL", 0)
            monkeypatch.setattr(toolkit, "free_bytes", lambda: 500)
        if "whole blocks" in paths:
            limit(threads=toolkit.THREADS)
        layout.plan_layout.cache_clear()

    yield force
    layout.plan_layout.cache_clear()


class Foreign:
    """Another library's device array: a copy of `base`, seen as `view` sees the original."""

    def __init__(self, base, view=lambda array: array):
        self.buffer, self.host = Buffer.of(base), view(base)
        address = self.buffer.address + self.host.ctypes.data - base.ctypes.data
        self.__cuda_array_interface__ = self.host.__array_interface__ | {"data": (address, False)}


def assert_same_evaluation(case, count=3):
    net, reference, X, y, weight = case
    candidates = reference.sample(count, random_state=1)
    assert_close(net.sample(count, random_state=1), candidates, net.dtype)
    assert_close(net.forward(X), reference.forward(X), net.dtype)
    scores, expected = (each.evaluate(candidates, X, y, weight) for each in (net, reference))
    assert_close(scores, expected, net.dtype)
    last = net.evaluate(candidates[-1:], X, y, weight)
    np.testing.assert_array_equal(last, np.array(scores)[:, -1:])
    for got, wanted in zip(*(n.loss_and_gradient(X, y, weight) for n in case[:2]), strict=True):
        assert_close(got, wanted, net.dtype)
    return scores


@pytest.mark.parametrize("kind", ["shared", "wide"])
@pytest.mark.parametrize("activation", ["relu", "identity", ["silu", "identity"]], ids=str)
def test_evaluation_over_several_tiles_and_chunks(force, launches, kind, activation):
    force("tiles", kind)
    assert_same_evaluation(problem("cuda", [9, 6, 11, 3], 19, 1, True, activation=activation))
    names = {name for name, _ in launches}
    assert names == {f"evaluate_{kind}", f"gradient_{kind}", "add_chunks", "find_non_finite"}


def test_a_block_takes_several_members(force, launches, monkeypatch):
    force("tiles")
    monkeypatch.setattr(cuda_backend, "WAVES", 1)
    count = toolkit.limits().blocks + 3
    assert_same_evaluation(problem("cuda", [3, 5, 2], 18, activation="identity"), count)
    assert max(n for name, n in launches if name == "evaluate_shared") == toolkit.limits().blocks


def test_blocks_of_the_size_that_a_device_runs(force):
    force("whole blocks", "spread")
    case = problem("cuda", [5, 9, 2], 150, dtype="float64")
    assert_close(case.net.score(case.X, case.y), case.reference.score(case.X, case.y), "float64")
    got, expected = (each.loss_and_gradient(case.X, case.y)[1] for each in case[:2])
    assert_close(got, expected, "float64")
    agreement.assert_same_training(case, "float64", epochs=1, batch_size=None)


@pytest.mark.parametrize("kind", ["shared", "wide"])
def test_a_block_adds_up_several_partial_gradients(force, launches, kind):
    force("tiles", kind)
    blocks = toolkit.limits().blocks
    rows = 4 * blocks * (gradient.PARTIAL_TILES + 1) + 1
    case = problem("cuda", [2, 3, 2], rows, 0, True, dtype="float64")
    got, expected = (each.loss_and_gradient(*case[2:]) for each in case[:2])
    assert_close(got[0], expected[0], "float64")
    assert_close(got[1], expected[1], "float64")
    assert (f"gradient_{kind}", blocks) in launches


@pytest.mark.parametrize("kind", ["shared", "wide"])
@pytest.mark.parametrize("sizes", [[2, 6, 5, 9], [9, 5, 6, 2]], ids=["forwards", "backwards"])
def test_a_block_differentiates_several_tiles(force, launches, kind, sizes):
    force("tiles", kind)
    blocks = toolkit.limits().blocks
    net, reference, X, *_ = problem("cuda", sizes, 4 * blocks + 5, activation=["gelu", "relu"])
    assert_same_jacobian(net, reference, X)
    assert_same_backward(net, reference, X)
    assert {(f"jacobian_{kind}", blocks), (f"gradient_{kind}", blocks)} <= set(launches)


@pytest.mark.parametrize("kind", ["shared", "wide"])
def test_members_with_rows_of_their_own_over_several_tiles(force, launches, kind):
    force("tiles", kind)
    net, reference, *_ = problem("cuda", [5, 6, 2], 1, activation="identity")
    assert_same_members(net, reference, reference.sample(3), own_rows(net, 3, 9))
    assert {name for name, _ in launches} == {f"evaluate_{kind}", "find_non_finite"}


@pytest.mark.parametrize(("members", "rows", "pieces"), [(5, 1, 3), (2, 9, 4)])
def test_little_memory_cuts_members_and_then_their_rows(force, launches, members, rows, pieces):
    force("tiles", "little memory")
    net, reference, *_ = problem("cuda", [2, 1], 1, output="tanh", dtype="float64")
    params, X = reference.sample(members), own_rows(net, members, rows)
    assert_close(net.forward(X, params), reference.forward(X, params), "float64")
    assert [name for name, _ in launches].count("evaluate_shared") >= pieces


def test_little_memory_cuts_the_rows_of_derivatives(force, launches):
    force("tiles", "little memory")
    net, reference, X, *_ = problem("cuda", [3, 5, 2], 9)
    assert_same_jacobian(net, reference, X)
    assert_same_backward(net, reference, X)
    names = [name for name, _ in launches]
    assert min(names.count("jacobian_shared"), names.count("gradient_shared")) >= 2 * 3


@pytest.mark.parametrize("dtype", DTYPES)
def test_runs_that_train_together_keep_their_own_quantiles(dtype):
    net, _, X, y, _ = problem("cuda", [3, 1], 9, output="identity", bias=False, dtype=dtype)
    data, errors = Data(X, y.astype(dtype)), y[:, 0] - X @ net.params
    runs, expected = [], []
    for quantile in (0.1, 0.7):
        slopes = np.where(errors > 0, quantile, quantile - 1)
        model = replace(net.model, loss="quantile", loss_parameter=quantile)
        runs.append(Run(model, net.params.copy(), data, Settings(rate=1.0)))
        expected.append([(slopes * errors).mean(), *(net.params + slopes @ X / len(X))])
    train(trainer.CudaTrainer, runs)
    assert_close([[*run.curve("loss"), *run.params] for run in runs], expected, dtype)


@pytest.mark.parametrize("small", [False, True])
def test_only_a_small_model_leaves_anything_of_its_size_behind(monkeypatch, small):
    net, _, X, y, _ = problem("cuda", [4, 13, 2], 5)
    monkeypatch.setattr(layout, "SMALL_MODEL", net.params.size - (not small))
    made, allocate, find_slots = [], memory.Allocation.__init__, layout.Layout.slots

    def allocate_watched(self, size):
        made.append(weakref.ref(self))
        allocate(self, size)

    def find_slots_watched(self):
        made.append(weakref.ref(slots := find_slots(self)))
        return slots

    monkeypatch.setattr(memory.Allocation, "__init__", allocate_watched)
    monkeypatch.setattr(layout.Layout, "slots", find_slots_watched)
    net.forward(X)
    net.loss_and_gradient(X, y)
    net.search(X, y, n_candidates=2)
    net.fit(X, y, epochs=1)
    gc.collect()
    left = {type(each()) for each in made if each() is not None}
    assert left == ({np.ndarray, memory.Allocation} if small else set())


@pytest.mark.parametrize("kind", ["shared", "wide"])
@pytest.mark.parametrize("blocks", ["one", "spread"])
def test_training_over_several_tiles(force, launches, kind, blocks):
    force("tiles", kind, blocks)
    case = problem("cuda", [5, 6, 2], 47, 2, True, dtype="float64")
    validation = case.X[:9], case.y[:9]
    settings = {"epochs": 2, "batch_size": 41, "dropout": 0.2, "validation": validation}
    history, expected = agreement.assert_same_training(case, "float64", patience=5, **settings)
    assert_close(history.validation_loss, expected.validation_loss, "float64")
    assert (f"train_{kind}", 11 if blocks == "spread" else 1) in launches


@pytest.mark.parametrize("paths", [["spread"], ["wide"], ["little memory"]], ids=str)
def test_members_train_together_on_every_path(force, paths):
    force("tiles", *paths)
    agreement.test_members_train_together_as_they_do_alone("cuda", "tiny")


def test_spread_steps_are_sliced_and_refused_as_others_are(force, launches, monkeypatch):
    force("tiles", "spread")
    monkeypatch.setitem(agreement.SHAPES, "tiny", ([2, 3, 2], 13, 6))
    agreement.test_divergence_leaves_the_last_finite_parameters("cuda", "tiny")
    agreement.test_slicing_changes_no_bit("cuda", "tiny", monkeypatch)
    assert {blocks for name, blocks in launches if name == "train_shared"} == {2, 4}


def test_little_memory_cuts_the_work_and_changes_no_score(force, launches):
    force("tiles")
    case = problem("cuda", [3, 5, 2], 21, 3, True)
    scores, whole = assert_same_evaluation(case), len(launches)
    force("little memory")
    np.testing.assert_array_equal(assert_same_evaluation(case), scores)
    assert len(launches) > 3 * whole
    case.X[-1, -1] = np.nan
    for method in (case.net.score, case.net.fit):
        with pytest.raises(ValueError, match="X contains NaN"):
            method(case.X, case.y)


def test_every_layout_fits_the_device_that_it_is_for():
    hopper = toolkit.Limits(256, 264, 113 * 1024, 227 * 1024)
    for dtype in ("float32", "float64"):
        for width in range(1, 400, 7):
            model = Network([32, width, width, 3], dtype=dtype, backend="numpy")._model
            for training, keeps_logits in (False, False), (True, False), (True, True):
                plan = layout.plan_layout(model, 1000, training, hopper, keeps_logits)
                needed = plan.space * model.dtype.itemsize + STATIC_BYTES
                assert plan.wide or needed <= hopper.most_shared
                assert len(set(plan.slots())) == model.n_params
                assert plan.wide == (width > 300) or 100 < width <= 300


def runs_on(X, y, rates):
    nets = [Network([3, 4, 1], output="identity", backend="cuda", random_state=0) for _ in rates]
    data = arrays.dataset(nets[0]._backend, X, y, None)
    pairs = zip(nets, rates, strict=True)
    return [
        Run(net._model, net.params, data, Settings(rate=r, epochs=2, batch_size=4))
        for net, r in pairs
    ]


def test_shared_data_goes_up_once_and_one_divergence_spoils_no_other(monkeypatch):
    _, _, X, y, _ = problem("cuda", [3, 4, 1], 7, output="identity")
    sources, copy_bytes = [], toolkit.copy
    monkeypatch.setattr(
        toolkit, "copy", lambda *given: (sources.append(given[2]), copy_bytes(*given))
    )
    runs = runs_on(X, y, [0.1, 1e38, 0.1])
    train(trainer.CudaTrainer, runs)
    assert sources.count(X.ctypes.data) == 1
    assert [run.state.status for run in runs] == [FINISHED, DIVERGED, FINISHED]
    np.testing.assert_array_equal(runs[0].params, runs[2].params)


@pytest.fixture
def transfers(monkeypatch):
    """The direction of each copy. Training takes one slice, however slow the device is."""
    seen, copy_bytes = [], toolkit.copy
    monkeypatch.setattr(toolkit, "copy", lambda *given: (seen.append(given[0]), copy_bytes(*given)))
    monkeypatch.setattr("numbann.progress.Pace.size", 1000)
    return seen


def distinct_runs(count):
    """No two share an array."""
    runs = []
    for seed in range(count):
        net, _, X, y, weight = problem("numpy", [2, 1 + seed % 3, 2], 3, seed, True)
        data = arrays.dataset(net._backend, X, y, weight)
        training, validation = (data._replace(rows=np.int32(rows)) for rows in ([2, 0], [0, 1]))
        settings = Settings(rate=0.1, watch=VALIDATION_LOSS)
        runs.append(Run(net.model, net.params, training, settings, validation=validation))
    return runs


def test_more_runs_take_no_more_transfers(transfers):
    counts = []
    for runs in (distinct_runs(2), distinct_runs(200)):
        transfers.clear()
        train(trainer.CudaTrainer, runs)
        counts.append(len(transfers))
    assert counts[0] == counts[1] < 30
    train(NumpyTrainer, expected := distinct_runs(200))
    for run, wanted in zip(runs, expected, strict=True):
        assert_close(run.params, wanted.params, "float32")
        assert_close(run.curve("validation_loss"), wanted.curve("validation_loss"), "float32")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fit_many_takes_no_more_transfers_for_more_members(transfers):
    _, _, X, y, _ = problem("numpy", [2, 1], 3, output="identity")
    counts = []
    for members in (2, 200):
        transfers.clear()
        settings = {"hidden_layer_sizes": (2,), "max_iter": 1, "backend": "cuda"}
        fit_many([MLPRegressor(**settings, random_state=k) for k in range(members)], X, y[:, 0])
        counts.append(len(transfers))
    assert counts[0] == counts[1] < 30


@pytest.mark.parametrize("staging", [1, 50, 1500])
def test_arrays_too_large_to_join_go_in_several_transfers(transfers, monkeypatch, staging):
    train(trainer.CudaTrainer, joined := distinct_runs(5))
    fewest = len(transfers)
    monkeypatch.setattr(memory, "STAGING", staging)
    train(trainer.CudaTrainer, apart := distinct_runs(5))
    assert len(transfers) > 2 * fewest
    for run, wanted in zip(apart, joined, strict=True):
        np.testing.assert_array_equal(run.params, wanted.params)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_use_spawn():
    net, _, X, y, _ = problem("cuda", [3, 2], 4)
    outputs = net.forward(X)

    def child():
        if toolkit.simulated():  # it has no driver to refuse, so show that one would be asked
            assert toolkit.limits.cache_info().currsize == 0
            return
        for call in (lambda: net.forward(X), lambda: net.score(X, y), lambda: net.fit(X, y)):
            with pytest.raises(BackendUnavailableError, match="by spawn"):
                call()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    np.testing.assert_array_equal(net.forward(X), outputs)


@pytest.mark.parametrize("calls", [3, 4])
def test_an_interrupt_between_launches_leaves_a_whole_step(force, monkeypatch, calls):
    force("tiles", "spread")
    net, reference, X, y, _ = problem("cuda", [3, 4, 2], 24, dtype="float64")
    settings = {"optimizer": SGD(0.1), "epochs": 1, "batch_size": 8, "shuffle": False}
    start, left = launch.Launch.__call__, iter(range(calls + 1))  # one more checks X

    def interrupted(self):
        if next(left, None) is None:
            raise KeyboardInterrupt
        start(self)

    monkeypatch.setattr(launch.Launch, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, y, **settings)
    done = 8 * (calls // 2)
    reference.fit(X[:done], y[:done], **settings)
    assert_close(net.params, reference.params, "float64")


def test_a_device_array_is_used_in_place():
    net, _, X, y, _ = problem("cuda", [3, 4, 2], 6)
    candidates, twin = net.sample(4), copy.deepcopy(net)
    theirs = Foreign(X)
    borrowed = net._backend.borrow(theirs, "X")
    assert borrowed.values.address == theirs.buffer.address
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(borrowed)), X)

    np.testing.assert_array_equal(net.forward(theirs, candidates), net.forward(X, candidates))
    np.testing.assert_array_equal(net.jacobian(theirs), net.jacobian(X))
    np.testing.assert_array_equal(*(net.backward(given, X[:, :2])[1] for given in (theirs, X)))

    result = net.search(theirs, y, candidates=Foreign(candidates))
    assert result[:3] == twin.search(X, y, candidates=candidates)[:3]
    for each, given in ((net, theirs), (twin, X)):
        each.fit(given, y, epochs=1, optimizer=Adam(0.1), validation=(given, y))
    np.testing.assert_array_equal(net.params, twin.params)


def test_runs_on_several_device_arrays_train_together():
    _, _, X, y, _ = problem("cuda", [3, 4, 1], 7, output="identity")
    mixed = [runs_on(given, y, [0.1])[0] for given in (Foreign(X), -X, Foreign(2 * X))]
    hosted = [runs_on(given, y, [0.1])[0] for given in (X, -X, 2 * X)]
    for runs in (mixed, hosted):
        train(trainer.CudaTrainer, runs)
    np.testing.assert_array_equal([run.params for run in mixed], [run.params for run in hosted])


VIEWS = {
    "C": lambda base: base.reshape(-1, 3),
    "Fortran": lambda base: base.reshape(3, -1).T,
    "reversed": lambda base: base.reshape(-1, 6)[::-1, ::-2],
    "broadcast": lambda base: np.broadcast_to(base[:3], (4, 3)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "bool"])
@pytest.mark.parametrize("view", VIEWS)
def test_other_device_arrays_are_converted_there(dtype, view):
    net = Network([3, 2], backend="cuda", random_state=0)
    theirs = Foreign((np.arange(18) % 5 - 1).astype(dtype), VIEWS[view])
    np.testing.assert_array_equal(net.forward(theirs), net.forward(theirs.host))


@pytest.mark.parametrize(
    ("array", "error", "message"),
    [
        (np.ones((2, 4)), ValueError, r"X must have shape \(rows, 3\)"),
        (np.ones((2, 3, 1)), ValueError, r"X must have shape \(rows, 3\)"),
        (np.ones((0, 3)), ValueError, "X has no rows"),
        (np.ones((2, 3), complex), TypeError, "X contains complex128 values"),
        (np.full((2, 3), 1e39), ValueError, "X contains NaN, infinity or a value too large"),
    ],
)
def test_a_bad_device_array_is_refused(array, error, message):
    with pytest.raises(error, match=message):
        Network([3, 2], backend="cuda").forward(Foreign(array))


def test_sparse_input_is_refused():
    net, _, X, y, _ = problem("cuda", [3, 2], 4)
    X = csr_array(X)
    for method in (net.score, net.loss_and_gradient, net.search, net.evolve, net.fit):
        with pytest.raises(TypeError, match=r"X is sparse.*backend='cpu'"):
            method(X, y)
    with pytest.raises(TypeError, match="X is sparse"):
        net.forward(X)


def test_a_loss_function_is_refused():
    net, _, X, y, _ = problem("cuda", [3, 1], 4, output="identity")
    before = net.params.copy()
    with pytest.raises(ValueError, match="backend='cuda' cannot train on a loss function"):
        net.fit(X, y, loss=lambda outputs, y: (outputs[:, 0], outputs))
    np.testing.assert_array_equal(net.params, before)


def test_a_call_from_njit_is_refused():
    net, _, X, *_ = problem("cuda", [3, 2], 1)
    with pytest.raises(TypeError, match=r"cannot be called from @njit.*'cpu'"):
        numba.njit(lambda net, X: net.forward(X))(net, X)


def test_a_trained_network_predicts_where_there_is_no_gpu(tmp_path):
    net, _, X, y, _ = problem("cuda", [3, 4, 2], 6)
    net.fit(X, y, epochs=1)
    (tmp_path / "net.pickle").write_bytes(pickle.dumps((net, X, net.forward(X))))
    net.save(tmp_path / "net.npz")
    script = """
        import pathlib, pickle, sys
        import numpy as np, pytest
        from numbann import Network

        folder = pathlib.Path(sys.argv[1])
        with pytest.warns(UserWarning, match="now uses backend='cpu'"):
            net, X, outputs = pickle.loads((folder / "net.pickle").read_bytes())
        for each in (net, Network.load(folder / "net.npz")):
            np.testing.assert_allclose(each.forward(X), outputs, 1e-5)
        print(net.backend)
    """
    hidden = {"NUMBA_ENABLE_CUDASIM": 0, "CUDA_VISIBLE_DEVICES": ""}
    assert python("-c", script, str(tmp_path), **hidden).split() == ["cpu"]
