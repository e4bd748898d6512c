import numpy as np
import pytest
from scipy import stats

from numbann import Network, Normal, Uniform
from numbann.kernels import generator
from numbann.kernels.reference import generator as reference
from numbann.kernels.run import shuffle_grid
from numbann.kernels.steps import Settings, State

# The known-answer vectors that the authors of Philox4x32-10 publish: counter, key, result.
ONES = 0xFFFFFFFF
KNOWN = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((ONES,) * 4, (ONES,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN)
def test_known_answers(counter, key, expected):
    assert generator.philox(*counter, *key) == expected
    assert reference.philox(counter, *key) == expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("distribution", "law"),
    [(Uniform(-1, 3), stats.uniform(-1, 4)), (Normal(2, 3), stats.norm(2, 3))],
)
def test_moments_and_independence(dtype, distribution, law):
    drawn = Network([9, 20], dtype=dtype).sample(5000, distribution, random_state=0).astype(float)
    standard = (drawn - law.mean()) / law.std()
    for power, expected in enumerate([0, 1, 0, 3 + law.stats("k")], 1):
        values = standard**power
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(values.size)
    assert stats.kstest(drawn.ravel(), law.cdf).pvalue > 1e-3
    between_parameters = np.corrcoef(standard.T) - np.eye(200)
    assert np.abs(between_parameters).max() < 5 / np.sqrt(5000)
    assert abs((standard[1:] * standard[:-1]).mean()) < 4 / np.sqrt(standard.size)


def test_the_default_distribution_is_that_of_a_new_network():
    net = Network([3, 40, 2], random_state=0)
    reach = np.abs(net.sample(2000)).max(axis=0)
    bounds = np.repeat([np.sqrt(6 / 43), np.sqrt(6 / 42)], [160, 82])
    np.testing.assert_allclose(reach, bounds, rtol=0.005)
    assert 0.9 < (np.abs(net.params) / bounds).max() <= 1


def settings(rows=1, **fields):
    bits, lines = shuffle_grid(rows)
    return Settings(rows=rows, grid_bits=bits, grid_lines=lines, key0=1, key1=2, **fields)


@pytest.mark.parametrize("rows", [1, 2, 3, 63, 64, 65, 1000, 4097, 100_003])
def test_an_order_is_a_permutation(rows):
    np.testing.assert_array_equal(
        np.sort(reference.order(settings(rows), State(epoch=3))), np.arange(rows)
    )


@pytest.mark.parametrize("rows", [4, 70])
def test_orders_favour_no_place_and_no_neighbour(rows):
    orders = np.array(
        [reference.order(settings(rows), State(epoch=epoch)) for epoch in range(3000)], int
    )
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 1e-3
    assert stats.chisquare(np.bincount((np.diff(orders) % rows)[:, ::3].ravel())[1:]).pvalue > 1e-3


def test_dropout_keeps_units_independently():
    masks = np.array(
        [reference.kept(settings(drop_threshold=2**30), State(steps=k), 64, 64) for k in range(100)]
    )
    centred = (masks - 0.75) / np.sqrt(0.75 * 0.25)
    limit = 4 / np.sqrt(masks.size)
    assert abs(centred.mean()) < limit
    assert all(abs((centred * np.roll(centred, 1, axis)).mean()) < limit for axis in range(3))
