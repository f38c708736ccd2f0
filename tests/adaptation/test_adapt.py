"""What `adapt` gains, says and writes, for each task."""

import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy.special import softmax

import mcdcli
from mcdcli import McdcliError, UsageError
from tests.adaptation.shifted import GRADES, items, model_for, plain_outputs, saved
from tests.labelled_study import FEATURES, said

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def answers(model, frame):
    return np.array(mcdcli.score(model, frame)["prediction"].to_pylist())


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_it_gains_on_new_items_about_what_it_says(task):
    model = model_for(task)
    before = model.read_bytes(), model.with_suffix(".toml").read_bytes()
    found = mcdcli.adapt(model, items(model, task, 600), "label", output="new.onnx")

    fresh = items(model, task, 2000, seed=1)
    truth = fresh.label.replace("none", "") if task == "multilabel" else fresh.label
    old, new = ((answers(each, fresh) != truth).mean() for each in (model, "new.onnx"))
    assert new < old / 2.5
    assert (found["error_before"], found["error_after"]) == pytest.approx(
        (old, new), abs=0.075
    )  # three standard errors
    assert found["gain_interval"][0] < old - new < found["gain_interval"][1]
    assert (found["learnt_from"], found["set_aside"], found["files"]) == (300, 300, ["new.onnx", "new.toml"])
    assert before == (model.read_bytes(), model.with_suffix(".toml").read_bytes())


def test_a_regression_keeps_its_units_and_gets_honest_intervals():
    model = model_for("regression")
    found = mcdcli.adapt(model, items(model, "regression", 600), "label", output="new.onnx")
    fresh = items(model, "regression", 1000, seed=1)
    truth, rows = fresh.label.str.split(";", expand=True).astype(float), mcdcli.score("new.onnx", fresh)
    errors = np.stack([rows[f"mean_{at}"].to_numpy() - truth[at] for at in (0, 1)])
    assert np.sqrt((errors**2).mean()) == pytest.approx(found["error_after"], rel=0.2)
    assert found["error_after"] < 6 and found["error_before"] > 50  # the labels' own noise is 3
    assert (
        0.9
        < ((rows["lower_0"].to_numpy() < truth[0]) & (truth[0] < rows["upper_0"].to_numpy())).mean()
        < 0.99
    )


@pytest.mark.parametrize("coarse_share", [0, 0.5, 1])
def test_under_positive_a_label_is_a_class_or_a_side(coarse_share):
    model = model_for("multiclass", 'positive = "bad,worst"\n')
    frame, fresh = items(model, "multiclass", 500), items(model, "multiclass", 1000, seed=1)
    sides = np.where(frame.label.isin(GRADES[2:]), "positive", "negative")
    frame["label"] = np.where(np.arange(500) < coarse_share * 500, sides, frame.label)
    found = mcdcli.adapt(model, frame, "label", output="new.onnx")
    assert (found["task"], found["classes"]) == ("binary", list(GRADES))
    assert found["misses_after"] < found["misses_before"]
    assert ((answers("new.onnx", fresh) == "positive") != fresh.label.isin(GRADES[2:])).mean() < 0.09


def test_the_file_is_ordinary_onnx_with_real_dropout():
    model = model_for("multiclass")
    frame = items(model, "multiclass", 400)
    mcdcli.adapt(model, frame, "label", output="new.onnx")
    written = onnx.load("new.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert [node.op_type for node in written.graph.node].count("Dropout") == 1

    # The masks are stratified, so the passes' mean logit is that of the plain pass.
    passes = mcdcli.Scorer("new.onnx").sample(frame[FEATURES].to_numpy("float32")[:50])
    plain = softmax(plain_outputs("new.onnx", frame[FEATURES][:50]), axis=1)
    np.testing.assert_allclose(softmax(np.log(passes).mean(axis=0), axis=1), plain, atol=1e-4)
    assert passes.std(axis=0).max() > 0.05


def test_the_passes_agree_more_with_more_labels():
    model = model_for("regression")
    spreads = []
    for count in (100, 400, 1600):
        mcdcli.adapt(model, items(model, "regression", count), "label", output="new.onnx", set_aside=0)
        spreads.append(
            mcdcli.score("new.onnx", items(model, "regression", 200, seed=1))["epistemic"].to_numpy().mean()
        )
    assert spreads[0] > 2 * spreads[1] > 4 * spreads[2] > 0


def test_the_same_labels_and_seed_give_the_same_file(shell):
    model = model_for("binary")
    frame = items(model, "binary", 300)
    mcdcli.adapt(model, frame, "label", output="one.onnx")
    mcdcli.adapt(model, frame, "label", output="seed.onnx", seed=1)
    saved(frame.sample(frac=1, random_state=0), "shuffled.csv")
    assert shell("adapt", model, "shuffled.csv", "--labels", "label", "-o", "two.onnx").returncode == 0
    assert Path("one.onnx").read_bytes() == Path("two.onnx").read_bytes() != Path("seed.onnx").read_bytes()


def test_the_command_says_two_sentences_and_a_next_step_that_works(cli):
    model = model_for("binary")
    saved(items(model, "binary", 400), "the items.csv")
    done = cli("adapt", model, "the items.csv", "--labels", "label", "-o", "new.onnx")
    assert done.exit_code == 0 and done.stdout.replace("\n", " ").count(". ") == 2
    assert "95% interval" in said(done) and "200 more are set aside" in said(done)
    command = shlex.split(done.stderr.partition("Next: ")[2])
    assert command[:3] == ["mcdcli", "calibrate", "new.onnx"]
    assert json.loads(cli(*command[1:], "--json").stdout)["items"] == 200


def test_a_model_that_cannot_be_bettered_seldom_seems_to_gain():
    model = model_for("multiclass")
    frames = (items(model, "multiclass", 200, seed, shift=0, noise=1) for seed in range(20))
    # The interval allows 2.5%, at which three in twenty would happen once in a hundred times.
    assert sum(mcdcli.adapt(model, each, "label", output="new.onnx")["gained"] for each in frames) <= 2


def test_with_no_gain_nothing_is_written(cli):
    model = model_for("multiclass")
    saved(items(model, "multiclass", 300, shift=0, noise=1), "items.csv")
    done = cli("adapt", model, "items.csv", "--labels", "label", "-o", "new.onnx", "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["gained"], found["files"]) == (1, False, [])
    assert "nothing was written" in found["verdict"] and not list(Path().glob("new.*"))


def test_knowing_only_the_commonest_answer_is_no_gain():
    model = model_for("binary")
    frame = items(model, "binary", 400)
    frame["label"] = np.where(np.random.default_rng(5).random(400) < 0.1, "ill", "well")
    found = mcdcli.adapt(model, frame, "label", output="new.onnx")
    assert found["gain_interval"][0] > 0 and not found["gained"]
    assert "one answer for every item" in found["verdict"]


def test_a_class_with_no_label_is_not_forgotten():
    model = model_for("multiclass")
    frame, fresh = (items(model, "multiclass", 1500, seed, shift=0) for seed in (0, 1))
    unseen, one, other = frame.label.value_counts().index[[2, 0, 1]]
    frame = frame[frame.label != unseen].replace({"label": {one: other, other: one}})
    found = mcdcli.adapt(model, frame, "label", output="new.onnx")
    assert found["error_after"] < 0.1 and f"No item to learn from is labelled {unseen}" in found["notes"][0]
    assert (answers("new.onnx", fresh[fresh.label == unseen]) == unseen).mean() > 0.7


@pytest.mark.parametrize(
    ("flags", "label_of", "task", "classes"),
    [
        ({}, lambda x: np.where(x.c > 0, "Dog", "cat"), "binary", ["cat", "Dog"]),
        (
            {},
            lambda x: [f"g{at}" for at in np.digitize(x.a, [-0.5, 0.5]) * 5],
            "multiclass",
            ["g0", "g5", "g10"],
        ),
        ({"classes": "z,y"}, lambda x: np.where(x.a > 0, "y", "z"), "binary", ["z", "y"]),
        ({"task": "multilabel"}, lambda x: np.where(x.a > 0, "u;v", "v"), "multilabel", ["u", "v"]),
    ],
)
def test_labels_that_name_none_of_the_classes_give_new_ones(flags, label_of, task, classes):
    model = model_for("multiclass", 'positive = "worst"\nrefer-class = "bad"\n')
    frame, fresh = (items(model, "multiclass", 400, seed).assign(label=label_of) for seed in (0, 1))
    found = mcdcli.adapt(model, frame, "label", output="new.onnx", **flags)
    assert (found["task"], found["classes"], found["new_classes"]) == (task, classes, True)
    assert "commonest answer" in found["verdict"]
    assert (answers("new.onnx", fresh) == fresh.label).mean() > 0.88


def test_a_classifier_can_become_a_regression():
    model = model_for("multiclass")
    frame = items(model, "multiclass", 200).assign(label=lambda x: 3 * x.a + 50)
    found = mcdcli.adapt(model, frame, "label", output="new.onnx", task="regression")
    assert found["error_after"] < 0.3
    np.testing.assert_allclose(answers("new.onnx", frame), frame.label, atol=1)


def test_a_mistyped_label_is_no_new_class():
    model = model_for("binary")
    frame = items(model, "binary", 100)
    frame.loc[7, "label"] = "il"
    with pytest.raises(UsageError, match="The labels hold 'il'"):
        mcdcli.adapt(model, frame, "label", output="new.onnx")


def test_adapting_again_replaces_the_head():
    model = model_for("multiclass")
    frame = items(model, "multiclass", 3000)
    mcdcli.adapt(model, frame[:60], "label", output="first.onnx", set_aside=0)
    found = mcdcli.adapt("first.onnx", frame, "label", output="second.onnx")
    first, second = (onnx.load(f"{name}.onnx").graph for name in ("first", "second"))
    assert found["gained"] and found["judged_on"] == found["learnt_from"] - 60
    assert sorted(each.op_type for each in second.node) == sorted(each.op_type for each in first.node)
    assert set(mcdcli.score("second.onnx", frame[:60])["learnt"].to_pylist()) == {"sample"}
    with pytest.raises(McdcliError, match="learnt from these labels already"):
        mcdcli.adapt("first.onnx", frame[:60], "label", output="third.onnx")


def test_a_policy_gives_its_settings_and_not_its_threshold():
    model = model_for("binary")
    frame = items(model, "binary", 400)
    mcdcli.calibrate(model, frame, refer_rate=0.7, cutoff=0.4, refer_class="ill", output="policy.toml")
    mcdcli.adapt(model, frame, "label", "policy.toml", output="new.onnx")
    stored = tomllib.loads(Path("new.toml").read_text())
    assert (stored["cutoff"], stored["refer-class"]) == (0.4, ["ill"])
    assert not {"threshold", "policy"} & stored.keys()


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("old/model.onnx", "which is the model"),
        ("other.onnx", "named as a model"),
        ("notes.onnx", "would overwrite notes.toml"),
        ("new.pt", "writes an ONNX file"),
    ],
)
def test_it_replaces_no_other_file(output, words):
    model = model_for("binary")
    Path("other.onnx").write_bytes(model.read_bytes())
    Path("notes.toml").write_text("seed = 1")
    with pytest.raises(UsageError, match=words):
        mcdcli.adapt(model, items(model, "binary", 100), "label", output=output)


@pytest.mark.parametrize(
    ("count", "flags", "words"),
    [
        (30, {}, "15 items to learn from are too few.*lower --set-aside"),
        (100, {"set_aside": 1}, "from 0 to below 1"),
        (100, {"ensemble": "old/model.onnx"}, "does not apply to adapt"),
    ],
)
def test_refusals(count, flags, words):
    model = model_for("binary")
    with pytest.raises(McdcliError, match=words):
        mcdcli.adapt(model, items(model, "binary", count), "label", output="new.onnx", **flags)


@pytest.mark.parametrize(("well", "ill"), [("healthy", "cancer"), ("1", "-1")])
def test_the_models_own_classes_under_other_names_must_beat_the_model(well, ill):
    model = model_for("binary", 'refer-class = "ill"\n')

    def adapted(shift):
        frame = items(model, "binary", 600, shift=shift).replace({"label": {"well": well, "ill": ill}})
        return mcdcli.adapt(model, frame, "label", output="new.onnx")

    found = adapted(shift=0)
    assert not found["gained"] and found["error_before"] < 0.1
    assert f"{well} for well, {ill} for ill" in found["notes"][0]
    assert adapted(shift=2)["classes"] == [well, ill]
    assert tomllib.loads(Path("new.toml").read_text())["refer-class"] == [ill]


@pytest.mark.parametrize(("extra", "flags"), [('positive = "bad,worst"\n', {}), ("", {"task": "binary"})])
def test_zero_and_one_for_a_model_of_more_classes_that_is_used_as_binary(extra, flags):
    model = model_for("multiclass", extra)
    frame = items(model, "multiclass", 400).assign(label=lambda x: (x.a > 0) * 1)
    found = mcdcli.adapt(model, frame, "label", output="new.onnx", **flags)
    assert (found["task"], found["classes"], found["gained"]) == ("binary", ["0", "1"], True)


@pytest.mark.parametrize(
    ("old", "task", "label_of"),
    [
        ("binary", "regression", lambda x: 3 * x.a),
        ("binary", "multilabel", lambda x: np.where(x.a > 0, "u;v", "v")),
        ("regression", "binary", lambda x: (x.a > 0) * 1),
    ],
)
def test_another_task_than_the_models_settings_file_names(old, task, label_of):
    model = model_for(old, "threshold = 0.2\n")
    frame = items(model, old, 200).assign(label=label_of)
    assert mcdcli.adapt(model, frame, "label", output="new.onnx", task=task)["gained"]
    assert mcdcli.evaluate("new.onnx", frame, "label")["task"] == task


def test_columns_of_labels_go_by_their_names():
    model = model_for("multilabel")
    frame = items(model, "multilabel", 300, shift=0)
    frame = frame.assign(**{name: frame.label.str.contains(name) * 1 for name in "pqr"}).drop(columns="label")
    assert not mcdcli.adapt(model, frame, "r,p,q", output="new.onnx")["gained"]
    in_file = {"labels": saved(frame[["id", *"pqr"]], "labels.csv"), "label_column": "q,r,p"}
    for labels in ({"labels": "r,p,q"}, in_file):
        assert mcdcli.evaluate(model, frame, **labels)["accuracy"] > 0.8
    with pytest.raises(UsageError, match="Name a column for each output"):
        mcdcli.evaluate(model, frame, "p")
    others = frame.rename(columns={"p": "x", "q": "y", "r": "z"})
    assert mcdcli.adapt(model, others, "z,x,y", output="new.onnx")["classes"] == ["z", "x", "y"]


def test_the_old_threshold_and_one_tables_dialect_are_not_kept():
    model = model_for("binary", "threshold = 0.3\n")
    items(model, "binary", 200).to_csv("items.csv", sep=";", decimal=",", index=False)
    found = mcdcli.adapt(model, "items.csv", "label", output="new.onnx", delimiter=";", decimal=",")
    assert not {"threshold", "delimiter", "decimal"} & tomllib.loads(Path("new.toml").read_text()).keys()
    assert "threshold does not suit" in found["notes"][-1] and "--delimiter ';'" in found["next"]


def test_labels_that_match_no_item():
    model = model_for("binary")
    with pytest.raises(UsageError, match="ids look like 'zz', and the items' like 's0n0'"):
        mcdcli.adapt(model, items(model, "binary", 50), {"zz": "ill"}, output="new.onnx")
