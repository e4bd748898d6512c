"""The strict simulator notices the faults that it is there for. `test_simulator` runs these."""

import threading

import pytest

from numbann.kernels.cuda import compiler
from tests.cuda.strict import Hazard
from tests.problems import problem


@pytest.fixture
def rebind():
    yield lambda: (compiler.bound.cache_clear(), compiler.compiled.cache_clear())
    compiler.bound.cache_clear()
    compiler.compiled.cache_clear()


def nothing(*_):
    return None


def only_thread_zero():
    if threading.current_thread().threadIdx.x == 0:
        threading.current_thread().syncthreads()


@pytest.mark.parametrize(
    ("module", "barrier", "message"),
    [
        ("passes", nothing, "race|nothing wrote"),
        ("sums", nothing, "race|nothing wrote"),
        ("train", nothing, "race|nothing wrote"),
        ("train", only_thread_zero, "part ways|race"),
    ],
)
def test_a_broken_barrier_is_noticed(monkeypatch, rebind, module, barrier, message):
    net, _, X, y, _ = problem("cuda", [3, 5, 2], 7)
    monkeypatch.setattr(f"numbann.kernels.cuda.{module}.barrier", barrier)
    rebind()
    with pytest.raises(Hazard, match=message):
        net.fit(X, y, epochs=2)


@pytest.mark.parametrize("sizes", [[2, 5, 7], [7, 5, 2]], ids=["forwards", "backwards"])
def test_a_missing_barrier_of_the_jacobian_is_noticed(monkeypatch, rebind, sizes):
    net, _, X, *_ = problem("cuda", sizes, 7)
    monkeypatch.setattr("numbann.kernels.cuda.jacobian.barrier", nothing)
    rebind()
    with pytest.raises(Hazard, match="race"):
        net.jacobian(X)


def test_a_missing_barrier_of_the_gradient_is_noticed(monkeypatch, rebind):
    net, _, X, y, _ = problem("cuda", [3, 5, 2], 7)
    monkeypatch.setattr("numbann.kernels.cuda.gradient.barrier", nothing)
    rebind()
    with pytest.raises(Hazard, match="race"):
        net.loss_and_gradient(X, y)
