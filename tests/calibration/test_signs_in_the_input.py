"""Columns of the input that show it to be no fair sample."""

import pandas as pd
import pytest

import mcdcli
from tests.labelled_study import FEATURES, binary_study


@pytest.mark.parametrize(
    ("column", "void", "fair", "words"),
    [
        ("refer", [False] * 300, [False, False, True] * 100, "only items that were let through"),
        ("CaseID", list(range(150)) * 2, range(300), "several items into one case"),
        ("case-id", list(range(150)) * 2, range(300), "several items into one case"),
    ],
)
def test_a_column_that_voids_the_promise_is_refused(tmp_path, column, void, fair, words):
    study, policy = binary_study(tmp_path, 300), tmp_path / "p.toml"

    def calibrate(cells):
        frame = pd.read_csv(study.table).assign(**{column: cells})
        mcdcli.calibrate(study.model, frame, output=policy, refer_rate=0.3, features=FEATURES)

    with pytest.raises(mcdcli.UsageError, match=words):
        calibrate(void)
    assert not policy.exists()
    calibrate(fair)
    assert policy.exists()
