import numpy as np
import pytest

from mcdcli.cases.grouping import Cases
from mcdcli.checks.envelope import upper_limits

KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "long tails": lambda random, shape: random.lognormal(0, 1.5, shape),
    "mostly zero": lambda random, shape: (random.random(shape) < 0.1) * random.exponential(size=shape),
    "rare flags": lambda random, shape: 1.0 * (random.random(shape) < 0.003),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("items", "columns"), [(30, 3), (300, 3), (30, 3000), (300, 3000)])
def test_the_rate_holds_for_all_quantities_together(kind, items, columns):
    random, shares = np.random.default_rng(0), []
    new = KINDS[kind](random, (500, columns))
    for _ in range(40 if columns == 3 or items == 30 else 3):
        shares.append((new > upper_limits(KINDS[kind](random, (items, columns)), 0, 0.02)).any(axis=1).mean())
    assert np.mean(shares) <= 0.025


def test_the_rate_is_used():
    random = np.random.default_rng(0)
    limits = upper_limits(random.normal(size=(3000, 10)), 0, 0.05)
    assert 0.035 < (random.normal(size=(20_000, 10)) > limits).any(axis=1).mean() < 0.055


def test_neither_a_long_tail_nor_a_typing_error_blinds_the_other_limits():
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(size=(500, 2)), random.lognormal(0, 2, 500), np.full(500, 7.0)])
    values[0, 1] = 9999
    plain, mistyped, _, constant = upper_limits(values, 0, 0.02)
    assert 2 < plain < 5.5 and 2 < mistyped < 5.5 and constant == 7


def test_the_rate_holds_where_the_items_of_a_case_are_alike():
    random, of_item = np.random.default_rng(0), np.tile(np.arange(100), 5)
    new, shares = random.normal(size=(1000, 6)), []
    for _ in range(30):
        values = random.normal(size=(100, 6))[of_item]
        shares.append((new > upper_limits(values, 0, 0.02, Cases(of_item))).any(axis=1).mean())
    assert np.mean(shares) < 0.025
    one_case = Cases(np.zeros(500, int))
    assert (upper_limits(values, 0, 0.02, one_case) == upper_limits(values, 0, 0.02)).all()
