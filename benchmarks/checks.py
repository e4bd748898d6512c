"""Whether a library has done a case's work. Each check raises AssertionError if it has not."""

import numpy as np

from numbann import Adam

REFERENCE_RUNS = 5  # that show how far a result moves with the seed
DEVIATIONS = 6  # of those runs, by which a result may differ from their mean
MOST_REPLAYED = 3000  # candidates: a larger search is judged by its winner's rank alone
FALSE_ALARM = 1e-4  # the chance that an honest search fails on that rank


def flat(value):
    """An array, or nested lists of arrays of any library, as one vector."""
    if isinstance(value, list | tuple):
        return np.concatenate([flat(part) for part in value])
    return np.asarray(value).ravel()


def tolerance(case):
    return 2e-4 if case.dtype == "float32" else 1e-9


def same(case, answer, expected, slack=1):
    answer, expected = flat(answer), flat(expected)
    assert answer.shape == expected.shape
    error = np.linalg.norm(answer - expected)
    assert error <= slack * tolerance(case) * np.linalg.norm(expected), "the answers differ"


def same_derivatives(case, answer, expected):
    """A unit within rounding of a kink may fall on either side of it."""
    same(case, answer, expected, slack=100)


def same_each_derivative(case, answer, expected):
    """The loss would hide a small gradient in one norm."""
    same(case, answer[0], expected[0])
    same_derivatives(case, answer[1:], expected[1:])


def same_lower_triangle(case, answer, expected):
    same_derivatives(case, np.tril(answer), np.tril(expected))


def same_curve(case, answer, expected):
    """Rounding sends two fits apart after the first few epochs."""
    assert len(answer) == case.epochs, "it ran another number of epochs"
    same_derivatives(case, answer[:3], expected[:3])


def search(case, answer, _):
    """The answer is the winner's loss, its parameters, and perhaps a function that draws again."""
    loss, params, *redraw = answer
    loss, net = float(loss), case.network("cpu")
    np.testing.assert_allclose(case.loss_of(params), loss, tolerance(case))
    if redraw and case.members <= MOST_REPLAYED:
        drawn = np.asarray(redraw[0]())
        assert len(drawn) == case.members, "it drew another number of candidates"
        error = np.abs(drawn - flat(params)).max(axis=1).min()
        assert error < 1e-6, "the winner is not one of the candidates"
        lowest = net.evaluate(drawn, *case.data).loss.min()
        assert loss <= lowest * (1 + tolerance(case)), "another candidate is better"
    else:
        assert not np.array_equal(flat(params), net.params), "no search was done"
        others = net.evaluate(net.sample(MOST_REPLAYED, case.distribution), *case.data).loss
        better = np.count_nonzero(others < loss * (1 - tolerance(case)))
        # The chance that so many of the others come before all of the search's candidates.
        left = MOST_REPLAYED - np.arange(better)
        assert np.prod(left / (left + case.members)) > FALSE_ALARM, "the winner is too poor"


def evolve_references(case):
    def run(seed):
        net = case.network("cpu")
        net.evolve(*case.data, generations=case.epochs, population=case.members, random_state=seed)
        return gain(case, net.params)

    return np.array([run(seed) for seed in range(REFERENCE_RUNS)])


def fit_references(case):
    def run(seed):
        net = case.network("cpu")
        net.params = case.start
        settings = {"epochs": case.epochs, "batch_size": case.batch, "random_state": seed}
        net.fit(*case.data, optimizer=Adam(case.rate), **settings)
        return gain(case, net.params), distance(case, net.params)

    return np.array([run(seed) for seed in range(REFERENCE_RUNS)])


def gain(case, params):
    return case.loss_of(case.start, "cpu") - case.loss_of(params, "cpu")


def distance(case, params):
    """How far the parameters have moved, which grows with Adam's steps even if the loss is flat."""
    moves = flat(params) - case.start
    if case.output == "softmax" and case.sizes[-1] == 2 and len(case.sizes) > 2:
        moves = moves[: -2 * (case.sizes[-2] + 1)]  # scikit-learn has one output in their place
    return np.linalg.norm(moves)


def leeway(values, share):
    return max(share * abs(values.mean()), DEVIATIONS * values.std(ddof=1))


def evolve(case, answer, _):
    """Each library draws its own noise, so it must gain about as much as the reference runs."""
    loss, params = answer
    np.testing.assert_allclose(case.loss_of(params), float(loss), tolerance(case))
    gains, gained = case.references, gain(case, params)
    assert gained > 0, "the network is no better than at the start"
    assert gained >= gains.mean() - leeway(gains, 0.3), "it gained too little"


def fit(case, params, _):
    """Each library shuffles in its own order, so it must get about as far as the reference runs."""
    gains, distances = case.references.T
    moved = distance(case, params)
    assert moved > 0, "the network is untrained"
    assert abs(moved - distances.mean()) <= leeway(distances, 0.15), "it took other steps"
    rounding = tolerance(case) * case.loss_of(case.start, "cpu")
    missed = abs(gain(case, params) - gains.mean())
    assert missed <= leeway(gains, 0.2) + rounding, "it reached another loss"


# Any other call has `same`.
CHECKS = {
    "search": search,
    "evolve": evolve,
    "fit": fit,
    "fit_many": fit,
    "loss_and_gradient": same_each_derivative,
    "jacobian": same_derivatives,
    "backward": same_derivatives,
    "njit_jacobian": same_derivatives,
    "njit_backward": same_derivatives,
    "gauss_newton": same_lower_triangle,
    "partial_fit": same_derivatives,
    "mlp_fit": same_curve,
}
