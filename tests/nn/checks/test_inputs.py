"""Input in any usable form gives the bits of clean input. Any other is refused by name."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numba.core import event
from scipy import sparse

from numbann import SGD, Adam, Cosine, Network, Normal, Uniform
from tests.problems import DTYPES, assert_close

ROWS = 37
RNG = np.random.default_rng(0)
# Zeros and ones, which every dtype holds exactly.
X, Y, WEIGHT = (RNG.integers(2, size=shape).astype(float) for shape in ((ROWS, 3), ROWS, ROWS))
CANDIDATES = RNG.integers(2, size=(4, 32)).astype(float)

QUIET = {"random_state": 0, "progress": False}
CALLS = {
    "forward": lambda net, X, y, **_: [net.forward(X)],
    "predict": lambda net, X, y, **_: [net.predict(X)],
    "embed": lambda net, X, y, **_: [net.embed(X)],
    "score": lambda net, X, y, **more: net.score(X, y, **more),
    "loss_and_gradient": lambda net, X, y, **more: net.loss_and_gradient(X, y, **more),
    "evaluate": lambda net, X, y, **more: net.evaluate(net.sample(3), X, y, **more),
    "search": lambda net, X, y, **more: net.search(X, y, n_candidates=9, **QUIET, **more)[:3],
    "evolve": lambda net, X, y, **more: net.evolve(X, y, generations=2, **QUIET, **more),
    "fit": lambda net, X, y, **more: net.fit(X, y, epochs=2, batch_size=8, **QUIET, **more)[:1],
}
TAKE_Y = list(CALLS)[3:]


def network(**settings):
    return Network([3, 5, 2], random_state=0, **settings)


def results(X, y, weight, **settings):
    """What every call returns, and the parameters that it leaves, as one vector."""
    parts = []
    for call in CALLS.values():
        net = network(**settings)
        parts += [*call(net, X, y, sample_weight=weight), net.params]
    return np.concatenate([np.ravel(part) for part in parts])


def table(a):
    return pd.DataFrame(a) if a.ndim == 2 else pd.Series(a)


def read_only(a):
    return np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape)


def unaligned(a):
    return np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1).reshape(a.shape)


def mixed_columns(a):
    return table(a).astype({0: bool, 1: "Int64"} if a.ndim == 2 else "Int64")


FORMS = {
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "tuple": tuple,
    "objects": lambda a: a.astype(object),
    "decimals": lambda a: np.vectorize(lambda value: Decimal(int(value)))(a),
    "pandas": table,
    "pandas, reversed index": lambda a: table(a).set_axis(range(len(a), 0, -1)),
    "pandas, mixed": mixed_columns,
    "pandas, nullable": lambda a: table(a).astype("Float64"),
    "pandas, categorical": lambda a: table(a).astype("category"),
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "strided rows": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
    "nothing masked": np.ma.masked_invalid,
    **{
        dtype: lambda a, dtype=dtype: a.astype(dtype)
        for dtype in ("bool", "uint8", "int32", "int64", "float16", "float64", ">f4", "longdouble")
    },
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_bits_of_clean_input_with_no_compile(form, dtype):
    clean = [a.astype(dtype) for a in (X, Y, WEIGHT, CANDIDATES)]
    *data, candidates = map(FORMS[form], clean)
    net = network(dtype=dtype)
    expected, scores = results(*clean[:3], dtype=dtype), net.evaluate(clean[3], X, Y)
    with event.install_recorder("numba:compile") as compiles:
        np.testing.assert_array_equal(results(*data, dtype=dtype), expected)
        np.testing.assert_array_equal(net.evaluate(candidates, X, Y), scores)
    assert np.isfinite(expected).all()
    assert not compiles.buffer


def test_a_memmap_a_repeated_row_and_a_column_of_labels(tmp_path):
    np.save(tmp_path / "X.npy", X.astype("float32"))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_array_equal(results(mapped, Y[:, None], None), results(X, Y, None))
    repeated = np.broadcast_to(X[1], X.shape)
    np.testing.assert_array_equal(results(repeated, Y, None), results(repeated.copy(), Y, None))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_input_agrees_with_dense(kind, host_backend):
    settings = {"dtype": "float64", "backend": host_backend}
    given = results(kind(X.astype(int)), Y, WEIGHT, **settings)
    assert_close(given, results(X, Y, WEIGHT, **settings), "float64")


def test_no_call_writes_to_its_input():
    data = [a.astype("float32") for a in (X, Y, 3 * WEIGHT)]
    results(*data)
    for given, original in zip(data, (X, Y, 3 * WEIGHT), strict=True):
        np.testing.assert_array_equal(given, original)


@pytest.mark.parametrize("form", [list, tuple, np.asarray, pd.Series, FORMS["strided"], read_only])
def test_a_single_row_gives_a_single_result(form):
    net = network()
    np.testing.assert_array_equal(net.forward(form(X[1])), net.forward(X[1:2])[0], strict=True)
    np.testing.assert_array_equal(net.predict(form(X[1])), net.predict(X[1:2])[0], strict=True)


def spoilt(a, value, dtype=float):
    """A copy with `value` in its last place, where a check that stops early would miss it."""
    a = a.astype(dtype)
    a.flat[-1] = value
    return a


def not_numbers(a):
    """The faults that any array can have, each with the cause that the error must give."""
    return {
        "NaN": (spoilt(a, np.nan), "NaN"),
        "infinity": (spoilt(a, np.inf), "infinity"),
        "None": (spoilt(a, None, object).tolist(), "NaN"),
        "NA": (table(spoilt(a, np.nan)).astype("Int64"), "NaN|missing"),
        "masked": (np.ma.masked_equal(a, 1), "masked"),
        "text": (a.astype(str), "text"),
        "some text": (table(spoilt(a, "1", object)), "text"),
        "complex": (a + 0j, "complex"),
        "a complex object": (spoilt(a, 1j, object), "complex"),
        "dates": (a.astype(int).astype("datetime64[D]"), "datetime"),
        "ragged": ([*a.tolist()[:-1], [1, 2]], "rectangular"),
        "3-D": (a[..., None, None], "shape"),
        "a number": (1.0, "shape"),
    }


BAD_X = not_numbers(X) | {
    "too large for float32": (spoilt(X, -1e39), "too large for float32"),
    "NaN in float32": (spoilt(X, np.nan, "float32"), "NaN"),
    "NaN in Fortran order": (np.asfortranarray(spoilt(X, np.nan)), "NaN"),
    "sparse NaN": (sparse.csr_array(spoilt(X, np.nan)), "NaN"),
    "sparse, too wide": (sparse.csr_array((ROWS, 4)), "shape"),
    "too narrow": (X[:, :2], r"shape \(rows, 3\)"),
    "a column": (X[:, 0], "shape"),
    "no rows": (X[:0], "no rows"),
    "too many rows": (np.broadcast_to(X[0], (2**40, 3)), "limit"),
}
BAD_Y = not_numbers(Y) | {
    "too high": (spoilt(Y, 2), "label 2.*range"),
    "negative": (spoilt(Y, -1, int), "label -1.*range"),
    "fractional": (spoilt(Y, 0.5), "fractional"),
    "fractional only in float64": (spoilt(Y, 1 - 1e-12), "fractional"),
    "short": (Y[1:], "shape"),
    "one-hot": (np.column_stack([Y, 1 - Y]), "class index"),
    "absent": (None, "required"),
}
BAD_WEIGHT = not_numbers(WEIGHT) | {
    "negative": (spoilt(WEIGHT, -1), "negative"),
    "all zero": (0 * WEIGHT, "zero"),
    "short": (WEIGHT[1:], "shape"),
}


def assert_refused(net, message, function, *arguments, **keywords):
    before = net.params.copy()
    with pytest.raises((ValueError, TypeError), match=message):
        function(*arguments, **keywords)
    np.testing.assert_array_equal(net.params, before)


@pytest.mark.parametrize("fault", BAD_X)
def test_bad_features_are_refused(fault, host_backend):
    net, (bad, cause) = network(backend=host_backend), BAD_X[fault]
    for call in CALLS.values():
        assert_refused(net, f"^X .*({cause})", call, net, bad, Y)
    assert_refused(net, f"^validation X .*({cause})", net.fit, X, Y, validation=(bad, Y))


@pytest.mark.parametrize("fault", BAD_Y)
def test_bad_labels_are_refused(fault):
    net, (bad, cause) = network(), BAD_Y[fault]
    for name in TAKE_Y:
        assert_refused(net, f"^y .*({cause})", CALLS[name], net, X, bad)
    assert_refused(net, f"^validation y .*({cause})", net.fit, X, Y, validation=(X, bad))


@pytest.mark.parametrize("fault", BAD_WEIGHT)
def test_bad_weights_are_refused(fault):
    net, (bad, cause) = network(), BAD_WEIGHT[fault]
    for name in TAKE_Y:
        assert_refused(
            net, f"^sample_weight .*({cause})", CALLS[name], net, X, Y, sample_weight=bad
        )


@pytest.mark.parametrize(
    ("output", "value", "cause"),
    [
        ("sigmoid", 1.5, "range 0 to 1"),
        ("exp", -2, "negative target -2"),
        ("identity", 1e39, "too large for float32"),
    ],
)
def test_targets_outside_an_outputs_range_are_refused(output, value, cause):
    net = network(output=output)
    for name in TAKE_Y:
        assert_refused(net, f"^y .*{cause}", CALLS[name], net, X, spoilt(X[:, :2], value))
        assert_refused(net, r"^y must have shape \(37, 2\)", CALLS[name], net, X, Y)


@pytest.mark.parametrize("fault", not_numbers(Y))
def test_bad_parameters_are_refused(fault):
    net = network()
    bad, cause = not_numbers(CANDIDATES[0])[fault]
    assert_refused(net, f"^params .*({cause})", setattr, net, "params", bad)
    bad, cause = not_numbers(np.array([0.0, 1.0]))[fault]
    assert_refused(net, f"^biases .*({cause})", setattr, net, "biases", [np.ones(5), bad])


@pytest.mark.parametrize("value", [None, 3, [np.ones((3, 5))]], ids=["None", "number", "too few"])
def test_weights_need_an_array_for_each_layer(value):
    net = network()
    assert_refused(net, "^weights needs 2 arrays", setattr, net, "weights", value)


BAD_SETTINGS = [
    ("search", {"n_candidates": 0}, "n_candidates must be at least 1"),
    ("search", {"n_candidates": 1e3}, "n_candidates must be an integer"),
    ("search", {"n_candidates": 10**30}, "n_candidates must be at most"),
    ("search", {"candidates": CANDIDATES[:, 1:]}, r"candidates must have shape \(rows, 32\)"),
    ("search", {"candidates": CANDIDATES[:0]}, "candidates has no rows"),
    ("search", {"candidates": CANDIDATES + 0j}, "candidates contains complex"),
    ("search", {"candidates": CANDIDATES, "distribution": Normal()}, "distribution .* drawing"),
    ("search", {"distribution": "normal"}, "distribution must be a Uniform"),
    ("search", {"distribution": Normal(0, 1e38)}, "distribution .* too large for float32"),
    ("search", {"random_state": -1}, "random_state must be"),
    ("search", {"n_jobs": 0}, "n_jobs must not be 0"),
    ("search", {"callback": 1}, "callback must be a function"),
    ("search", {"progress": "no"}, "progress must be True or False"),
    ("evolve", {"generations": 0}, "generations must be at least 1"),
    ("evolve", {"population": 1}, "population must be at least 2"),
    ("evolve", {"objective": "auc"}, "objective.* must be one of loss, accuracy"),
    ("evolve", {"noise": 0}, "noise must be above 0"),
    ("evolve", {"noise": 1e38}, "noise must be below"),
    ("evolve", {"step": 1e38}, "step must be below"),
    ("evolve", {"step": np.nan}, "step must be finite"),
    ("evolve", {"step": 10**400}, "step must be finite"),
    ("fit", {"optimizer": "adam"}, "optimizer must be an SGD"),
    ("fit", {"optimizer": Adam}, "optimizer must be an SGD"),
    ("fit", {"optimizer": SGD(lambda progress: -1)}, "learning_rate must return"),
    ("fit", {"epochs": True}, "epochs must be an integer"),
    ("fit", {"batch_size": 0}, "batch_size must be at least 1"),
    ("fit", {"dropout": 1}, "dropout must be below 1"),
    ("fit", {"shuffle": None}, "shuffle must be True or False"),
    ("fit", {"validation": 0.1}, r"validation must be \(X, y\)"),
    ("fit", {"patience": 3}, "patience needs validation"),
]


@pytest.mark.parametrize(("method", "settings", "message"), BAD_SETTINGS)
def test_bad_settings_are_refused(method, settings, message):
    net = network()
    assert_refused(net, message, getattr(net, method), X, Y, **settings)


def test_a_sample_that_cannot_fit_in_memory_is_refused():
    net = network()
    assert_refused(net, "n=.* does not fit in memory", net.sample, 10**16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": 4}, "sizes must be a list"),
        ({"sizes": np.array(4)}, "sizes must be a list"),
        ({"sizes": {4, 2}}, "sizes must be a list"),
        ({"sizes": [4]}, "sizes must have 2 to"),
        ({"sizes": range(1, 10**12)}, "sizes must have 2 to"),
        ({"sizes": [4, 0, 2]}, "sizes must be at least 1"),
        ({"sizes": [4, 2.0]}, "sizes must be an integer"),
        ({"sizes": [10**6, 10**6, 2]}, "sizes .* memory"),
        ({"sizes": [4, 1]}, "output='softmax' needs 2"),
        ({"activation": "mish"}, "activation must be one of identity, relu.* not 'mish'"),
        ({"activation": ["relu", "tanh"]}, "activation has 2 names for 1"),
        ({"output": "linear"}, "output must be one of"),
        ({"loss": "poisson"}, "loss for output='softmax' must be one of cross_entropy"),
        ({"bias": 1}, "bias must be True or False"),
        ({"dtype": "float16"}, "dtype must be float32 or float64"),
        ({"dtype": "no such type"}, "dtype must be float32 or float64"),
        ({"dtype": ("f4", -1)}, "dtype must be float32 or float64"),
        ({"dtype": np.zeros(2)}, "dtype must be float32 or float64"),
        ({"backend": "gpu"}, "backend must be one of cpu, cuda, numpy"),
        ({"random_state": 0.5}, "random_state must be"),
    ],
)
def test_bad_architectures_are_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Network(**{"sizes": [3, 5, 2]} | settings)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (SGD, {"learning_rate": -1}, "learning_rate must be at least 0"),
        (SGD, {"learning_rate": 1, "momentum": 1}, "momentum must be below 1"),
        (Adam, {"learning_rate": "0.1"}, "learning_rate must be a number"),
        (Adam, {"epsilon": 0}, "epsilon must be above 0"),
        (Adam, {"l2": np.inf}, "l2 must be finite"),
        (Cosine, {"start": -1}, "start must be at least 0"),
        (Uniform, {"low": 1, "high": 0}, "high must be at least 1"),
        (Normal, {"std": -1}, "std must be at least 0"),
    ],
)
def test_bad_optimizers_and_distributions_are_refused(kind, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind(**settings)
