"""The benchmarks' checks pass honest work, and fail work that was left undone."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cases import Case, titanic_case
from benchmarks.peers import ours
from benchmarks.report import SUITES, Row, overview, sweep_summary, tables
from tests.problems import ROOT

SEARCH = titanic_case("search", (16,), members=200)
EVOLVE = titanic_case("evolve", (8,), members=20, epochs=20)
FITS = [
    titanic_case("fit", (16,), batch=100, epochs=10),
    Case("fit", (3, 2, 2, 5), 40, "sigmoid", batch=20, epochs=2),  # which gains under 1%
    titanic_case("fit_many", (8,), 1, output="sigmoid", members=2, batch=200, epochs=10),
]


def answer(case, backend="numpy", **changes):
    return getattr(ours, case.call)(replace(case, **changes), backend)()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", [SEARCH, EVOLVE, *FITS], ids=str)
def test_honest_work_passes(case):
    case.check(answer(case))


@pytest.mark.parametrize("case", [SEARCH, EVOLVE], ids=str)
def test_no_search_fails(case):
    with pytest.raises(AssertionError, match=r"no search|no better"):
        case.check((case.loss_of(case.start), case.start))


@pytest.mark.parametrize("members", [1, 20])
def test_too_few_candidates_fail(members):
    loss, params, redraw = answer(SEARCH, members=members)
    with pytest.raises(AssertionError, match="another number of candidates"):
        SEARCH.check((loss, params, redraw))
    with pytest.raises(AssertionError, match="another candidate is better"):
        SEARCH.check((loss, params, answer(SEARCH)[2]))


def test_a_search_that_cannot_be_replayed_is_judged_by_its_rank():
    SEARCH.check(answer(SEARCH)[:2])
    with pytest.raises(AssertionError, match="too poor"):
        SEARCH.check(answer(SEARCH, members=1)[:2])


@pytest.mark.parametrize("case", [SEARCH, EVOLVE], ids=str)
def test_a_loss_that_the_winner_does_not_have_fails(case):
    loss, *rest = answer(case)
    with pytest.raises(AssertionError, match="Not equal"):
        case.check((0.99 * loss, *rest))


def test_one_generation_fails():
    with pytest.raises(AssertionError, match="gained too little"):
        EVOLVE.check(answer(EVOLVE, epochs=1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", FITS, ids=str)
def test_too_little_training_fails(case):
    with pytest.raises(AssertionError, match="untrained"):
        case.check(case.start)
    with pytest.raises(AssertionError, match="other steps"):
        case.check(answer(case, epochs=case.epochs // 2))
    with pytest.raises(AssertionError, match="another loss"):
        case.check(2 * case.start - answer(case))  # as far, but uphill


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_half_the_epochs_of_an_estimator_fail():
    case = Case("mlp_fit", (4, 8, 3), 50, batch=25, epochs=8)
    expected = answer(case, "cpu")
    case.check(answer(case), expected)
    with pytest.raises(AssertionError, match="number of epochs"):
        case.check(answer(case, epochs=4), expected)


def test_the_flops_of_the_derivatives():
    # The products of 3-5-2 take 30 and 20 for a row.
    assert Case("backward", (3, 5, 2), 1).flops == 3 * 50
    assert Case("jacobian", (3, 5, 2), 1).flops == 50 + 2 * 30
    assert Case("forward_own", (3, 5, 2), 7, members=4).flops == 50 * 7 * 4


def row(seconds, suite="test_network", **info):
    results = [
        {
            "fullname": f"benchmarks/{suite}.py::test_it[a/b]",
            "extra_info": {"library": name} | info,
            "stats": {"median": median, "min": 0.001},
        }
        for name, median in seconds.items()
    ]
    return Row("work", results, {"float32": 100.0})


def test_the_fastest_peer_may_be_numpy_and_is_never_a_loop():
    assert row({"numbann": 1, "NumPy": 3, "JAX": 4, "Numba loop": 2}).ratio == 3
    assert row({"numbann": 1, "Python loop": 5000}).ratio is None


def test_algebra_has_no_share_of_the_blas_rate():
    info = {"flops": 50, "dtype": "float32"}
    assert row({"numbann": 1}, **info).share == 0.5
    assert row({"numbann": 1}, algebra=SEARCH.algebra, **info).share is None


def test_the_summary_of_a_sweep():
    rows = [
        row({"numbann": 1, "JAX": lead}, of_network=True, seed=k % 2, algebra=[])
        for k, lead in enumerate(np.array([1.5, 9, 3]))
    ]
    rows.append(row({"numbann": 1, "scikit-learn": 40}, of_network=False, seed=0))
    assert "| All seeds | 3 | 3.0× | 1.50× | 9.0× | 1 |" in sweep_summary(rows)


def test_the_overview_links_each_table_that_has_peers():
    rows = [row({"numbann": 1, "JAX": lead}, "test_learning") for lead in (0.5, 3, 4)]
    rows.append(row({"numbann": 1}, "test_startup"))
    link = "[Learning inside a loop, on one thread](#learning-inside-a-loop-on-one-thread)"
    assert overview(rows).splitlines()[2:] == [f"| {link} | 3 | 3.0× | 0.50× | 4.0× | 1 |"]


def test_every_file_of_benchmarks_gets_a_table():
    assert {path.stem for path in ROOT.glob("benchmarks/test_*.py")} == set(SUITES)
    rows = [row({"numbann": 2}, "test_new"), row({"numbann": 1, "JAX": 3}, "test_control")]
    control, new = (each.splitlines() for each in tables(rows))
    assert (control[0], control[-1]) == ("### Control", "| work | 1 s | 3 s | **3.0×** |")
    assert (new[0], new[-1]) == ("### test_new", "| work | 2 s |")
