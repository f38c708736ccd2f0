"""The guarantees, by simulation in populations whose true risk is known."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks import choosing, guarantees
from benchmarks.guarantees import (
    BINARY,
    SCENARIOS,
    classifier,
    least_possible,
    logistic,
    simulate,
    sure_misses,
)
from mcdcli.calibration import fitting, risk_control, workloads
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import certify, fit
from mcdcli.calibration.shortfall import TargetOutOfReach
from mcdcli.calibration.targets import Target
from mcdcli.errors import McdcliWarning
from mcdcli.sampling.parts import take
from mcdcli.settings import Policy, Settings

TRIALS = 120
MOST_BROKEN = stats.binom.ppf(0.99, TRIALS, 0.05) / TRIALS  # what a true 5% stays within


def run(population, which, target, settings=None, truth=None, labelled=True):
    truth = population.truth[which] if truth is None else truth
    truth = truth if labelled else None
    sample = Sample.of(take(population.sampled, which), truth, population.task, unlabelled=guarantees.COLUMNS)
    return certify(fit(sample, settings or Settings(), target, Policy(("",), 1)))


def drawn(count, seed=0):
    return np.random.default_rng(seed).integers(guarantees.SIZE, size=count)


@pytest.mark.parametrize("population", [classifier, logistic])
def test_the_populations_are_as_described(population):
    figures, truth = population().sampled.figures, population().truth
    wrong = figures.predicted != truth
    assert wrong.mean() == pytest.approx(0.10, abs=0.004)
    assert roc_auc_score(wrong, figures.values["least_confidence"]) == pytest.approx(0.86, abs=0.007)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_promise_is_broken_no_more_often_than_its_confidence_allows(scenario):
    result = simulate(scenario, TRIALS)
    assert result.broken <= MOST_BROKEN
    if "everywhere" not in scenario.name and scenario.labels >= 500:
        assert result.certified > 0.95
    if scenario in SCENARIOS[:3]:
        assert result.referred - least_possible(scenario) <= 0.10


def test_the_simulation_catches_a_threshold_that_only_fits_the_sample(monkeypatch):
    monkeypatch.setattr(
        risk_control, "p_value", lambda failures, trials, rate: 1.0 * (failures > rate * trials)
    )
    assert simulate(SCENARIOS[0], 40).broken > 0.25


@pytest.mark.parametrize(
    "scenario", [choosing.SCENARIOS[6], choosing.SCENARIOS[9]], ids=lambda each: each.name
)
def test_picking_a_row_of_the_table_keeps_its_promise(scenario):
    shares = choosing.broken_shares(choosing.tables(scenario, trials := 40 if scenario.by_group else 150))
    del shares["Any row"]
    assert max(shares.values()) <= stats.binom.ppf(0.99, trials, 0.05) / trials


def test_the_simulation_catches_bounds_that_each_take_the_whole_risk(monkeypatch):
    monkeypatch.setattr(workloads, "SHARES", dict.fromkeys(workloads.SHARES, 1))
    assert choosing.broken_shares(choosing.tables(choosing.SCENARIOS[6], 100))["Lowest error promised"] > 0.11


def test_the_measure_is_chosen_by_its_workload_under_the_target():
    """The usual measure ranks all mistakes better, but is surest of one kind of miss."""
    population, random = classifier(error=0.3, auroc=0.95), np.random.default_rng(0)
    values, wrong = (
        population.sampled.figures.values,
        population.sampled.figures.predicted != population.truth,
    )
    missed = wrong & (population.truth == 1)
    hidden = np.where(missed & (random.random(wrong.shape) < 0.25), 0, values["least_confidence"])
    even = random.random(wrong.shape) + 0.6 * missed
    values = {name: even if name == "std" else hidden for name in values} | {"mean": values["mean"]}
    sampled = replace(population.sampled, figures=replace(population.sampled.figures, values=values))
    population = replace(population, sampled=sampled)
    assert run(population, drawn(3000), Target(max_miss=0.05)).measure == "std"
    assert run(population, drawn(3000), Target(max_error=0.1)).measure == "least_confidence"
    with pytest.raises(TargetOutOfReach, match="--measure std looks able to") as refusal:
        run(population, drawn(3000), Target(max_miss=0.05, measure="least_confidence"))
    assert "no number of labels" not in str(refusal.value)


def test_a_second_opinion_is_not_passed_over_for_a_measure_that_hides_its_worst_misses():
    target = Target(max_miss=0.1, second_opinion=True, input_checks=0)
    assert {run(sure_misses(), drawn(600, seed), target).measure for seed in range(10)} == {"risk"}


def test_nothing_that_is_fitted_depends_on_the_tested_items():
    which, target = drawn(1500), Target(max_error=0.1, temperature=True, novelty=0.05, second_opinion=True)
    first = run(logistic(), which, target)
    tested = np.argsort(np.random.PCG64(0).random_raw(1500))[first.split.set_aside :]
    which[tested] = drawn(len(tested), seed=1)
    second = run(logistic(), which, target)
    assert first.evidence != second.evidence
    assert first.measure == second.measure
    assert first.settings.policy.temperature == second.settings.policy.temperature
    assert first.settings.policy.checks["novelty"].limit == second.settings.policy.checks["novelty"].limit
    assert np.array_equal(first.checks[0].covariance, second.checks[0].covariance)
    assert first.settings.policy.checks["range"] == second.settings.policy.checks["range"]
    np.testing.assert_equal(first.checks[1].save(), second.checks[1].save())


def test_the_evidence_is_of_the_whole_rule():
    which = drawn(2000)
    result = run(
        classifier(),
        which,
        Target(max_error=0.03, max_miss=0.05, novelty=0.05),
        Settings(refer_class=("ill",)),
    )
    tested = np.argsort(np.random.PCG64(0).random_raw(2000))[result.split.set_aside :]
    kept, ill = ~result.verdict.referred[tested], classifier().truth[which][tested, 0] == 1
    assert set(result.verdict.reason.decode()) == {"", "range", "novel", "class", "uncertain"}
    assert result.evidence == {
        "max_error": ((kept & ill).sum(), kept.sum()),
        "max_miss": ((kept & ill).sum(), ill.sum()),
    }


def test_a_model_that_is_good_enough_gets_no_threshold():
    result = run(classifier(), drawn(1000), Target(max_error=0.2, input_checks=0))
    assert result.settings.threshold == ()
    assert result.settings.policy.calibration_referred == 0


def test_a_faultless_model_needs_little_more_than_the_least_possible_labels():
    right = classifier().sampled.figures.predicted[:70]
    assert (
        run(
            classifier(), np.arange(70), Target(max_error=0.05, measure="std"), truth=right
        ).settings.threshold
        == ()
    )


@pytest.mark.parametrize(
    "target",
    [
        Target(max_error=0.05),
        Target(max_miss=0.02),
        Target(max_error=0.05, max_miss=0.02),
        Target(refer_rate=0.01),
    ],
)
def test_the_number_of_labels_that_is_asked_for_mostly_suffices(target):
    sufficed, labelled = [], not target.refer_rate  # with labels, a workload always gets a policy
    for seed in range(30):
        try:
            run(classifier(), drawn(100, seed), target, labelled=labelled)
        except TargetOutOfReach as refusal:
            assert refusal.needed > 100 and f"about {refusal.needed:,} would be needed" in str(refusal)
            try:
                more = drawn(refusal.needed, seed + 100)
                sufficed.append(bool(run(classifier(), more, target, labelled=labelled)))
            except TargetOutOfReach:
                sufficed.append(False)
    assert len(sufficed) > 20 and np.mean(sufficed) > 0.6


@pytest.mark.parametrize(
    ("population", "target", "classes"),
    [
        (lambda: classifier(error=0.3, auroc=0.5), Target(max_error=0.05), ()),
        (classifier, Target(refer_rate=0.1), ("ill",)),
        (classifier, Target(max_error=0.05), ("ill", "well")),
    ],
)
def test_where_no_number_of_labels_would_do(population, target, classes):
    with pytest.raises(TargetOutOfReach, match=r"[Nn]o number of labels would do"):
        run(population(), drawn(2000), target, Settings(refer_class=classes))


def test_too_few_items_for_a_novelty_rate_are_warned_of():
    with pytest.warns(McdcliWarning, match="needs 200 items.*about 2.0%"):
        run(classifier(), drawn(100), Target(refer_rate=0.3, novelty=0.01))


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logit = random.normal(0, 2, 5000)
    truth = (random.random(5000) < expit(logit))[:, None] * 1
    assert fitting.fit_temperature(expit(3 * logit)[None, :, None], truth, BINARY) == pytest.approx(
        3, rel=0.1
    )


def test_tau_is_the_precision_of_what_the_passes_leave_unexplained():
    random = np.random.default_rng(0)
    passes = random.normal(size=(100, 1500, 2))
    truth = random.normal(size=(1500, 2)) + random.normal(0, [2, 5], (1500, 2))
    assert fitting.fit_tau(passes, truth) == pytest.approx([1 / 4, 1 / 25], rel=0.12)


def test_the_better_measure_is_chosen():
    population = classifier()
    values = population.sampled.figures.values
    swapped = values | {"std": values["least_confidence"]}
    swapped |= {name: values["std"] for name in values if name not in ("mean", "std")}
    sampled = replace(population.sampled, figures=replace(population.sampled.figures, values=swapped))
    assert run(replace(population, sampled=sampled), drawn(5000), Target(max_error=0.05)).measure == "std"


def test_the_input_checks_never_cost_a_policy():
    def certifies(which, target):
        try:
            with warnings.catch_warnings(action="ignore"):
                return run(classifier(), which, target).settings.policy
        except TargetOutOfReach:
            return None

    found = [
        [certifies(drawn(300, seed), Target(max_error=0.05, input_checks=rate)) for rate in (None, 0)]
        for seed in range(60)
    ]
    assert all((one is None) == (other is None) for one, other in found)
    assert 5 < sum(one is not None and "range" in one.checks for one, _ in found) < 55


def test_checks_that_would_pass_the_budget_are_loosened():
    population, which = classifier(), drawn(400)
    cells = population.sampled.signals["range"].copy()
    cells[which[np.argsort(np.random.PCG64(0).random_raw(400))[100:130]]] += 60
    odd = replace(population, sampled=replace(population.sampled, signals={"range": cells}))
    with pytest.warns(McdcliWarning, match="use up all"):
        result = run(odd, which, Target(refer_rate=0.05, measure="std"))
    assert result.settings.threshold == ()
    assert stats.binom.cdf(*result.evidence["refer_rate"], 0.05) <= 0.05
