import pytest

from numbann import Network
from numbann.kernels.merging import plan_merging


@pytest.mark.parametrize(
    ("sizes", "activation", "rows", "merges", "left"),
    [
        ([4, 100, 100, 2], "identity", 712, [(100, 2), (4, 2)], [(4, 2)]),
        ([2, 100, 100, 4], "identity", 712, [(2, 100), (2, 4)], [(2, 4)]),
        ([4, 50, 9, 2], ["identity", "relu"], 712, [(4, 9)], [(4, 9), (9, 2)]),
        ([100, 2, 100], "identity", 712, [], [(100, 2), (2, 100)]),  # merging would add work
        ([4, 100, 100, 2], "identity", 1, [], [(4, 100), (100, 100), (100, 2)]),
    ],
)
def test_layers_merge_from_the_narrow_end_when_it_pays(sizes, activation, rows, merges, left):
    merging = plan_merging(Network(sizes, activation)._model, rows)
    assert [merge.merged[:2] for merge in merging.merges] == merges
    assert [layer[:2] for layer in merging.layers] == left
