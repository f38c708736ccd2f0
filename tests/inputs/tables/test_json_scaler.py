"""--scaler as JSON gives what the same figures give as CSV."""

import json

import pytest

from tests.models import graphs
from tests.scenes import assert_same_rows, put, rows_of

NAMES, MEAN, SCALE = ["a", "b", "c", "d"], [1, -2, 0.5, 4], [2, 1, 0.25, 8]
ROWS = list(zip(NAMES, MEAN, SCALE, strict=True))


@pytest.fixture
def score(cli, tmp_path):
    model = graphs.write(tmp_path)
    table = put(tmp_path / "x.csv", "id,a,b,c,d\nr,1,2,3,4\ns,0,-1,0.5,9\n")
    turned = put(tmp_path / "y.csv", "id,d,c,b,a\nr,4,3,2,1\ns,9,0.5,-1,0\n")

    def run(document, *flags, shuffled=False):
        scaler = put(tmp_path / "s.json", document if isinstance(document, str) else json.dumps(document))
        given = ("--scaler", scaler) if document else ()
        return cli("score", model, turned if shuffled else table, "--task", "multiclass", *given, *flags)

    run.wanted = rows_of(run(None, "--input-mean", "1,-2,0.5,4", "--input-std", "2,1,0.25,8").stdout)
    return run


@pytest.mark.parametrize(
    "document",
    [
        {"features": NAMES, "mean": MEAN, "scale": SCALE},
        {"feature_names_in_": NAMES, "mean_": MEAN, "scale_": SCALE, "var_": [9] * 4, "with_mean": True},
        {
            "mean": dict(zip(NAMES, MEAN, strict=True)),
            "std": dict(zip(NAMES[::-1], SCALE[::-1], strict=True)),
        },
        {name: {"mean": mean, "scale": scale} for name, mean, scale in ROWS},
        [{"feature": name, "mean": mean, "scale": scale} for name, mean, scale in ROWS],
    ],
)
def test_names_order_the_columns(score, document):
    assert_same_rows(rows_of(score(document, shuffled=True).stdout), score.wanted)


def test_without_names_the_figures_follow_the_features(score):
    document = {"mean": MEAN, "scale": SCALE}
    assert_same_rows(rows_of(score(document).stdout), score.wanted)
    assert_same_rows(rows_of(score(document, "--features", "a,b,c,d", shuffled=True).stdout), score.wanted)


def test_a_mean_that_was_not_applied(score):
    found = score({"features": NAMES, "mean": MEAN, "scale": SCALE, "with_mean": False})
    assert_same_rows(rows_of(found.stdout), rows_of(score(None, "--input-std", "2,1,0.25,8").stdout))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"min_": MEAN, "scale_": SCALE}, "no list called mean"),
        ({"mean": MEAN, "scale": SCALE[:3]}, "4 means and 3 scales"),
        ({"mean": MEAN[:3], "scale": SCALE[:3]}, "3"),
        ({"features": NAMES, "mean": MEAN, "scale": [1, 0, 1, 1]}, "scale of b takes a number above 0"),
        ({"mean": [1, None, 1, 1], "scale": SCALE}, "mean of feature 2"),
        ({"features": ["a", "a", "b", "c"], "mean": MEAN, "scale": SCALE}, "'a' twice"),
        ('{"mean": [1,', "not valid JSON"),
    ],
)
def test_a_faulty_scaler_is_refused(score, document, cause):
    done = score(document)
    assert done.exit_code == 2 and "--scaler" in done.stderr and cause in " ".join(done.stderr.split())
