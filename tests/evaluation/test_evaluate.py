import json
import shutil

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from sklearn import metrics as sk

import mcdcli
from tests.labelled_study import (
    FEATURES,
    binary_study,
    make_study,
    regression_study,
    rows_of,
    said,
    sampled_class,
    write_csv,
)
from tests.scenes import DIGITS, IMAGES, put


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("binary"), 300)


@pytest.fixture
def evaluate(cli):
    def run(study, *flags, labels="truth", status=0):
        result = cli("evaluate", study.model, study.table, "--labels", labels, "--json", *flags)
        assert result.exit_code == status, said(result)
        return json.loads(result.stdout)

    return run


def aurc(scores, wrong):
    return (wrong[np.argsort(scores)].cumsum() / np.arange(1, len(wrong) + 1)).mean()


def test_binary_figures_are_scikit_learns(binary, evaluate):
    found, scores = evaluate(binary), mcdcli.Scorer(binary.model).score(binary.x)
    ill, called = np.array(binary.labels) == "ill", scores.prediction == "ill"
    assert found["items"] == 300
    assert found["nll"] == pytest.approx(sk.log_loss(ill, scores.mean))
    assert found["brier"] == pytest.approx(sk.brier_score_loss(ill, scores.mean))
    assert found["accuracy_interval"][0] < found["accuracy"] < found["accuracy_interval"][1]
    for name in mcdcli.types.MEASURES:
        expected = sk.roc_auc_score(ill != called, getattr(scores, name))
        assert found["measures"][name]["error_auroc"] == pytest.approx(expected, abs=1e-4)
    assert found["measures"]["std"]["aurc"] == pytest.approx(aurc(scores.std, ill != called), abs=1e-4)
    for share, row in zip((0, 0.1, 0.2, 0.3, 0.5), found["measures"]["std"]["referred"], strict=True):
        kept = np.argsort(scores.std)[: round(300 * (1 - share))]
        assert row == pytest.approx(
            {
                **row,
                "share": share,
                "accuracy": sk.accuracy_score(ill[kept], called[kept]),
                "sensitivity": sk.recall_score(ill[kept], called[kept]),
                "specificity": sk.recall_score(~ill[kept], ~called[kept]),
                "auc": sk.roc_auc_score(ill[kept], scores.mean[kept]),
            }
        )
    assert found["rule"]["referred"] == scores.refer.sum()
    assert found["rule"]["missed"] == (ill & ~called & ~scores.refer).sum()

    plain = expit(binary.plain[:, 0])
    wrong, doubt = (plain >= 0.5) != ill, -np.abs(binary.plain[:, 0])
    assert found["one_pass"]["nll"] == pytest.approx(sk.log_loss(ill, plain), rel=1e-4)
    assert found["measures"]["one_pass"]["error_auroc"] == pytest.approx(sk.roc_auc_score(wrong, doubt))
    assert found["measures"]["one_pass"]["aurc"] == pytest.approx(aurc(doubt, wrong))
    error = 1 - found["accuracy"]
    at_random = [found["measures"]["random"][name] for name in ("aurc", "augrc", "error_auroc")]
    assert at_random == pytest.approx([error, error / 2, 0.5])


def test_multiclass_and_its_positive_classes(tmp_path, evaluate, cli):
    study = make_study(tmp_path, 4, sampled_class, 'task = "multiclass"', 200)
    mean, truth = mcdcli.Scorer(study.model).sample(study.x).mean(axis=0), np.array(study.labels)
    found = evaluate(study)
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(truth, mean.argmax(axis=1)))
    assert found["brier"] == pytest.approx(sk.brier_score_loss(truth, mean))
    assert found["one_pass"]["nll"] == pytest.approx(
        sk.log_loss(truth, softmax(study.plain, axis=1)), rel=1e-4
    )

    found, positive = evaluate(study, "--positive", "2,3", "--cutoff", 0.3), mean[:, 2:].sum(axis=1)
    assert found["sensitivity"] == pytest.approx(sk.recall_score(truth >= 2, positive >= 0.3))
    assert found["nll"] == pytest.approx(sk.log_loss(truth >= 2, positive))

    flags = write_csv(
        tmp_path / "flags.csv", [["id", "label"], *([f"p{at}", int(t >= 2)] for at, t in enumerate(truth))]
    )
    result = cli(
        "evaluate",
        study.model,
        study.table,
        "--labels",
        flags,
        "--positive",
        "2,3",
        "--ignore-columns",
        "truth",
    )
    assert result.exit_code == 2 and "model's own classes" in said(result)


def test_regression_figures_follow_their_definitions(tmp_path, evaluate):
    study = regression_study(tmp_path, "noise-std = 1.5")
    found, truth = evaluate(study), np.array(study.labels)
    passes = mcdcli.Scorer(study.model).sample(study.x)[..., 0]
    mean, reach = passes.mean(axis=0), 1.959964 * np.sqrt(passes.var(axis=0) + 1.5**2)
    assert found["rmse"] == pytest.approx(sk.root_mean_squared_error(truth, mean))
    assert found["log_likelihood"] == pytest.approx(
        (logsumexp(stats.norm.logpdf(truth, passes, 1.5), axis=0) - np.log(20)).mean()
    )
    assert found["coverage"] == pytest.approx((np.abs(truth - mean) <= reach).mean())
    assert found["one_pass"]["log_likelihood"] == pytest.approx(
        stats.norm.logpdf(truth, study.plain[:, 0], 1.5).mean(), rel=1e-4
    )
    kept = np.argsort(passes.std(axis=0))[:280]
    assert found["measures"]["std"]["referred"][3]["rmse"] == pytest.approx(
        sk.root_mean_squared_error(truth[kept], mean[kept])
    )
    assert "dropout adds nothing here" in found["verdict"] and "too narrow" in found["verdict"]


def test_an_unknown_noise_is_fitted_and_said_to_be(tmp_path, evaluate):
    found = evaluate(regression_study(tmp_path))
    assert 1.5 < found["fitted_noise_std"][0] < 3
    assert found["coverage"] == pytest.approx(0.95, abs=0.04)
    assert "rule" not in found


def test_a_variance_head_is_the_baseline(tmp_path, evaluate):
    settings = 'task = "regression"\nvariance-head = "std"'
    study = make_study(tmp_path, 2, lambda y, random: random.normal(y[0], abs(y[1])), settings)
    study.model.with_suffix(".toml").write_text(settings.replace('"std"', '"log-variance"'))
    found, loss = evaluate(study), (study.plain[:, 0] - study.labels) ** 2
    assert found["measures"]["one_pass"]["aurc"] == pytest.approx(aurc(study.plain[:, 1], loss), rel=1e-3)


def test_several_outputs(tmp_path, evaluate):
    study = make_study(
        tmp_path, 2, lambda y, random: ";".join(map(str, random.normal(y))), 'task = "regression"', 100
    )
    truth = np.array([label.split(";") for label in study.labels], float)
    file = write_csv(
        tmp_path / "labels.csv", [["id", "u", "v"], *([f"p{at}", *t] for at, t in enumerate(truth))]
    )
    found = evaluate(study, "--label-column", "u,v", "--ignore-columns", "truth", labels=file)
    mean = mcdcli.Scorer(study.model).sample(study.x).mean(axis=0)
    assert found["rmse"] == pytest.approx(sk.mean_squared_error(truth, mean) ** 0.5)
    assert found["rmse"] == evaluate(study)["rmse"]


def test_several_labels(tmp_path, evaluate):
    names, settings = (
        np.array(["x", "y", "z"]),
        'task = "multilabel"\nclasses = "x,y,z"\noutput-kind = "logits"',
    )
    study = make_study(
        tmp_path, 3, lambda y, r: ";".join(names[y + r.logistic(size=3) > 0]) or "none", settings, 150
    )
    truth = np.array([[name in label.split(";") for name in names] for label in study.labels])
    found, mean = evaluate(study), mcdcli.Scorer(study.model).sample(study.x).mean(axis=0)
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(truth, mean >= 0.5))
    assert found["nll"] == pytest.approx(sk.log_loss(truth.ravel(), mean.ravel()))


def test_foreign_items_and_groups(binary, evaluate, tmp_path):
    foreign = np.random.default_rng(0).normal(0, 8, (60, 4)).round(3)
    rows = [[f"p{at}", label, "north" if at < 100 else "south"] for at, label in enumerate(binary.labels)]
    labels = write_csv(tmp_path / "labels.csv", [["id", "label", "site"], *rows])
    ood = write_csv(tmp_path / "foreign.csv", [FEATURES[::-1], *foreign[:, ::-1]])
    found = evaluate(binary, "--ood", ood, "--group", "site", "--ignore-columns", "truth", labels=labels)
    ours, theirs = (mcdcli.Scorer(binary.model).score(x) for x in (binary.x, foreign))
    expected = sk.roc_auc_score(np.arange(360) >= 300, np.r_[ours.std, theirs.std])
    assert found["ood"]["measures"]["std"]["auroc"] == pytest.approx(expected, abs=1e-3)
    assert found["ood"]["measures"]["novelty"]["auroc"] > 0.98
    assert found["ood"]["referred"] == theirs.refer.sum()
    assert "calibrate --novelty" in found["verdict"]
    north = found["groups"]["north"]
    assert (north["items"], north["referred"]) == (100, ours.refer[:100].sum())
    assert north["accuracy"] == pytest.approx((ours.prediction == binary.labels)[:100].mean())


@pytest.mark.parametrize("group", ["d", "site"])
def test_a_group_may_or_may_not_be_a_feature(binary, cli, tmp_path, group):
    rows = [
        [*x[:3], at % 2, label, "xy"[at % 2]]
        for at, (x, label) in enumerate(zip(binary.x[:40], binary.labels, strict=False))
    ]
    width = 5 + (group == "site")
    table = write_csv(tmp_path / "t.csv", [row[:width] for row in [[*FEATURES, "truth", "site"], *rows]])
    result = cli("evaluate", binary.model, table, "--labels", "truth", "--group", group, "--json")
    assert [each["items"] for each in json.loads(result.stdout)["groups"].values()] == [20, 20]


def test_what_is_left_out_is_counted_and_named(binary, cli, tmp_path):
    rows = [list(row.values())[:5] for row in rows_of(binary.table.read_text())[:50]]
    rows[3][2] = "n/a"
    table = write_csv(tmp_path / "t.csv", [["id", *FEATURES], *rows])
    labelled = [[f"p{at}", binary.labels[at]] for at in range(48)]
    labels = write_csv(tmp_path / "l.csv", [["id", "label"], *labelled, ["stray", "ill"], ["p48", ""]])
    result = cli("evaluate", binary.model, table, "--labels", labels, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["items"]) == (3, 47)
    assert found["unmatched_labels"] == {"count": 1, "ids": ["stray"]}
    assert found["unlabelled_items"] == {"count": 2, "ids": ["p48", "p49"]}
    assert found["unscored_items"]["ids"] == ["p3"]
    assert all(words in result.stderr for words in ("no item: stray", "no label: p48, p49", "p3 (line 5"))


def test_images_labelled_by_their_folders(samples, cli, tmp_path):
    for image in (samples / "digits/images").glob("*.png"):
        (tmp_path / image.stem[-1]).mkdir(exist_ok=True)
        shutil.copy(image, tmp_path / image.stem[-1])
    result = cli("evaluate", samples / "digits/digits.onnx", tmp_path, "--labels", "folders", "--details")
    scored = rows_of(cli("score", samples / "digits/digits.onnx", tmp_path).stdout)
    assert result.exit_code == 0
    assert f"Accuracy {np.mean([row['id'][0] == row['prediction'] for row in scored]):.1%}" in said(result)
    assert all(
        words in result.stdout for words in ("on 10 labelled items", "one plain pass", "at random", "Verdict")
    )


def test_a_table_can_be_its_own_labels_file_or_come_through_a_pipe(binary, evaluate, cli):
    expected = evaluate(binary)["nll"]
    assert evaluate(binary, "--label-column", "truth", labels=binary.table)["nll"] == expected
    piped = cli("evaluate", binary.model, "-", "--labels", "truth", "--json", input=binary.table.read_text())
    assert json.loads(piped.stdout)["nll"] == expected


def test_listed_images_against_a_foreign_folder(samples, cli, tmp_path):
    images = samples / "digits/images"
    rows = [[image, image.stem[-1]] for image in images.glob("*.png")]
    table = write_csv(tmp_path / "list.csv", [["file", "digit"], *rows])
    flags = "--image-column", "file", "--labels", "digit", "--ood", images / "photo_temple.jpg", "--json"
    found = json.loads(cli("evaluate", samples / "digits/digits.onnx", table, *flags).stdout)
    assert (found["items"], found["ood"]["items"], found["ood"]["referred"]) == (10, 1, 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--labels", "nope"], "no column 'nope'"),
        (["--labels", "nope.csv"], "no such file"),
        (["--labels", "folders", "--ignore-columns", "truth"], "is for images"),
        (["--labels", "truth", "--classes", "no,yes"], "with --classes"),
        (["--labels", "truth", "--group", "id"], "300 distinct values"),
        (["--labels", "truth", "--ood", "nope"], "no such file or folder"),
        (["--labels", "truth", "--html", "nope/page.html"], "does not exist"),
    ],
)
def test_wrong_usage(binary, cli, flags, words):
    result = cli("evaluate", binary.model, binary.table, *flags)
    assert result.exit_code == 2 and words in said(result), said(result)


def test_the_text_opens_with_the_verdict_and_shows_alike_measures_once(cli, binary):
    text = cli("evaluate", binary.model, binary.table, "--labels", "truth", "--details").stdout
    assert text.startswith("Verdict\n") and text.index("rule in force (") < text.index(
        "With nothing referred"
    )
    table = text.partition("How well each measure")[2].partition("AURC and AUGRC")[0]
    assert [
        sum(f" {name} " in table for name in names)
        for names in (["std", "epistemic"], ["total", "entropy", "least_confidence"])
    ] == [1, 1]
    for short in ("AUC", "PR-AUC", "NLL", "ECE", "AURC", "AUGRC", "AUROC"):
        assert " ".join(text.split()).count(f" {short}: ") == 1


def test_nothing_is_best_that_random_referral_beats(cli, tmp_path):
    study = make_study(tmp_path, 1, lambda y, _: 0, 'task = "binary"', 300)
    scores = mcdcli.Scorer(study.model).score(study.x)
    wrong = scores.std < np.quantile(scores.std, 0.2)
    rows = zip(*study.x.T, 1 * ((scores.prediction == "1") != wrong), strict=True)
    write_csv(study.table, [["a", "b", "c", "d", "truth"], *rows])
    found = mcdcli.evaluate(study.model, study.table, "truth", html=tmp_path / "page.html")
    assert found["best_measure"] == "random" and "No measure but the second opinion" in found["verdict"]
    text = cli("evaluate", study.model, study.table, "--labels", "truth", "--details").stdout
    assert "best" not in text.replace(str(tmp_path), "")  # the folder bears this test's name
    assert 'class="best"' not in (tmp_path / "page.html").read_text()


def test_the_page_holds_no_absolute_path(cli, tmp_path):
    pictures = sorted(IMAGES.glob("*.png"))
    rows = "".join(f"{each},{each.stem[-1]}\n" for each in pictures[1:])
    labels = put(tmp_path / "y.csv", f"id,label\n{rows}{tmp_path}/gone/a.png,1\n")
    done = cli("evaluate", DIGITS, *pictures, "--labels", labels, "--html", tmp_path / "e.html")
    page = (tmp_path / "e.html").read_text()
    assert done.exit_code == 0 and pictures[0].name in page and "gone/a.png" in page
    assert str(IMAGES.parent) not in page and str(tmp_path) not in page
