import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from numbann import Adam, LevenbergMarquardt, Network
from numbann.training import cholesky, least_squares, levenberg_marquardt
from tests.problems import DTYPES, python

AUTO = LevenbergMarquardt()


def wave(X):
    return np.sin(2 * X[:, 0]) * np.cos(X[:, 1])


def sample(rows=300, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 2))
    return X, wave(X) + noise * rng.normal(size=rows)


def network(sizes=(2, 8, 1), activation="tanh", output="identity", **settings):
    return Network(sizes, activation, output, **{"dtype": "float64", "random_state": 0} | settings)


def fitted(X, y, net=None, optimizer=AUTO, **settings):
    net = net or network()
    net.fit(X, y, optimizer=optimizer, **settings)
    return net


def error(net):
    X, y = sample(1000, seed=1)
    return np.sqrt(np.mean((net.predict(X) - y) ** 2))


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(least_squares, "MOST_ROWS", 128)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_clean_function_is_fitted_closely(host_backend, dtype):
    net = fitted(*sample(600), network([2, 8, 8, 1], dtype=dtype, backend=host_backend))
    assert net.params.dtype == dtype
    assert error(net) < 2e-5


def test_corrections_save_iterations(monkeypatch):
    corrected = error(fitted(*sample(), network([2, 8, 8, 1]), epochs=40))
    monkeypatch.setattr(levenberg_marquardt, "MOST_CORRECTIONS", 0)
    assert corrected < error(fitted(*sample(), network([2, 8, 8, 1]), epochs=40)) / 5


@pytest.mark.parametrize("rows", [60, 400])
def test_noise_is_not_fitted_with_fewer_or_more_rows_than_parameters(rows):
    auto, free = (
        error(fitted(*sample(rows, noise=0.1), network([2, 10, 10, 1]), optimizer))
        for optimizer in (AUTO, LevenbergMarquardt(0))
    )
    assert auto < 0.1  # closer to the function than the targets are
    assert auto < free / 2


def test_a_fixed_l2_is_ridge_regression_as_under_adam_and_the_run_ends_early(host_backend):
    X, y = sample()
    weight = np.random.default_rng(0).uniform(0, 5, len(y))
    net = network([2, 1], backend=host_backend)
    history = net.fit(X, y + 3, optimizer=LevenbergMarquardt(0.2), sample_weight=weight)
    A, share = np.column_stack([X, np.ones(len(X))]), weight / weight.sum()
    expected = np.linalg.solve(A.T * share @ A + np.diag([0.2, 0.2, 0]), A.T * share @ (y + 3))
    np.testing.assert_allclose(net.params, expected, atol=1e-7)
    assert len(history.loss) < 30
    adam = Adam(0.05, l2=0.2)
    net = fitted(X, y + 3, network([2, 1]), adam, epochs=500, batch_size=None, sample_weight=weight)
    np.testing.assert_allclose(net.params, expected, atol=1e-5)


def test_inputs_on_unlike_scales_do_not_end_the_run():
    X, _ = sample(noise=0)
    y = X.sum(axis=1) + 0.01 * np.random.default_rng(1).normal(size=len(X))
    X = X * [1e5, 1]
    assert fitted(X, y, network([2, 1])).score(X, y).loss < 0.01**2


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("output", ["identity", "sigmoid", "tanh"])
def test_each_output_function_with_several_outputs(output, bias):
    X, _ = sample()
    teacher = network([2, 3, 3], "silu", output, loss="squared_error", bias=bias)
    Y, net = teacher.forward(X), pickle.loads(pickle.dumps(teacher))
    net.params += 0.1 * np.random.default_rng(0).normal(size=len(net.params))
    assert fitted(X, Y, net).score(X, Y).loss < 1e-18


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_constant_targets_and_blank_inputs(activation, rows):
    for X in sample(rows)[0], np.zeros((rows, 2)):
        net = fitted(X, np.full(rows, 0.5), network(activation=activation))
        np.testing.assert_allclose(net.predict(X), 0.5, atol=1e-4)
    fitted(X, np.ones(rows), network(bias=False))  # nothing has a gradient


def test_the_backends_slices_and_forms_of_x_take_the_same_steps(monkeypatch):
    X, y = sample()
    X = X.astype(np.float32).astype(float)
    settings = {"epochs": 6, "sample_weight": np.arange(len(y)) % 3}
    expected = fitted(X, y, **settings).params
    monkeypatch.setattr(least_squares, "MOST_ROWS", 128)
    for backend in "cpu", "numpy":
        for form in np.asarray, np.float32, sparse.csr_array:
            net = fitted(form(X), y, network(backend=backend), **settings)
            np.testing.assert_allclose(net.params, expected, atol=1e-8)


def test_a_row_of_no_weight_is_no_row(host_backend):
    X, y = sample(noise=0.1)
    kept = np.arange(len(y)) % 3 > 0
    expected = fitted(X[kept], y[kept], network(activation="silu"), epochs=8).params
    X[~kept], y[~kept] = 1e308, -1e308
    net = network(activation="silu", backend=host_backend)
    fitted(X, y, net, epochs=8, sample_weight=7.0 * kept)
    np.testing.assert_allclose(net.params, expected, atol=1e-7)


def test_the_history_has_the_loss_before_each_step_and_the_validation_loss_after_it():
    (X, y), held_out, net = sample(), (*sample(40, seed=1), np.arange(40.0)), network()
    losses, validation_losses = [net.score(X, y).loss], []

    def watch(progress):
        assert progress == (len(losses), 5, pytest.approx(losses[-1]))
        losses.append(net.score(X, y).loss)
        validation_losses.append(net.score(*held_out).loss)

    history = net.fit(X, y, optimizer=AUTO, epochs=5, validation=held_out, callback=watch)
    np.testing.assert_allclose(history.loss, losses[:5])
    np.testing.assert_allclose(history.validation_loss, validation_losses)
    assert net.fit(X, y, optimizer=AUTO, epochs=1).validation_loss is None


def test_patience_ends_on_the_best_epoch():
    held_out, net = sample(seed=1), network([2, 20, 1])
    settings = {"optimizer": LevenbergMarquardt(0), "validation": held_out, "patience": 3}
    losses = net.fit(*sample(40, noise=0.3), **settings).validation_loss
    assert losses.argmin() == len(losses) - 4
    assert net.score(*held_out).loss == pytest.approx(losses.min())


def test_a_long_epoch_reports_its_slices_and_can_be_stopped(short_slices, monkeypatch):
    monkeypatch.setattr("numbann.progress.Pace.size", 1)
    seen = []
    net = fitted(*sample(512), callback=lambda at: seen.append(at.done) or at.done > 1)
    assert seen == [0.25, 0.5, 0.75, 1, 1.25]
    np.testing.assert_array_equal(net.params, fitted(*sample(512), epochs=1).params)


def test_a_callback_may_write_the_parameters():
    net, first = network(), network().params

    def rewind(progress):
        net.params[:] = first

    losses = net.fit(*sample(), optimizer=AUTO, epochs=3, callback=rewind).loss
    assert losses[0] == losses[1] == losses[2]


def test_ctrl_c_leaves_the_last_step(monkeypatch):
    expected, net = fitted(*sample(), epochs=2).params, network()
    corrected = levenberg_marquardt.Iteration.corrected

    def interrupt(iteration, *arguments):
        if iteration.run.state.epoch == 2:
            raise KeyboardInterrupt
        return corrected(iteration, *arguments)

    monkeypatch.setattr(levenberg_marquardt.Iteration, "corrected", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted(*sample(), net)
    np.testing.assert_array_equal(net.params, expected)


def test_a_second_fit_goes_on_also_from_a_pickle():
    data = sample(noise=0.05)
    whole, half = fitted(*data, epochs=10).params, pickle.dumps(fitted(*data, epochs=5))
    np.testing.assert_array_equal(fitted(*data, pickle.loads(half), epochs=5).params, whole)
    assert (fitted(*data, pickle.loads(half), epochs=5, resume=False).params != whole).any()


@pytest.mark.parametrize(("first", "second"), [(Adam(), AUTO), (AUTO, Adam())])
def test_another_optimiser_starts_afresh(first, second):
    settings = {"epochs": 3, "shuffle": False}
    resumed, afresh = (
        fitted(*sample(), fitted(*sample(), None, first, **settings), second, **settings, resume=on)
        for on in (True, False)
    )
    np.testing.assert_array_equal(resumed.params, afresh.params)


def test_batch_size_shuffle_and_the_order_of_a_frames_columns_have_no_effect():
    X, y = sample()
    frame = pd.DataFrame(X, columns=["a", "b"])
    net = fitted(frame, y, epochs=2, batch_size=7, shuffle=False)
    fitted(frame[["b", "a"]], y, net, epochs=2)
    np.testing.assert_array_equal(net.params, fitted(X, y, epochs=4).params)


def test_the_bits_do_not_depend_on_the_threads():
    script = """
        import hashlib
        import numpy as np
        from numbann import LevenbergMarquardt, Network

        X = np.random.default_rng(0).normal(size=(3000, 4))
        net = Network([4, 20, 20, 1], "tanh", "identity", dtype="float64", random_state=0)
        net.fit(X, np.sin(X).sum(axis=1), optimizer=LevenbergMarquardt(), epochs=4)
        print(hashlib.sha1(net.params).hexdigest())
    """
    one, three = (python("-c", script, NUMBA_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n) for n in (1, 3))
    assert one == three


def test_memory_does_not_grow_with_the_rows():
    def peak(rows):
        X, y = (part.astype(np.float32) for part in sample(rows))
        tracemalloc.start()
        fitted(X, y, network(dtype="float32"), epochs=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    long = min(peak(400_000) for _ in range(3))  # a call may compile, or make a cache grow
    assert long < peak(20_000) + 2**17


def test_an_overflow_is_a_divergence_that_leaves_the_parameters():
    X, y = sample()
    net = network(activation="relu")
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        fitted(1e200 * X, y, net)
    np.testing.assert_array_equal(net.params, network(activation="relu").params)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ({}, {"dropout": 0.1}, "no dropout: use dropout=0, or Adam"),
        ({}, {"loss": lambda outputs, y: None}, "loss function: use Adam"),
        ({"loss": "absolute_error"}, {}, "needs loss='squared_error', not 'absolute_error'"),
        ({"output": "sigmoid"}, {}, "needs loss='squared_error', not 'cross_entropy'"),
        ({"sizes": [2, 2048, 1]}, {}, "at most 8,192 parameters.* has 8,193.*Adam"),
    ],
)
def test_refusals(shape, settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(*sample(), network(**shape), **settings)


def test_cuda_is_refused():
    net = network()
    net._backend_name = "cuda"  # which needs no GPU
    with pytest.raises(ValueError, match="not run on CUDA: use backend='cpu'"):
        fitted(*sample(), net)


@pytest.mark.parametrize("l2", ["Auto", -1, np.nan, None, True])
def test_a_bad_l2_is_refused(l2):
    with pytest.raises((TypeError, ValueError), match="l2 must be"):
        LevenbergMarquardt(l2)


def test_a_pickle_names_only_the_package():
    assert b"optimizers" not in pickle.dumps(AUTO)
    assert pickle.loads(pickle.dumps(LevenbergMarquardt(0.5))) == LevenbergMarquardt(l2=0.5)


def relative_error(net, X, y):
    return np.sqrt(np.mean((net.predict(X) - y) ** 2)) / y.std()


def tanh_net(sizes, seed):
    return Network(sizes, "tanh", "identity", dtype="float64", random_state=seed)


@pytest.mark.parametrize("seed", range(4))
def test_a_shape_that_looks_like_noise_at_first_is_learnt(seed):
    X, X_test = np.random.default_rng(0).uniform(-1.7, 1.7, (2, 400, 2))
    y, y_test = (2 * np.sin(6 * each[:, 0]) * np.sin(3 * each[:, 1]) for each in (X, X_test))
    (net := tanh_net([2, 40, 1], seed)).fit(X, y, optimizer=LevenbergMarquardt())
    assert relative_error(net, X_test, y_test) < 0.1


@pytest.mark.parametrize("sizes", [[2, 16, 1], [2, 8, 8, 1]], ids=str)
def test_a_net_that_noise_has_flattened_learns_again(sizes):
    rng, net = np.random.default_rng(0), tanh_net(sizes, 0)
    X = rng.uniform(-1.7, 1.7, (400, 2))
    net.fit(X, rng.normal(size=400), optimizer=LevenbergMarquardt())
    assert np.abs(net.weights[0]).max() < 1e-3
    net.fit(X, y := np.sin(3 * X[:, 0]) * X[:, 1], optimizer=LevenbergMarquardt())
    assert relative_error(net, X, y) < 0.01


def test_fits_that_overlap_give_blas_its_threads_back():
    def counts():
        return [
            each["num_threads"] for each in cholesky.thread_pools().select(user_api="blas").info()
        ]

    with cholesky.thread_pools().limit(limits=2, user_api="blas"):
        before = counts()
        cholesky.one_blas_thread.__enter__()
        with cholesky.one_blas_thread:
            cholesky.one_blas_thread.__exit__()  # the first to start ends first
            assert set(counts()) == {1}
        assert counts() == before
