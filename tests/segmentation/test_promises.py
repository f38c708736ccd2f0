"""`evaluate`, `calibrate` and `audit`."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, jaccard_score, log_loss, roc_auc_score

import mcdcli
from mcdcli.errors import UsageError
from tests.labelled_study import rows_of, said, write_csv
from tests.segmentation.study import as_input, brightness_model, classes_of, overlap, save, write_study


def calibration_error(confidence, right):
    bins = np.ceil(confidence * 15)
    return sum(abs((confidence - right)[bins == each].sum()) for each in np.unique(bins)) / len(right)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_figures_are_scikit_learns(tmp_path, classes):
    model = brightness_model(tmp_path / "m.onnx", classes, noise=2)
    pictures, masks = write_study(tmp_path, 30, classes=classes)
    pictures[0], masks[0], masks[1] = (
        3,
        0,
        0,
    )  # nothing, and nothing found; and nothing where something is found
    masks[2:, :2] = 255
    for at in range(30):
        save(tmp_path / f"images/{at:03}.png", pictures[at])
        save(tmp_path / f"masks/{at:03}.png", masks[at])
    found = mcdcli.evaluate(model, "images", "masks", min_dice=0.8)
    mean = mcdcli.Scorer(model).sample(as_input(pictures)).mean(axis=0)
    mean = np.moveaxis(np.hstack([1 - mean, mean]) if classes == 2 else mean, 1, -1)
    counted = [(means[mask != 255], mask[mask != 255]) for means, mask in zip(mean, masks, strict=True)]
    dice, iou = (
        np.array([overlap(score, means.argmax(-1), mask) for means, mask in counted])
        for score in (f1_score, jaccard_score)
    )
    assert (dice[0], dice[1]) == (1, 0)
    assert (found["dice"], found["iou"]) == pytest.approx((dice.mean(), iou.mean()), abs=1e-12)
    assert found["mistakes"] == (dice < 0.8).sum() > 2 and found["lowest_dice"][0]["dice"] == 0
    spread = mcdcli.score(model, "images", areas=True)["dice_spread"]
    assert found["measures"]["dice_spread"]["error_auroc"] == pytest.approx(roc_auc_score(dice < 0.8, spread))
    losses = [log_loss(mask, means, labels=range(classes)) for means, mask in counted]
    assert found["nll"] == pytest.approx(np.mean(losses), rel=1e-6)
    own = [f1_score(mask == 1, means.argmax(-1) == 1, zero_division=np.nan) for means, mask in counted]
    assert found["classes"]["lesion"]["dice"] == pytest.approx(np.nanmean(own))


def test_pixel_calibration_and_the_plain_pass(model, tmp_path):
    pictures, masks = write_study(tmp_path, 30)
    found = mcdcli.evaluate(model, "images", "masks")
    plain = 1 / (1 + np.exp(10 - 20 * (pictures / 255)))
    for part, mean in (
        (found, mcdcli.Scorer(model).sample(as_input(pictures)).mean(axis=0)),
        (found["one_pass"], plain),
    ):
        mean, truth = mean.ravel(), masks.ravel()
        confidence, right, called = np.maximum(mean, 1 - mean), (mean >= 0.5) == truth, mean >= 0.5
        assert part["ece"] == pytest.approx(calibration_error(confidence, right), abs=1e-6)
        assert part["foreground_ece"] == pytest.approx(
            calibration_error(confidence[called], right[called]), abs=1e-6
        )
        assert part["brier"] == pytest.approx(((mean - truth) ** 2).mean(), abs=1e-6)
    called = classes_of(plain[:, None])
    dice = np.array([overlap(f1_score, *pair) for pair in zip(called, masks, strict=True)])
    expected = 2 * (plain * called).sum(axis=(1, 2)) / (plain + called).sum(axis=(1, 2))
    assert called.any(axis=(1, 2)).all() and found["one_pass"]["dice"] == pytest.approx(dice.mean())
    assert found["measures"]["one_pass"]["error_auroc"] == pytest.approx(roc_auc_score(dice < 0.7, -expected))


def test_evaluate_prints_and_draws_cases_groups_and_foreign_items(cli, model, tmp_path):
    write_study(tmp_path, 40)
    write_study(tmp_path / "foreign", 5, classes=4)
    write_csv(
        tmp_path / "t.csv",
        [["id", "site", "patient"], *([f"{at:03}", "ab"[at < 20], at // 2] for at in range(40))],
    )
    line = "evaluate", model, "images", "--labels", "masks", "--ood", "foreign/images"
    line += "--labels", "t.csv", "--group", "site", "--case", "patient"
    result = cli(*line, "--html", "e.html", "--details")
    for words in (
        "The mean Dice is 0.",
        "Pixel ECE",
        "Dice on the cases not referred",
        "lowest Dice",
        "foreign items",
    ):
        assert words in said(result) and words in Path("e.html").read_text()
    found, alone = json.loads(cli(*line, "--json").stdout), mcdcli.evaluate(model, "images", "masks")
    assert (found["cases"], found["groups"]["a"]["cases"]) == (20, 10)
    assert alone["mistakes"] / 2 <= found["mistakes"] <= alone["mistakes"]
    assert (found["dice"], found["ece"]) == pytest.approx((alone["dice"], alone["ece"]))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A policy from 400 images; and 400 more, with the Dice of each."""
    folder = tmp_path_factory.mktemp("clinic")
    model = brightness_model(folder / "model.onnx")
    write_study(folder, 400)
    found = mcdcli.calibrate(
        model, folder / "images", folder / "masks", max_error=0.1, min_dice=0.8, output=folder / "p.toml"
    )
    pictures, masks = write_study(folder / "new", 400, seed=1)
    called = classes_of(mcdcli.Scorer(model).sample(as_input(pictures)).mean(axis=0))
    dice = 2 * (called & masks).sum(axis=(1, 2)) / (called + masks).sum(axis=(1, 2))
    return folder, found, dice


def test_a_renewed_policy_keeps_the_dice_that_counts_as_a_mistake(clinic, tmp_path):
    folder = clinic[0]
    labelled = folder / "model.onnx", folder / "images", folder / "masks", folder / "p.toml"
    found = mcdcli.calibrate(*labelled, max_error=0.1, output=tmp_path / "new.toml")
    assert "a Dice below 0.8" in found["promise"]


def test_a_policy_keeps_its_promise_on_new_images(clinic):
    folder, found, dice = clinic
    assert "at most 10% of the items that are not referred have a Dice below 0.8" in found["promise"]
    stored = tomllib.loads((folder / "p.toml").read_text())
    assert list(found["threshold"]) == ["dice_spread"] and "quality" in stored["policy"]["checks"]
    rows = mcdcli.score(folder / "model.onnx", folder / "new/images", config=folder / "p.toml")
    passed = ~np.array(rows["refer"])
    assert (dice < 0.8).mean() > 0.1 >= (dice < 0.8)[passed].mean() and passed.mean() > 0.6
    again = mcdcli.evaluate(
        folder / "model.onnx", folder / "new/images", folder / "new/masks", folder / "p.toml"
    )
    assert (again["mistakes"], again["rule"]["referred"]) == ((dice < 0.8).sum(), (~passed).sum())


def test_a_referral_budget_needs_no_masks_and_counts_cases(clinic):
    folder = clinic[0]
    flags = {"refer_rate": 0.3, "case_pattern": r"(\d\d)\d", "input_checks": 0, "output": "p.toml"}
    found = mcdcli.calibrate(folder / "model.onnx", folder / "images", **flags)
    assert list(found["threshold"]) == ["dice_spread"] and found["cases"] == 40
    rows = mcdcli.score(folder / "model.onnx", folder / "images", config="p.toml")
    assert 0 < len({row["case"] for row in rows.to_pylist() if row["refer"]}) <= 12


def test_a_workload_with_masks_also_promises_the_dice(clinic):
    given = clinic[0] / "model.onnx", clinic[0] / "images", clinic[0] / "masks"
    found = mcdcli.calibrate(*given, refer_rate=0.3, min_dice=0.8, output="p.toml")
    (row,) = (each for each in found["choices"] if each["refer_rate"] == 0.3)
    assert row["error_bound"] == found["error_bound"] < found["choices"][0]["error_bound"]
    assert "have a Dice below 0.8" in found["promise"] and "have a Dice below 0.8" in found["legend"][1]
    assert "adapt" not in mcdcli.calibrate(*given, min_dice=0.99)


def test_the_input_checks_refer_beside_the_threshold(clinic, tmp_path):
    model, images = clinic[0] / "model.onnx", clinic[0] / "images"
    save(tmp_path / "odd/noise.png", np.random.default_rng(0).integers(256, size=(24, 24), dtype=np.uint8))
    mcdcli.calibrate(model, images, refer_rate=0.3, output="p.toml")
    assert mcdcli.score(model, "odd", config="p.toml")["reason"].to_pylist() == ["quality"]


def test_a_promise_within_groups(clinic, tmp_path):
    folder = clinic[0]
    sites = write_csv(
        tmp_path / "t.csv", [["id", "site"], *([f"{at:03}.png", "ab"[at % 2]] for at in range(400))]
    )
    given = folder / "model.onnx", folder / "images", [folder / "masks", sites]
    with pytest.warns(match="score needs the column site in its input"):
        found = mcdcli.calibrate(*given, max_error=0.15, group="site", output="p.toml")
    assert (
        "below 0.7, overall and within each value of site" in found["promise"] and "of 200" in found["groups"]
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"coverage": 0.9},
        {"max_miss": 0.1},
        {"max_error": 0.1, "temperature": True},
        {"max_error": 0.1, "second_opinion": True},
    ],
)
def test_targets_of_other_tasks_are_refused(model, tmp_path, flags):
    write_study(tmp_path, 1)
    with pytest.raises(UsageError, match="this is a segmentation task"):
        mcdcli.calibrate(model, "images", "masks", output="p.toml", **flags)


def download(rows, is_bad):
    """As the page writes it, with verdicts that are derived from the true masks."""
    lines = [
        [
            row["id"],
            "needs correction" if bad else "acceptable",
            "referred",
            row["spot_check"],
            f"mean={row['mean']} std={row['std']} area={row['area_lesion']}",
        ]
        for row, bad in zip(rows, is_bad, strict=True)
        if row["refer"] == "true"
    ]
    return write_csv(Path("download.csv"), [["id", "label", "review_queue", "spot_check", "version"], *lines])


def test_verdicts_feed_audit_and_calibrate(cli, clinic):
    folder, _, dice = clinic
    model, images, policy = folder / "model.onnx", folder / "new/images", folder / "p.toml"
    mcdcli.score(model, images, config=policy, spot_check=0.8, output="r.csv")
    rows = rows_of(Path("r.csv").read_text())
    passed = np.array([row["reason"] == "spot_check" for row in rows])
    target = mcdcli.audit("r.csv", download(rows, dice < 0.8), policy)["targets"]["max_error"]
    assert (target["items"], target["failures"]) == (passed.sum(), (dice < 0.8)[passed].sum())

    found = mcdcli.calibrate(model, images, "download.csv", max_error=0.1, output="q.toml")
    assert found["promise"].endswith("not referred need correction.")
    assert found["items"] == sum(row["spot_check"] == "true" for row in rows)
    with pytest.warns(match="another outline"), pytest.raises(UsageError, match="No verdict"):
        mcdcli.calibrate(model, images, "download.csv", max_error=0.1, dropout=0.2, output="q.toml")

    assert mcdcli.audit("r.csv", download(rows, dice < 0.3), policy)["verdict"] == "holds"
    assert cli("audit", "r.csv", "--labels", download(rows, dice < 1), "--config", policy).exit_code == 4
    for labels, words in (
        ({row["id"]: "1" for row in rows}, "either 'acceptable' or"),
        (str(images), "use evaluate"),
    ):
        with pytest.raises(UsageError, match=words):
            mcdcli.audit("r.csv", labels, policy)
