import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score

import mcdcli
from mcdcli.checks import kernel_ridge
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.sampler import Keep
from mcdcli.settings import Settings
from mcdcli.types import Tensors
from tests.labelled_study import binary_study, make_study, regression_study, said
from tests.models import networks
from tests.scenes import assert_same_rows, put, rows_of


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """The model is sure of every answer, and wrong wherever a is above 0.5. Its table, and further rows."""
    study = make_study(
        tmp_path_factory.mktemp("shifted"), 3, lambda y, _: y.argmax(), 'task = "multiclass"', 1400
    )
    frame = pd.read_csv(study.table)
    frame["truth"] = (frame.truth + (frame.a > 0.5)) % 3
    return study.model, frame[:800], frame[800:]


def test_leaving_one_out_equals_fitting_again():
    random = np.random.default_rng(0)
    features = np.float32(random.normal(size=(40, 5)) * [1, 10, 100, 1, 0])
    targets = np.eye(3)[(features[:, 0] > 0) + 1 * (features[:, 1] > 5)]
    fitted, unseen = kernel_ridge.fit_kernel_ridge(features, targets)
    x, y = fitted.stored.astype(float), targets - targets.mean(axis=0)

    def slow(penalty):
        ridge = KernelRidge(alpha=penalty, kernel="rbf", gamma=1 / float(fitted.width))
        left_out = [
            ridge.fit(np.delete(x, at, 0), np.delete(y, at, 0)).predict(x[[at]])[0] for at in range(40)
        ]
        return np.array(left_out), ridge.fit(x, y).predict(x)

    left_out, seen = min(map(slow, kernel_ridge._PENALTIES), key=lambda each: ((each[0] - y) ** 2).sum())
    np.testing.assert_allclose(unseen - targets.mean(axis=0), left_out, atol=1e-4)
    np.testing.assert_allclose(fitted.scores(features) - targets.mean(axis=0), seen, atol=1e-3)


def test_every_format_and_engine_gives_the_same_stages(tmp_path):
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (
                torch.nn.Conv2d(3, 64, 3, padding=1),
                torch.nn.Conv2d(64, 64, 3, padding=1),
            )
            self.dropout, self.last = torch.nn.Dropout(0.3), torch.nn.Linear(64, 3)

        def forward(self, x):
            hidden = self.first(x).relu()
            return self.last(self.dropout((hidden + self.second(hidden)).mean((2, 3))))

    network, x = networks.prepared(Residual, (3, 8, 8))
    with torch.no_grad():
        hidden = network.first(x).relu()
        parts = x, torch.nn.functional.avg_pool2d(hidden, 4), (hidden + network.second(hidden)).mean((2, 3))
    expected = torch.cat([each.flatten(1) for each in parts], 1)
    routes = [
        ("onnx-dynamo", "auto"),
        *((r, e) for r in ("scripted", "traced", "pt2-active") for e in ("onnxruntime", "torch")),
    ]
    for route, engine in routes:
        model = LoadedModel(
            networks.export(network, x, tmp_path, route), Settings(engine=engine), stages=True
        )
        found = model.bind(((3, 8, 8),)).run(Tensors({"x": x.numpy()}), Keep(stages=True)).stages
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"{route} {engine}")


def test_it_finds_sure_mistakes_and_changes_no_prediction(shifted):
    model, known, new = shifted
    found = mcdcli.calibrate(model, known, "truth", max_error=0.1, second_opinion=True, output="p.toml")
    assert list(found["threshold"]) == ["risk"] and "Retraining would pay" in found["advice"][0]
    rows = mcdcli.score(model, new, "p.toml", keep="truth", per_class=True).to_pandas()
    plain = mcdcli.score(model, new, ignore_columns="truth", keep="truth", per_class=True).to_pandas()
    assert [name for name in rows.columns if name != "risk"] == list(
        plain.columns
    ) and rows.prediction.equals(plain.prediction)
    wrong = rows.prediction != rows.truth
    assert roc_auc_score(wrong, rows.risk) > 0.9 > 0.7 > roc_auc_score(wrong, rows.least_confidence)
    assert wrong[~rows.refer].mean() <= 0.1 and rows.risk.mean() == pytest.approx(wrong.mean(), abs=0.04)
    assert list(rows.refer) == list((rows.risk > found["threshold"]["risk"]) | (rows.reason == "range"))


def test_its_file_is_hashed_capped_and_holds_no_pickle(cli, shifted, monkeypatch):
    model, known, _ = shifted
    monkeypatch.setattr(kernel_ridge, "MOST_STORED", 150)
    mcdcli.calibrate(model, known, "truth", refer_rate=0.4, second_opinion=True, output="p.toml")
    with np.load("p.risk.npz", allow_pickle=False) as arrays:
        assert max(len(each) for each in map(np.atleast_1d, arrays.values())) == 150
    put("p.risk.npz", Path("p.risk.npz").read_bytes() + b" ")
    with pytest.raises(mcdcli.McdcliError, match="not the file that the policy was made with"):
        mcdcli.score(model, known, "p.toml")


def test_incremental_runs_the_report_and_evaluate_carry_it(cli, shifted):
    model, known, new = shifted
    mcdcli.calibrate(model, known, "truth", max_error=0.1, second_opinion=True, output="p.toml")
    put("t.csv", new.rename(columns={"truth": "risk"}).to_csv(index=False))
    flags = model, "t.csv", "--config", "p.toml", "--keep", "risk"
    assert cli("score", *flags, "--incremental", "-o", "r.csv").exit_code == 0
    rows = rows_of(Path("r.csv"))
    assert {"input_risk", "scored_at", "current", "risk"} <= rows[0].keys()
    assert_same_rows(rows, rows_of(cli("score", *flags).stdout), but=("scored_at", "current"))
    result = cli("report", "r.csv", "--config", "p.toml", "-o", "r.html")
    assert result.exit_code == 0, said(result)
    assert "warning" not in result.stderr and '"measure":"risk"' in Path("r.html").read_text()
    found = mcdcli.evaluate(model, new, "truth", "p.toml")
    wrong = [row["prediction"] != row["input_risk"] for row in rows]
    assert found["measures"]["risk"]["error_auroc"] == pytest.approx(
        roc_auc_score(wrong, [float(row["risk"]) for row in rows]), abs=1e-3
    )
    assert (found["best_measure"], found["risk_in_use"]) == ("risk", True)
    with pytest.raises(mcdcli.UsageError, match="has learnt their labels"):
        mcdcli.evaluate(model, known, "truth", "p.toml")


def test_evaluate_tries_it_without_seeing_an_items_own_label(shifted):
    model, known, _ = shifted
    found = mcdcli.evaluate(model, known, "truth")
    assert found["measures"]["risk"]["error_auroc"] > 0.95 and "--second-opinion" in found["verdict"]
    noise = known.assign(truth=np.random.default_rng(0).integers(3, size=len(known)))
    found = mcdcli.evaluate(model, noise, "truth")
    assert found["measures"]["risk"]["error_auroc"] < 0.56 and "Retraining" not in found["verdict"]


def test_a_multilabel_task(tmp_path):
    study = make_study(
        tmp_path, 3, lambda y, _: ";".join(str(int(each > 0)) for each in y), 'task = "multilabel"', 600
    )
    frame = pd.read_csv(study.table)
    frame.loc[frame.a > 0.5, "truth"] = "1;1;1"
    found = mcdcli.evaluate(study.model, frame, "truth")["measures"]
    assert found["risk"]["error_auroc"] > max(found["least_confidence"]["error_auroc"] + 0.1, 0.9)


def test_with_too_few_mistakes_it_says_so_and_a_plain_measure_is_used(cli, tmp_path):
    study = binary_study(tmp_path, 40)
    flags = "--labels", "truth", "--refer-rate", 0.5, "--second-opinion", "-o", "p.toml", "-q"
    result = cli("calibrate", study.model, study.table, *flags)
    assert result.exit_code == 0 and "a plain measure is used instead" in said(result)
    assert tomllib.loads(Path("p.toml").read_text())["threshold"][0].startswith("least_confidence")
    assert not list(Path().glob("*.npz"))


def test_it_is_refused_where_it_would_do_nothing(cli, tmp_path):
    binary, regression = binary_study(tmp_path / "b"), regression_study(tmp_path / "r")
    for command, study, flags, words in (
        (
            "calibrate",
            regression,
            ["--labels", "truth", "--coverage", 0.9, "--second-opinion"],
            "regression has none",
        ),
        ("calibrate", binary, ["--refer-rate", 0.2, "--second-opinion"], "needs --labels"),
        ("calibrate", binary, ["--refer-rate", 0.2, "--measure", "risk"], "add --second-opinion"),
        ("score", binary, ["--threshold", "risk=0.2", "--ignore-columns", "truth"], "comes from a policy"),
    ):
        result = cli(
            command, study.model, study.table, *flags, "-o", "p.toml" if command == "calibrate" else "r.csv"
        )
        assert result.exit_code == 2 and words in said(result)
