"""-T auto, --stop-early and --only-dropout."""

import json
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.sampling.masks import MaskKey, draw_masks
from tests.inputs.encoding.census import saved, scored, seeded
from tests.scenes import DIABETES, DIABETICS, DIGITS, IMAGES, put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def deep(classes=3, trunk=12):
    """Dropout everywhere. Its last layer is scaled up, so that most items are sure."""
    layers = (
        nn.Linear(4, trunk),
        nn.Tanh(),
        nn.Linear(trunk, 48),
        nn.Dropout(0.1),
        nn.Linear(48, 48),
        nn.Dropout(0.2),
    )
    network = nn.Sequential(*layers, nn.Linear(48, classes), nn.Softmax(1) if classes > 1 else nn.Sigmoid())
    with torch.no_grad():
        network[-2].weight *= 60
    return network


def shallow(width):
    return nn.Sequential(
        nn.Linear(4, width), nn.Linear(width, 8), nn.Dropout(0.5), nn.Linear(8, 2), nn.Softmax(1)
    )


def model_of(make, folder, *arguments, format="onnx"):
    folder.mkdir(exist_ok=True)
    return saved(seeded(make, *arguments), (torch.zeros(2, 4),), format, folder, ["x"])


def table(count, seed=0):
    x = np.random.default_rng(seed).normal(0, 2, (count, 4)).round(3)
    return pd.DataFrame(x, columns=list("abcd")).assign(id=[f"R{at}" for at in range(count)])


def rows_as_array(rows):
    return rows[list("abcd")].to_numpy(np.float32)


@pytest.fixture(scope="module")
def dear(tmp_path_factory):
    return model_of(deep, tmp_path_factory.mktemp("dear"))


def stopped_by_hand(passes, cutoff=0.5):
    """(T, K) of one item -> how many it gets. K is 1 for a binary task."""
    for count in (look for look in (4, 8, 16) if look < len(passes)):
        mean = passes[:count].mean(axis=0)
        best = mean.argmax()
        doubt = 1 - mean[best]
        if len(mean) == 1:
            odds = mean[0] / max(1 - mean[0], 1e-300) * (1 - cutoff) / cutoff
            doubt = max(min(mean[0], 1 - mean[0]), min(odds, 1) / (1 + odds))
        if max(passes[:count, best].std(), doubt / 2) < 0.0025 * count:
            return count
    return len(passes)


@pytest.mark.parametrize(
    ("classes", "trunk", "settings"),
    [(3, 12, {}), (3, 12, {"passes": 6}), (3, 4000, {"passes": 50}), (1, 12, {}), (1, 12, {"cutoff": 0.05})],
)
def test_stopping_matches_a_loop_over_single_items(classes, trunk, settings, tmp_path):
    """With the wide trunk, stopped items stay in the batch, since leaving them out would run it again."""
    model, rows = model_of(deep, tmp_path, classes, trunk), table(150)
    every = mcdcli.Scorer(model, stop_early=True, **settings).sample(rows_as_array(rows))
    counts = [stopped_by_hand(every[:, at], settings.get("cutoff", 0.5)) for at in range(len(rows))]
    found = scored(model, rows, stop_early=True, per_pass=True, **settings)
    assert list(found["passes"]) == counts and len(set(counts)) >= 2 and found.columns[-2] == "passes"
    for at, count in enumerate(counts):
        own = every[:count, at, every[:count, at].mean(axis=0).argmax()]
        np.testing.assert_allclose(
            found.loc[at, ["mean", "std"]].astype(float), [own.mean(), own.std()], atol=1e-5
        )
        np.testing.assert_allclose(found.filter(like="pass_").loc[at].dropna(), own, atol=1e-4)


def test_a_score_depends_on_neither_batch_nor_order_nor_threshold_nor_format(dear, tmp_path):
    rows, figures = table(60), ["mean", "std", "passes"]
    expected = scored(dear, rows, stop_early=True)[figures]
    others = [
        scored(dear, rows, stop_early=True, batch_size=1, threshold="std=0.001"),
        scored(dear, rows[::-1], stop_early=True, batch_size=7)[::-1],
        scored(model_of(deep, tmp_path, format="scripted"), rows, stop_early=True, engine="torch"),
    ]
    for other in others:
        np.testing.assert_allclose(other[figures], expected, atol=1e-4)


def test_stopped_items_are_not_run_again(dear, monkeypatch):
    from mcdcli.models.calls import Batch

    scorer, run, done = mcdcli.Scorer(dear, stop_early=True), Batch.run, []
    scorer.score(rows_as_array(table(1)))
    monkeypatch.setattr(Batch, "run", lambda *given: done.append(run(*given)) or done[-1])
    found = scorer.score(rows_as_array(table(200)))
    assert sum(each.shape[0] * each.shape[1] for each in done) <= 1.02 * found.passes.sum() < 0.8 * 200 * 20


def test_each_round_is_stratified_and_is_none_of_a_whole_runs_masks():
    first, second, whole = (
        np.stack(list(draw_masks(MaskKey(0, 4, 0, 0, 500, 0.25, part)))) for part in [(0, 1), (0, 2), ()]
    )
    assert (first.sum(axis=0) == 3).all() and (first != second).any() and (first != whole).any()


def test_an_ensembles_members_stop_together(dear, tmp_path):
    other = model_of(lambda: deep()[:3] + deep()[4:5] + deep()[6:], tmp_path)
    for member in (dear, other):
        found = scored(dear, table(80), stop_early=True, ensemble=[member])
        assert {8, 40} <= set(found["passes"]) <= {8, 16, 32, 40}


def test_a_failed_row_has_no_passes_and_a_count_is_a_whole_number(dear, cli, tmp_path):
    file = put(tmp_path / "t.csv", "a,b,c,d\n9,9,9,9\n1,,1,1\n")
    result = cli("score", dear, file, "--stop-early")
    scored_row, failed = rows_of(result.stdout)
    assert "can hide a rare dissenting pass" in result.stderr
    assert scored_row["passes"] in ("4", "8", "16", "20") and failed["passes"] == ""


def labelled(model, count):
    rows = table(count, seed=1)
    noisy = rows.assign(a=rows["a"] + np.random.default_rng(2).normal(0, 0.7, count))
    return rows.assign(label=scored(model, noisy)["prediction"])


@pytest.mark.parametrize("temperature", [False, True])
def test_calibration_sees_the_figures_that_scoring_will(dear, temperature, tmp_path, monkeypatch):
    from mcdcli.calibration import search

    rows, seen, real = labelled(dear, 900), [], search.certify
    monkeypatch.setattr(search, "certify", lambda *given: seen.append(real(*given)) or seen[0])
    options = {"max_error": 0.2, "temperature": temperature, "passes": "auto", "stop_early": True}
    mcdcli.calibrate(dear, rows, "label", output=tmp_path / "p.toml", **options)
    policy = tomllib.loads((tmp_path / "p.toml").read_text())
    assert (policy["passes"], policy["stop-early"]) == (20, True)
    assert (policy["policy"]["temperature"] != 1) == temperature
    found = scored(dear, rows, config=tmp_path / "p.toml", passes="auto")
    np.testing.assert_allclose(found["std"], seen[0].verdict.figures.values["std"][:, 0], atol=1e-5)
    np.testing.assert_array_equal(found["passes"], seen[0].verdict.figures.pass_count)
    assert mcdcli.evaluate(dear, rows, "label", passes="auto")["passes"] == 20


def test_a_policy_made_without_them_refuses_these_flags(dear, tmp_path):
    mcdcli.calibrate(dear, table(200), output=tmp_path / "p.toml", refer_rate=0.5)
    for flag in ({"passes": "auto"}, {"stop_early": True}, {"only_dropout": "last"}):
        with pytest.raises(mcdcli.UsageError, match="would void its guarantee"):
            mcdcli.score(dear, table(2), config=tmp_path / "p.toml", **flag)


@pytest.mark.parametrize(("width", "passes"), [(100, 20), (500, 24), (5000, 231), (30_000, 1000)])
def test_auto_adds_under_a_tenth_to_the_work(width, passes, tmp_path):
    """The trunk has 12 multiplications a unit, and a pass 16, with 8 for its mask and 2 for its outputs."""
    once, each = 12 * width, 26
    assert passes in (20, 1000) or (passes - 1) * each < (once + each) / 10 <= passes * each
    model = model_of(shallow, tmp_path, width)
    expected = scored(model, table(3), passes=passes)
    assert scored(model, table(3), passes="auto", output=tmp_path / "r.csv").equals(expected)
    assert json.loads((tmp_path / "r.csv.record").read_text())["basis"].get("passes", 20) == passes
    facts = mcdcli.inspect(model, passes="auto")
    assert (facts["passes"], facts["cost"]) == (passes, pytest.approx((once + passes * each) / (once + each)))


def test_auto_never_stops_early_where_passes_are_costly(dear):
    found = scored(dear, table(200), passes="auto")
    assert "passes" not in found and found.equals(scored(dear, table(200)))
    assert scored(dear, table(200), passes="auto", stop_early=True)["passes"].min() == 4


def test_a_regression_cannot_stop_early():
    with pytest.raises(mcdcli.UsageError, match="no rule for a regression"):
        mcdcli.score(DIABETES, DIABETICS, stop_early=True)
    with pytest.raises(mcdcli.UsageError, match="first looks after 4 passes"):
        mcdcli.score(DIGITS, IMAGES, stop_early=True, passes=4)


def test_a_state_keeps_what_auto_came_to_and_a_new_threshold_needs_no_passes(dear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(count, **settings):
        return scored(
            dear, put("t.csv", table(count).to_csv(index=False)), incremental=True, output="r.csv", **settings
        )

    monkeypatch.setattr("mcdcli.sampling.budget.auto_passes", lambda _: 32)
    run(10, passes="auto", stop_early=True, per_pass=True)
    expected = scored(dear, table(30), passes="auto", stop_early=True, threshold="std=0.002")
    monkeypatch.setattr("mcdcli.sampling.budget.auto_passes", lambda _: 40)
    run(30, passes="auto", stop_early=True, per_pass=True)
    found = run(30, passes=32, stop_early=True, per_pass=True, threshold="std=0.002")
    assert list(found["passes"]) == list(expected["passes"]) and list(found["refer"]) == list(
        expected["refer"]
    )
    mcdcli.report("r.csv", "page.html")
    assert run(30, passes="auto", stop_early=True, rescore=True)["passes"].max() == 40
    run(30, rescore=True)
    with pytest.raises(mcdcli.UsageError, match="--passes was 20 and is now auto"):
        run(31, passes="auto")


def test_a_rescoring_that_was_cut_short_binds_no_other_command_to_its_passes(tmp_path, monkeypatch):
    from mcdcli.scoring.incremental import update

    monkeypatch.chdir(tmp_path)
    model, rows = model_of(shallow, tmp_path, 500), put("t.csv", table(5).to_csv(index=False))

    def run(model, **settings):
        return scored(model, rows, passes="auto", incremental=True, output="r.csv", **settings).query(
            "current"
        )

    def cut_short():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(update, "publish", mock.Mock(side_effect=KeyboardInterrupt))
            run(model, rescore=True)

    expected = run(model)["std"]
    cut_short()
    with monkeypatch.context() as patch:  # the same command goes on, though auto would now come to 20
        patch.setattr("mcdcli.sampling.budget.MOST_PASSES", 20)
        assert list(run(model, rescore=True)["std"]) == list(expected)
    cut_short()
    wider = model_of(shallow, tmp_path / "wider", 5000)
    expected = scored(wider, rows, passes=231)["std"]
    for found in (run(wider, rescore=True), run(wider)):
        np.testing.assert_allclose(found["std"], expected, atol=1e-6)


def test_calibrating_anew_from_a_policy_lets_auto_choose_anew(dear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cheap = model_of(shallow, tmp_path, 5000)

    def stored(model, output="new.toml", **settings):
        mcdcli.calibrate(model, table(200), output=output, refer_rate=0.5, **settings)
        policy = tomllib.loads(Path(output).read_text())
        return policy["passes"], policy["stop-early"]

    assert stored(dear, "old.toml", passes="auto") == stored(dear, config="old.toml") == (20, False)
    assert len(scored(dear, table(2), config="new.toml", passes="auto")) == 2
    assert stored(cheap, config="old.toml") == stored(cheap, config="old.toml", passes="auto") == (231, False)
    assert stored(dear, config="old.toml", passes=50) == (50, False)
    put("edited.toml", Path("old.toml").read_text().replace("passes = 20", "passes = 40"))
    assert stored(cheap, config="edited.toml") == (40, False)
    stored(dear, "asked.toml", passes="auto", stop_early=True)
    assert stored(cheap, config="asked.toml") == (231, True)


def test_only_dropout_is_refused_just_where_it_changes_no_member(dear, tmp_path):
    single = model_of(lambda: nn.Sequential(*(each for at, each in enumerate(deep()) if at != 3)), tmp_path)
    found = scored(dear, table(9), ensemble=[single], only_dropout="last")
    expected = scored(single, table(9), ensemble=[single])
    np.testing.assert_allclose(found[["mean", "std"]], expected[["mean", "std"]], atol=1e-4)
    with pytest.raises(mcdcli.UsageError, match="keeps the ensemble's 2 sites"):
        mcdcli.score(single, table(1), ensemble=[single], only_dropout="last")
    with pytest.raises(mcdcli.UsageError, match="keeps the model's only site"):
        mcdcli.inspect(single, only_dropout="last")


@pytest.mark.parametrize("flag", [{"passes": "auto"}, {"stop_early": True}, {"only_dropout": "last"}])
def test_they_are_refused_where_no_dropout_runs(flag, tmp_path):
    one, other = (
        model_of(lambda width: shallow(width)[:2] + shallow(width)[3:], tmp_path / str(width), width)
        for width in (5, 6)
    )
    with pytest.raises(mcdcli.UsageError, match=r"without dropout.*remove it"):
        mcdcli.score(one, table(1), ensemble=[other], **flag)
    with pytest.raises(mcdcli.UsageError, match="these passes have been run"):
        mcdcli.summarize(np.full((3, 1, 2), 0.5), **flag)


def test_inspect_suggests_the_flag_that_suits(dear, cli):
    assert "-T auto gives" in cli("inspect", DIGITS).stdout
    shown = cli("inspect", dear, "-T", 50).stdout
    assert "50 passes cost" in shown and "--stop-early" in shown and "--only-dropout last" in shown


@pytest.mark.parametrize("format", ["onnx", "scripted", "pt2"])
def test_only_the_chosen_sites_stay_live(format, tmp_path):
    model = model_of(deep, tmp_path, format=format)
    first, last = (site["name"] for site in mcdcli.inspect(model)["dropout_sites"])
    for asked, off in (("last", 3), (last, 3), (first, 5)):

        def without(off=off):
            network = deep()
            network[off] = nn.Identity()
            return network

        expected = scored(model_of(without, tmp_path / "alone"), table(9))
        found = scored(model, table(9), only_dropout=asked)
        np.testing.assert_allclose(found[["mean", "std"]], expected[["mean", "std"]], atol=1e-4)
    assert mcdcli.inspect(model, only_dropout="last")["cost"] < mcdcli.inspect(model)["cost"] / 4
    with pytest.raises(mcdcli.UsageError, match="knows no site 'lost'; the nearest is last"):
        mcdcli.score(model, table(1), only_dropout="lost")
    with pytest.raises(mcdcli.UsageError, match="keeps the model's 2 sites, and so does nothing"):
        mcdcli.score(model, table(1), only_dropout=[first, "last"])
