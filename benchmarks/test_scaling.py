"""Time and memory at ten times the rows or the candidates."""

import tracemalloc
from dataclasses import replace
from functools import partial

import pytest

from benchmarks.cases import Case, titanic_case
from benchmarks.peers import ways

SIZES = (32, 64, 3)
CASES = [
    *(
        Case(call, SIZES, rows, batch=256 * (call == "fit"))
        for call in ("score", "fit")
        for rows in (200_000, 2_000_000)
    ),
    *(titanic_case("search", (), members=count) for count in (100_000, 1_000_000)),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_scaling(race, case):
    case = replace(case)  # a copy, so that its data is freed after use
    (run,) = ways("numbann", case)
    expected = case.loss_of(case.start) if case.call == "score" else None
    ways("numbann", replace(case, rows=712, members=2))[0]()  # loads the kernel
    assert len(case.data[0]) == case.rows  # made before memory is traced
    tracemalloc.start()
    run()
    note = f": {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB beyond the input"
    tracemalloc.stop()
    check = partial(case.check, expected=expected)
    race(case, "numbann", [run], check, slow=True, note=note, algebra=case.algebra)
