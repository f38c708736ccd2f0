import numpy as np
import pytest

from mcdcli.evaluation.assessment import assess
from mcdcli.evaluation.conclusions import conclusions, share_text
from mcdcli.metrics.outcomes import Outcomes


def verdict(dropout_skill, plain_skill, count=1200, error=0.15):
    """A skill is how many standard deviations a mistake stands out by."""
    random = np.random.default_rng(0)
    wrong = random.random(count) < error
    outcomes, noise = (
        Outcomes(wrong * 1.0, {"nll": wrong + 0.1}, np.full(count, 0.9)),
        random.normal(size=count),
    )
    measures = {"std": noise + dropout_skill * wrong, "entropy": random.normal(size=count)}
    found = assess(outcomes, outcomes, measures, noise + plain_skill * wrong, 0)
    return found, " ".join(
        conclusions(found | {"task": "multiclass", "items": count, "mistakes": int(wrong.sum())})
    )


@pytest.mark.parametrize(
    ("skills", "said"),
    [
        ((2, 1), ["finds this model's mistakes", "by std, the best measure", "Dropout helps here"]),
        (
            (2, 2),
            ["finds this model's mistakes", "dropout adds nothing here: these items show no difference"],
        ),
        ((1, 2), ["dropout adds nothing here: one plain pass does better"]),
        ((0, 0), ["No measure is shown to find", "dropout adds nothing here"]),
    ],
)
def test_the_verdict_follows_the_truth(skills, said):
    words = verdict(*skills)[1]
    assert all(each in words for each in said), words
    assert "too few" not in words


def test_few_mistakes_are_called_few():
    assert "too few to trust" in verdict(2, 2, count=40)[1]


def test_with_no_mistake_nothing_is_claimed_and_perfection_has_an_interval():
    found, words = verdict(2, 2, count=30, error=0)
    assert "cannot show" in words
    assert found["measures"]["std"]["error_auroc"] is None
    assert found["accuracy_interval"] == pytest.approx(
        [0.8843, 1], abs=1e-4
    )  # Clopper and Pearson's, 30 of 30


def test_nearly_all_never_reads_as_all():
    assert [share_text(each) for each in (0.5, 0.9996, 0.99999, 1)] == ["50.0%", "99.96%", "99.999%", "100%"]
