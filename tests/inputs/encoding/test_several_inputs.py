"""Models with several inputs, against their own libraries."""

import json
import shlex
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mcdcli
from tests.inputs.encoding.census import (
    BOUND,
    CATEGORIES,
    FORMATS,
    JOBS,
    census,
    saved,
    scored,
    seeded,
    tensors_of,
    without_dropout,
)
from tests.scenes import put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def plain(network, *tensors):
    return network(*tensors)[:, 1].detach().numpy()


@pytest.mark.parametrize(("format", "engine"), [*((each, "auto") for each in FORMATS), ("scripted", "torch")])
def test_an_embedding_net_matches_torch_with_dropout_off_and_on(embedded, format, engine):
    network, files = embedded
    table = census(12)
    found = without_dropout(files[format], table, engine=engine, **BOUND)
    np.testing.assert_allclose(found["mean"], plain(network, *tensors_of(table)), atol=1e-5)
    torch.manual_seed(1)
    own = plain(network.train(), *(each.repeat(20_000, 1) for each in tensors_of(table))).reshape(-1, 12)
    network.eval()
    found = scored(files[format], table, passes=4000, engine=engine, **BOUND)
    np.testing.assert_allclose(found["std"], own.std(axis=0), rtol=0.06)
    np.testing.assert_allclose(found["mean"], own.mean(axis=0), atol=0.004)


def test_every_export_draws_the_same_masks(embedded):
    first, *others = (scored(file, census(8), **BOUND)["std"] for file in embedded[1].values())
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-5)


@pytest.mark.parametrize(
    "binding",
    [
        {"input": {"x_cat": ["job", "sex"], "x_cont": "age,hours*"}},
        {"input": "x_cat=job,sex", "features": "age,HOURS-*"},
        {"input": ["x_cont=a*,h?urs-per-week"], "features": "job,sex,age,hours-per-week"},
    ],
)
def test_globs_and_the_features_that_are_left_bind_the_same(embedded, binding):
    model, table = embedded[1]["onnx"], census(5)
    assert scored(model, table, categories=CATEGORIES, **binding).equals(scored(model, table, **BOUND))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {},
            r"Nothing feeds .* x_cat, x_cont\. The columns .* id, sex, hours-per-week, age, job, label.*--input",
        ),
        ({"input": "x_cat=job,sex"}, "Nothing feeds the model's input x_cont"),
        ({"input": "xcat=job,sex"}, "the nearest is x_cat"),
        (
            {"input": ["x_cat=job", "x_cont=age,hours*"]},
            "takes 2 features in its input x_cat, which gets 1: job",
        ),
        ({"input": ["x_cat=job,gender", "x_cont=age,hours*"]}, "no column 'gender', which --input names"),
        ({"input": BOUND["input"]}, r'columns sex, job .* hold text, such as "\w+".*--categories FILE.json'),
        (BOUND | {"features": "age,label"}, "names label, which none of the model's inputs takes"),
        (BOUND | {"categories": {"label": ["low", "high"]}}, "lists none of the columns"),
        (BOUND | {"text_column": "label", "input": ["x_cat=job,sex"]}, "needs an input that takes tokens"),
        (BOUND | {"shape": "2x1"}, "--shape NAME=AxB"),
        (BOUND | {"shape": "x_cont=3"}, "--shape is 3, but the model's input x_cont takes 2"),
    ],
)
def test_a_wrong_binding_is_one_error_with_its_remedy(embedded, settings, words):
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.score(embedded[1]["onnx"], census(), **settings)


def test_a_scaler_scales_the_columns_that_it_names_and_a_policy_holds_all(embedded, in_tmp):
    files = embedded[1]
    table, scaler = census(300), put("scaler.csv", "feature,mean,scale\nhours-per-week,40,10\nage,50,20\n")
    raw = table.assign(**{"age": table["age"] * 20 + 50, "hours-per-week": table["hours-per-week"] * 10 + 40})
    settings = BOUND | {"scaler": scaler, "categories": put("c.json", json.dumps(CATEGORIES))}
    expected = scored(files["pt2"], table, **BOUND)["mean"]
    np.testing.assert_allclose(scored(files["pt2"], raw, **settings)["mean"], expected, atol=1e-5)
    settings["input"] = ["x_cat=job,sex", "x_cont=a*,hours*"]
    mcdcli.calibrate(files["pt2"], raw, output="p.toml", refer_rate=0.3, **settings)
    scaler.unlink(), settings["categories"].unlink()
    later = raw[raw.columns[::-1]].assign(area=7)  # which the glob must not catch
    np.testing.assert_allclose(scored(files["pt2"], later, config="p.toml")["mean"], expected, atol=1e-5)


def test_arrays_go_in_as_a_dict(embedded):
    scorer, table = mcdcli.Scorer(embedded[1]["traced"]), census(6)
    x_cat, x_cont = (each.numpy() for each in tensors_of(table))
    found = scorer.score({"x_cont": x_cont, "x_cat": x_cat})
    np.testing.assert_allclose(found.std, scored(embedded[1]["traced"], table, **BOUND)["std"], atol=1e-6)
    with pytest.raises(mcdcli.UsageError, match="dict with the keys x_cat, x_cont"):
        scorer.score(x_cont)
    with pytest.raises(mcdcli.UsageError, match=r"hold \[2, 6\] items"):
        scorer.score({"x_cont": x_cont[:2], "x_cat": x_cat})


@pytest.mark.parametrize("format", FORMATS)
def test_inspect_lists_the_inputs_and_its_command_works(embedded, format, cli, in_tmp):
    census(5).to_csv("t.csv", index=False)
    shown = cli("inspect", embedded[1][format]).stdout
    assert "x_cat: int64" in shown and "x_cont: float32" in shown and "--categories" in shown
    command = mcdcli.inspect(embedded[1][format])["command"].replace("TABLE", "t.csv")
    command = command.replace("x_cat=A,B", "x_cat=job,sex").replace("x_cont=A,B", "x_cont=age,hours-per-week")
    result = cli(*shlex.split(command)[1:], "--categories", put("c.json", json.dumps(CATEGORIES)))
    assert result.exit_code == 0 and len(rows_of(result.stdout)) == 5


def test_incremental_runs_follow_a_changed_category_and_no_other_column(embedded, cli, in_tmp):
    table, flags = census(6), ["--input", "x_cat=job,sex", "--features", "a*,hours*", "--keep", "lab*"]
    flags += ["--categories", put("c.json", json.dumps(CATEGORIES)), "--incremental", "-o", "r.csv"]

    def run(table):
        put("t.csv", table.to_csv(index=False))
        result = cli("score", embedded[1]["onnx"], "t.csv", *flags)
        assert result.exit_code == 0, result.stderr
        return rows_of(in_tmp / "r.csv")

    assert [row["label"] for row in run(table)] == list(table["label"])
    table.loc[2, "job"] = JOBS[JOBS.index(table["job"][2]) - 1]
    rows = run(table[table.columns[::-1]].assign(area=1))
    assert [row["id"] for row in rows] == ["P0", "P1", "P2", "P2", "P3", "P4", "P5"]
    assert float(rows[3]["mean"]) == pytest.approx(
        scored(embedded[1]["onnx"], table, **BOUND)["mean"][2], abs=1e-5
    )


class Mixed(nn.Module):
    """One row of floats, whose first value is a code."""

    def __init__(self, first=0):
        super().__init__()
        self.first, self.table, self.drop, self.out = (
            first,
            nn.Embedding(3, 4),
            nn.Dropout(0.2),
            nn.Linear(6, 2),
        )

    def forward(self, x):
        return self.out(self.drop(torch.cat([self.table(x[:, 0].long() - self.first), x[:, 1:]], 1))).softmax(
            1
        )


@pytest.mark.parametrize(("format", "first"), [*((each, 0) for each in FORMATS), ("scripted", 1), ("pt2", 1)])
def test_a_code_beside_floats_in_one_input(format, first, tmp_path):
    network, x = seeded(Mixed, first), torch.tensor([[0 + first, 0.5, -1.25], [2 + first, 7.5, 0.1]])
    model = saved(network, (x,), format, tmp_path, ["x"])
    table = put(
        tmp_path / "t.csv", "kind,a,b\n" + "".join(",".join(map(str, row)) + "\n" for row in x.tolist())
    )
    np.testing.assert_allclose(without_dropout(model, table)["mean"], plain(network, x), atol=1e-5)
    assert " TABLE" in mcdcli.inspect(model)["command"]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.drop, self.out = nn.LSTM(3, 8, batch_first=True), nn.Dropout(0.2), nn.Linear(8, 2)

    def forward(self, x):
        return self.out(self.drop(self.lstm(x)[0][:, -1])).softmax(1)


class Convolved(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv1d(3, 8, 2), nn.Dropout(0.2), nn.Linear(8, 2)

    def forward(self, x):
        return self.out(self.drop(self.conv(x).relu().mean(2))).softmax(1)


def windows(folder):
    """(4, 5 steps, 3 channels), and as rows in which the channels vary fastest."""
    x = torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0))
    np.savetxt(
        folder / "t.csv",
        x.flatten(1),
        delimiter=",",
        header=",".join(f"v{at}" for at in range(15)),
        comments="",
    )
    return x, folder / "t.csv"


def test_a_scripted_lstm_is_given_its_shape(tmp_path):
    network, (x, table) = seeded(Recurrent), windows(tmp_path)
    model = saved(network, (), "scripted", tmp_path)
    with pytest.raises(mcdcli.McdcliError, match="--shape"):
        mcdcli.score(model, table)
    assert "--shape AxB" in mcdcli.inspect(model)["command"]
    for layout in (None, "nhwc"):
        found = without_dropout(model, table, shape="5x3", layout=layout)
        np.testing.assert_allclose(found["mean"], plain(network, x), atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_channels_that_vary_fastest_are_moved_to_where_the_model_takes_them(format, tmp_path):
    network, (x, table) = seeded(Convolved), windows(tmp_path)
    model = saved(network, (x.transpose(1, 2).contiguous(),), format, tmp_path, ["x"])
    found = without_dropout(model, table, layout="nhwc", input_mean="1,2,3")
    np.testing.assert_allclose(
        found["mean"], plain(network, (x - torch.tensor([1, 2, 3])).transpose(1, 2)), atol=1e-5
    )
    np.testing.assert_allclose(
        without_dropout(model, table)["mean"], plain(network, x.reshape(4, 3, 5)), atol=1e-5
    )


class WithPicture(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv2d(3, 4, 3), nn.Dropout(0.2), nn.Linear(7, 2)

    def forward(self, meta, image, age):
        pooled = self.conv(image).relu().mean((2, 3))
        return self.out(self.drop(torch.cat([pooled, meta, age], 1))).softmax(1)


WITH_PICTURE = {
    "image_column": "file",
    "pixels": "unit",
    "input": "meta=job,hours*",
    "categories": {"job": JOBS},
}


def listed_pictures(count):
    table = census(count).assign(file=[f"{at}.png" for at in range(count)])
    levels = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
    for name, each in zip(table["file"], levels, strict=True):
        Image.fromarray(each).save(name)
    meta = np.column_stack([table["job"].map(JOBS.index), table["hours-per-week"]])
    tensors = (meta, levels.transpose(0, 3, 1, 2) / 255, table[["age"]].to_numpy())
    return table, tuple(torch.tensor(each, dtype=torch.float32).contiguous() for each in tensors)


@pytest.mark.parametrize("format", FORMATS)
def test_a_picture_goes_in_with_its_columns(format, in_tmp):
    network, (table, tensors) = seeded(WithPicture), listed_pictures(6)
    model = saved(network, tensors, format, in_tmp, ["meta", "image", "age"])
    table.loc[1, "job"], table.loc[3, "file"] = "pilot", "gone.png"
    table.to_csv("t.csv", index=False)
    found = without_dropout(model, "t.csv", size=16, **WITH_PICTURE)
    assert (found["reason"][1], found["reason"][3]) == ("invalid", "unreadable")
    np.testing.assert_allclose(found["mean"].dropna(), plain(network, *tensors)[[0, 2, 4, 5]], atol=1e-5)
    assert "--image-column PATHS --pixels RANGE" in mcdcli.inspect(model)["command"]
    with pytest.raises(mcdcli.UsageError, match=r"a picture feeds only one.*--image-column"):
        mcdcli.score(model, "0.png", pixels="unit", size=16)


def test_a_picture_with_columns_is_calibrated_and_scored_again_when_its_row_changes(in_tmp):
    network, (table, tensors) = seeded(WithPicture), listed_pictures(260)
    model = saved(network, tensors, "onnx", in_tmp, ["meta", "image", "age"])
    mcdcli.calibrate(
        model, put("all.csv", table.to_csv(index=False)), output="p.toml", refer_rate=0.4, **WITH_PICTURE
    )

    def run(table):
        put("t.csv", table.to_csv(index=False))
        settings = {"config": "p.toml", "image_column": "file", "incremental": True, "settle": 0}
        return scored(model, "t.csv", output="r.csv", **settings)

    x = {name: each[:2].numpy().copy() for name, each in zip(["meta", "image", "age"], tensors, strict=True)}
    x["age"][0], x["image"][1] = 1e4, 0
    assert list(mcdcli.Scorer(model, config="p.toml").score(x).reason) == ["range", "quality"]

    table = table[:4].copy()
    expected = scored(model, put("t.csv", table.to_csv(index=False)), **WITH_PICTURE)
    np.testing.assert_allclose(run(table)["mean"], expected["mean"], atol=1e-5)
    assert len(run(table)) == 4
    table.loc[2, "age"] = 900
    last = run(table).iloc[3]
    assert (last["id"], last["reason"]) == ("P2", "range") and "age is 900" in last["detail"]


def test_an_ensemble_needs_the_same_inputs_in_the_same_order(embedded, tmp_path):
    network, files = embedded
    assert scored(files["onnx"], census(3), ensemble=[files["pt2"]], **BOUND)["std"].min() > 0
    swapped = saved(network, tensors_of(census(2)), "onnx", tmp_path, ["x_cont", "x_cat"])
    with pytest.raises(mcdcli.UsageError, match=r"has x_cat, x_cont and .* has x_cont, x_cat"):
        mcdcli.score(files["onnx"], census(3), ensemble=[swapped], **BOUND)


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
def test_a_policys_ranges_reach_a_dict_of_arrays(embedded, in_tmp):
    model, table = embedded[1]["onnx"], census(400)
    put("scaler.csv", "feature,mean,scale\nage,0,0.01\n")
    with warnings.catch_warnings(action="ignore"):
        mcdcli.calibrate(model, table, output="p.toml", refer_rate=0.4, scaler="scaler.csv", **BOUND)
    x = {"x_cat": np.zeros((3, 2), int), "x_cont": np.array([[50, 0], [5000, 0], [0, 50]])}
    found = mcdcli.Scorer(model, config="p.toml").score(x)
    assert [each == "range" for each in found.reason] == [False, True, True]
    assert found.detail[1].startswith("age is 50,")
