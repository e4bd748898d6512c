"""The `Network` calls and the member axis, beside every peer that can do them."""

import pytest

from benchmarks.cases import Case, titanic_case
from benchmarks.peers import LIBRARIES, contest

CASES = [
    *(titanic_case("evaluate", hidden, members=1000) for hidden in [(), (16,), (100,), (100, 100)]),
    titanic_case("fit", (100,), batch=200, epochs=200),
    Case("fit", (64, 100, 10), 1797, batch=200, epochs=50),
    Case("fit", (32, 64, 64, 2), 20_000, batch=32, epochs=3),
    Case("fit", (32, 64, 64, 2), 50_000, batch=256, epochs=3),
    Case("fit", (16, 16, 2), 20_000, batch=1),
    Case("fit", (784, 128, 10), 10_000, batch=128, epochs=2),
    Case("fit", (54, 256, 256, 7), 20_000, batch=256, epochs=2),
    *(
        Case("forward", sizes, rows)
        for rows in (1, 500_000)
        for sizes in [(4, 100, 2), (32, 64, 64, 3)]
    ),
    *(titanic_case("evolve", (width,), members=50, epochs=100) for width in (16, 100)),
    titanic_case("fit_many", (32,), 1, output="sigmoid", members=256, batch=200, epochs=100),
    Case("partial_fit", (4, 100, 3), 32),
    Case("partial_fit", (4, 100, 1), 32, output="identity"),
    Case("predict", (4, 100, 1), 1, output="sigmoid", dtype="float64"),
]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_network(race, case, library):
    contest(race, library, case)
