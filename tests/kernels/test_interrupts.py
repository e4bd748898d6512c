"""Ctrl-C during a first call arrives, and the next call works."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from numbann import Network
from numbann.kernels.interrupts import deliver_ctrl_c, holding_ctrl_c
from tests.problems import python

START = """
    import sys
    import numbann
    from tests.interrupting import interrupt_until_done, is_interrupted
"""


def output():
    return str(Network([1, 2], random_state=0).forward([1.0])[0])


@pytest.mark.parametrize("function_name", [None, "__del__"], ids=["anywhere", "in finalisers"])
def test_while_kernels_compile_and_while_they_load(tmp_path, function_name):
    script = f"""{START}
    work = lambda: numbann.Network([1, 2], random_state=0).forward([1.0])[0]
    print(interrupt_until_done(work, {function_name!r}), work())
    """
    for _ in ("an empty cache", "a filled one"):
        tries, value = python("-c", script, NUMBA_CACHE_DIR=tmp_path).split()
        assert int(tries) > 5
        assert value == output()


@pytest.mark.parametrize(
    "work",
    [
        "numbann.Network([1, 2])",
        "numbann.TabularRegressor",
        "numbann.data.load_titanic_frame()",
        "numbann.Network([1, 2, 2], 'gelu', backend='numpy').forward([1.0])",
    ],
)
def test_an_import_on_first_use_is_never_left_halfway(work):
    script = f"""{START}
    import numbann.data
    assert is_interrupted(lambda: {work}, moment=20, function_name="<module>")
    before = set(sys.modules)
    {work}
    print(*set(sys.modules) - before)
    """
    assert python("-c", script).split() == []


@pytest.fixture
def handled():
    """The calls of a program's own handler."""
    calls = []
    previous = signal.signal(signal.SIGINT, lambda number, _: calls.append(number))
    yield calls
    signal.signal(signal.SIGINT, previous)


def test_a_programs_own_handler_is_called_late_and_put_back(handled):
    handler = signal.getsignal(signal.SIGINT)
    with holding_ctrl_c():
        with holding_ctrl_c():
            signal.raise_signal(signal.SIGINT)
        assert handled == []
        deliver_ctrl_c()
        assert handled == [signal.SIGINT]
        signal.raise_signal(signal.SIGINT)
    assert handled == [signal.SIGINT] * 2
    assert signal.getsignal(signal.SIGINT) is handler


def test_another_thread_leaves_ctrl_c_to_the_main_one(handled):
    with ThreadPoolExecutor(1) as pool:
        with holding_ctrl_c():
            signal.raise_signal(signal.SIGINT)
            pool.submit(deliver_ctrl_c).result()
            assert handled == []
        pool.submit(holding_ctrl_c()(deliver_ctrl_c)).result()
    assert handled == [signal.SIGINT]


def test_a_handler_that_is_set_meanwhile_stays_and_so_does_ignoring(handled):
    with holding_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    with holding_ctrl_c():
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN


@pytest.mark.parametrize("first_use", ["outputs(net)", "numba.typeof(net)"])
def test_while_a_network_first_meets_numba(first_use):
    script = f"""{START}
    import numba, numpy

    net = numbann.Network([1, 2], random_state=0)
    outputs = numba.njit(lambda net: net.forward(numpy.ones(1)))
    for moment in 1, 3, 9:
        assert is_interrupted(lambda: {first_use}, moment, "compile_cached")
    numba.typeof(net)
    print(outputs(net)[0])
    assert "_numba_type_" in vars(net)  # so Numba reads it without running Python code
    """
    assert python("-c", script).split() == [output()]
