import hashlib

import numpy as np
import pytest

from mcdcli.sampling.masks import MASK_VERSION, MaskKey, draw_masks, masks_differ


def masks(seed=0, passes=20, member=0, site=0, units=1000, rate=0.3):
    return np.stack(list(draw_masks(MaskKey(seed, passes, member, site, units, rate))))


def test_the_masks_of_a_seed_never_change():
    """Users' thresholds depend on these bits."""
    assert MASK_VERSION == 1
    assert ["".join(map(str, row.astype(int))) for row in masks(passes=4, units=9, rate=0.4)] == [
        "100110001",
        "011001100",
        "010111011",
        "101100110",
    ]
    many = masks(seed=7, passes=50, member=1, site=2, units=4097, rate=0.15)
    assert hashlib.sha256(np.packbits(many).tobytes()).hexdigest()[:16] == "16803e7b08bf367e"


@pytest.mark.parametrize(("rate", "passes"), [(0.5, 20), (0.1, 30), (0.33, 20), (0.02, 20), (0.9, 7)])
def test_each_unit_is_dropped_in_the_floor_or_ceiling_of_its_share(rate, passes):
    drops = (~masks(passes=passes, rate=rate, units=20_000)).sum(axis=0)
    assert np.abs(drops - rate * passes).max() < 0.999
    assert drops.mean() == pytest.approx(rate * passes, abs=0.015)


def test_each_pass_is_an_exact_dropout_draw():
    dropped = ~masks(passes=7, units=100_000)
    np.testing.assert_allclose(dropped.mean(axis=1), 0.3, atol=0.006)
    np.testing.assert_allclose((dropped[:, ::2] & dropped[:, 1::2]).mean(axis=1), 0.09, atol=0.006)


@pytest.mark.parametrize("change", [{"seed": 1}, {"seed": 2**40}, {"member": 1}, {"site": 1}])
def test_each_part_of_the_key_gives_independent_masks(change):
    assert (masks() == masks(**change)).mean() == pytest.approx(0.58, abs=0.02)


def test_masks_differ_agrees_with_looking():
    keys = [MaskKey(seed, 2, 0, 0, 3, 0.1) for seed in range(40)]
    looked = [len(np.unique(np.stack(list(draw_masks(key))), axis=0)) > 1 for key in keys]
    assert list(map(masks_differ, keys)) == looked
    assert any(looked) and not all(looked)
