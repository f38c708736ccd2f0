"""`report --explain` points to the one patch, column or word that a model reads."""

import io
import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from onnx import helper
from PIL import Image
from tokenizers import processors
from torch import nn

import mcdcli
from mcdcli.review.occlusion.cells import without_word
from tests.inputs.encoding.census import BOUND, CATEGORIES, census, saved, tensors_of
from tests.inputs.text.test_text import WORDS, tokenizer
from tests.labelled_study import binary_study, rows_of, said, save_model, write_csv
from tests.review.clinic import listed, reported, texts
from tests.scenes import DIGITS, IMAGES

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

SIDE, SPOT = 32, 6  # pixels: of the model's input, and of a red spot in a picture
BINARY = {"task": "binary", "output_kind": "logits", "classes": "well,ill", "threshold": 0}
# What makes an upright picture the one that is stored under each EXIF orientation.
STORED = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
TABLET, PHONE = ({"viewport": {"width": w, "height": h}} for w, h in ((768, 1024), (390, 844)))


def linear_model(path, weights, outputs=(1,)):
    """The weights' sum over an item of their shape, through dropout, times each of the `outputs`."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "first"], ["hidden"]),
        helper.make_node("Dropout", ["hidden", "rate"], ["dropped"]),
        helper.make_node("MatMul", ["dropped", "second"], ["y"]),
    ]
    values = {
        "first": np.tile(weights.reshape(-1, 1), 8),
        "second": np.tile(outputs, (8, 1)) / 8,
        "rate": 0.2,
    }
    return save_model(path, nodes, values, weights.shape, [len(outputs)])


def score(model, inputs, folder, **settings):
    mcdcli.score(model, inputs, output=folder / "r.csv", **settings)
    return folder / "r.csv"


def found_by_id(page):
    return {page["items"]["id"][int(at)]: each for at, each in page["occlusion"]["items"].items()}


def share_that(is_right, page):
    """The share of the queue whose first part is right. An item with no part counts as wrong."""
    found = found_by_id(page)
    hits = [
        bool(found[name].get("parts")) and is_right(name, found[name]["parts"][0])
        for name in page["referred"]
    ]
    assert len(hits) >= 20
    print(f"{sum(hits)} of {len(hits)}")
    return np.mean(hits)


def overlap(one, other):
    return all(max(one[at], other[at]) < min(one[at + 2], other[at + 2]) for at in (0, 1))


def spotted(folder, count=24, seed=0):
    """Grey pictures of several shapes and every orientation. Gives where each has a red spot, when upright."""
    random, spots = np.random.default_rng(seed), {}
    folder.mkdir()
    for at in range(count):
        width, height = random.permutation([64, random.integers(64, 130)])
        levels = np.repeat(random.integers(60, 160, (height, width, 1), np.uint8), 3, axis=2)
        left, top = (np.array([width, height]) - SPOT) // 2 + random.integers(-20, 21, 2)  # inside any crop
        levels[top : top + SPOT, left : left + SPOT] = 255, 0, 0
        picture, exif = Image.fromarray(levels), Image.Exif()
        exif[0x0112] = turn = at % 8 + 1
        (picture.transpose(STORED[turn]) if turn > 1 else picture).save(folder / f"{at}.png", exif=exif)
        os.utime(folder / f"{at}.png", (1e9, 1e9))
        spots[f"{at}.png"] = left / width, top / height, (left + SPOT) / width, (top + SPOT) / height
    return spots


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A model that sees only redness, its pictures, and their spots."""
    folder = tmp_path_factory.mktemp("spots")
    redness = np.ones((3, SIDE, SIDE)) * np.array([0.1, -0.1, 0])[:, None, None]
    return linear_model(folder / "m.onnx", redness), folder / "photos", spotted(folder / "photos")


@pytest.mark.parametrize(
    "reading",
    [
        {},
        {"resize": "pad"},
        {"resize": "crop"},
        {"resize": "crop", "resize_to": 40},
        {"resize": "squash", "resize_to": 38},
    ],
    ids=str,
)
def test_the_region_lies_on_the_spot_however_the_picture_is_turned_and_resized(cli, spots, tmp_path, reading):
    model, photos, where = spots
    results = score(model, photos, tmp_path, pixels="unit", **BINARY, **reading)
    page = reported(cli, results, "--images", photos, "--explain", model)
    assert share_that(lambda name, part: overlap(part["box"], where[name]), page) == 1
    is_cropped = reading.get("resize") in ("crop", "squash")
    assert any(each["seen"] != [0, 0, 1, 1] for each in found_by_id(page).values()) == is_cropped


class Patch(nn.Module):
    """It reads rows 19 to 24 and columns 5 to 10, of a picture whose channels come last."""

    def __init__(self):
        super().__init__()
        self.hidden, self.drop, self.out = nn.Linear(108, 16), nn.Dropout(0.2), nn.Linear(16, 3)

    def forward(self, x):
        return self.out(self.drop(self.hidden(x[:, 19:25, 5:11].flatten(1)).relu())).softmax(1)


@pytest.mark.parametrize("format", ["onnx", "traced", "pt2"])
def test_a_model_that_reads_one_patch_in_any_format(cli, tmp_path, format):
    torch.manual_seed(1)
    model = saved(Patch().eval(), (torch.zeros(2, SIDE, SIDE, 3),), format, tmp_path, ["x"])
    (photos := tmp_path / "photos").mkdir()
    for at, levels in enumerate(np.random.default_rng(1).integers(0, 256, (20, 9, 12, 3), np.uint8)):
        Image.fromarray(levels).resize((90, 60), Image.Resampling.BICUBIC).save(photos / f"{at}.jpg")
    results = score(model, photos, tmp_path, pixels="signed", threshold=0)
    page = reported(cli, results, "--images", photos, "--explain", model)
    assert share_that(lambda _, part: overlap(part["box"], np.array([5, 19, 11, 25]) / SIDE), page) >= 0.95


class OneColumn(nn.Module):
    def __init__(self, column):
        super().__init__()
        self.register_buffer("reads", torch.eye(4)[["job", "sex", "age", "hours-per-week"].index(column)])
        self.hidden, self.drop, self.out = nn.Linear(4, 16), nn.Dropout(0.2), nn.Linear(16, 2)

    def forward(self, x_cat, x_cont):
        row = torch.cat([x_cat.float(), x_cont], 1) * self.reads
        return self.out(self.drop(self.hidden(row).relu())).softmax(1)


@pytest.mark.parametrize("column", ["age", "job", "sex"])
def test_a_model_that_reads_one_column(cli, tmp_path, column):
    torch.manual_seed(2)
    table = census(60, seed=2)
    model = saved(OneColumn(column).eval(), tensors_of(table), "onnx", tmp_path, ["x_cat", "x_cont"])
    table.to_csv(file := tmp_path / "t.csv", sep=";", decimal=",", index=False)
    results = score(model, file, tmp_path, keep="*", threshold=0, **BOUND)
    kept = reported(cli, results, "--explain", model)
    assert share_that(lambda _, part: part["column"] == column, kept) >= 0.95
    assert {len(each["parts"]) for each in found_by_id(kept).values()} == {1}

    # The rows are found by their content, and the columns by their names.
    results = score(model, file, tmp_path, threshold=0, **BOUND)
    table.iloc[::-1, ::-1].to_parquet(tmp_path / "t.parquet")
    assert found_by_id(
        reported(cli, results, "--explain", model, "--table", tmp_path / "t.parquet")
    ) == found_by_id(kept)


@pytest.mark.parametrize(
    "task",
    [
        {"task": "multiclass", "output_kind": "logits"},
        {"task": "multiclass", "output_kind": "logits", "positive": "b,c"},
        {"task": "multilabel", "output_kind": "logits"},
        {"task": "regression", "target_mean": 1e5},
    ],
    ids=str,
)
def test_the_answer_without_a_column_is_that_of_scoring_such_rows(cli, tmp_path, task):
    model = linear_model(tmp_path / "m.onnx", np.array([0.4, 1, 0.2, 0.7]), (1, -2, 0.3))
    table = pd.DataFrame(np.random.default_rng(3).normal(size=(16, 4)).round(3), columns=list("pqrs"))
    settings = {"classes": "a,b,c", "seed": 5, "passes": 7, "input_mean": 0.3, "per_class": True, **task}
    results = score(model, table, tmp_path, keep="*", threshold=0, **settings)
    found = found_by_id(reported(cli, results, "--explain", model))
    for at, row in enumerate(rows_of(results.read_text())[:4]):
        figure = "mean" if "positive" in task else f"mean_{row.get('target') or row['prediction']}"
        copies = (table.iloc[[at] * 16].assign(**{name: table[name].to_numpy()}) for name in table)
        scored = mcdcli.score(model, pd.concat(copies, ignore_index=True), **settings)
        without = dict(zip(table, scored[figure].to_numpy().reshape(4, 16).mean(axis=1), strict=True))
        expected = sorted(without, key=lambda name: -abs(without[name] - float(row["mean"])))[:3]
        parts = found[row["id"]]["parts"]
        assert [part["column"] for part in parts] == expected
        assert [part["without"] for part in parts] == pytest.approx(
            [without[name] for name in expected], abs=1e-4
        )


class OneWord(nn.Module):
    """It counts "bad" among the tokens, with dropout on each token, and divides by their number."""

    def __init__(self):
        super().__init__()
        self.words, self.drop = nn.Embedding(len(WORDS), 8), nn.Dropout(0.2)
        self.words.weight.data = torch.eye(len(WORDS))[:, [WORDS.index("bad")] * 8]

    def forward(self, input_ids):
        return (self.drop(self.words(input_ids)).mean((1, 2)) * 8 - 1).sigmoid()[:, None]


@pytest.fixture(scope="module")
def one_word(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("word"), np.random.default_rng(4)
    model = saved(
        OneWord().eval(), (torch.ones(2, 9, dtype=torch.long),), "onnx", folder, ["input_ids"], True
    )
    tokenizer().save(str(folder / "tokenizer.json"))
    others = [word for word in WORDS[3:] if word != "bad"]
    said = [random.permutation(["bad", *random.choice(others, random.integers(2, 25))]) for _ in range(40)]
    table = pd.DataFrame({"text": [" ".join(words) + "." for words in said]})
    return model, score(model, table, folder, text_column="text", threshold=0)


def test_a_model_that_reads_one_word(cli, visit, one_word):
    model, results = one_word
    page = reported(cli, results, "--explain", model)
    assert share_that(lambda _, part: part["word"] == "bad", page) >= 0.95
    assert texts(visit(page["path"]), ".occlusion th")[0] == "“bad”"


@pytest.mark.parametrize(
    ("text", "word", "left"),
    [
        ("Not bad, not badly", "not", "bad, badly"),
        ("it is bad, very bad", "bad", "it is, very"),
        ("I don't, don", "don", "I don't,"),
        ("HbA1c 7.5 (7)", "7", "HbA1c 7.5 ()"),
        ("不好看", "好", "不看"),
    ],
)
def test_a_word_is_deleted_whole_and_everywhere(text, word, left):
    assert without_word(text, word) == left


@pytest.fixture
def study(tmp_path):
    found = binary_study(tmp_path, 30)
    return found.model, found.table, {"features": "a,b,c,d", "threshold": 0}


def test_a_row_that_changed_is_not_explained(cli, visit, study, tmp_path):
    model, table, settings = study
    results = score(model, table, tmp_path, **settings)
    first = reported(cli, results)["referred"][0]
    rows = [row | {"a": 9} if row["id"] == first else row for row in rows_of(table.read_text())]
    write_csv(table, [list(rows[0]), *(row.values() for row in rows)])
    page = reported(cli, results, "--explain", model, "--table", table)
    assert [name for name, each in found_by_id(page).items() if "parts" not in each] == [first]
    assert f"1 of 30 items are not explained, such as {first}" in page["said"]
    assert "no longer gives this answer" in visit(page["path"]).inner_text(".occlusion")


def test_a_picture_that_changed_or_went_is_not_explained(cli, spots, tmp_path):
    model, photos = spots[0], shutil.copytree(spots[1], tmp_path / "photos")
    results = score(model, photos, tmp_path, pixels="unit", **BINARY)
    Image.new("RGB", (64, 64), "grey").save(photos / "0.png")
    (photos / "1.png").unlink()
    found = found_by_id(reported(cli, results, "--images", photos, "--explain", model))
    assert sorted(name for name, each in found.items() if "parts" not in each) == ["0.png", "1.png"]


def test_a_policy_an_incremental_run_and_a_scaler_need_no_further_flag(cli, samples, tmp_path):
    model, table = samples / "cancer/cancer.onnx", samples / "cancer/patients.csv"
    policy = tmp_path / "policy.toml"
    mcdcli.calibrate(model, table, "label", output=policy, refer_rate=0.3, temperature=True)
    results = score(model, table, tmp_path, config=policy, incremental=True)
    page = reported(cli, results, "--explain", model, "--table", table)
    assert "temperature =" in policy.read_text()
    assert all(len(found_by_id(page)[name]["parts"]) == 3 for name in page["referred"])


def test_files_that_score_had_as_flags_are_flags_of_report(cli, study, one_word, tmp_path):
    model, table, _ = study
    scaler = write_csv(tmp_path / "s.csv", [["feature", "mean", "scale"], *([name, 1, 2] for name in "abcd")])
    other = linear_model(tmp_path / "other.onnx", np.ones(4))
    results = score(model, table, tmp_path, keep="*", scaler=scaler, ensemble=other, threshold=0)
    flags = "--scaler", scaler, "--ensemble", other
    assert "Explained 30 of 30" in reported(cli, results, "--explain", model, *flags)["said"]

    model, words = shutil.copy(one_word[0], tmp_path), one_word[0].with_name("tokenizer.json")
    table = pd.DataFrame({"text": ["a bad film"]})
    results = score(model, table, tmp_path, text_column="text", tokenizer=words, threshold=0)
    assert "Explained 1 of 1" in reported(cli, results, "--explain", model, "--tokenizer", words)["said"]


def test_a_live_module_explains_its_own_results(tmp_path):
    module, other = (nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Linear(8, 1)) for _ in range(2))
    table = pd.DataFrame({"p": range(6), "q": range(6)})
    results = score(module, table, tmp_path, keep="*", **BINARY)
    assert "Explained 6 of 6 items." in mcdcli.report(results, tmp_path / "r.html", explain=module)
    with pytest.raises(mcdcli.UsageError, match="--explain Sequential is not the model"):
        mcdcli.report(results, tmp_path / "r.html", explain=other)


def test_spot_checks_get_the_budget_last(cli, study, tmp_path):
    model, table, settings = study
    page = reported(
        cli, score(model, table, tmp_path, keep="*", spot_check=0.5, **settings), "--explain", model
    )
    in_turn = [int(place) in page["blind"] for place in page["occlusion"]["items"]]
    assert in_turn == sorted(in_turn) and len(set(in_turn)) == 2


def is_in_sight(page, selector):
    frame, box = (page.locator(each).last.bounding_box() for each in ("#words", selector))
    return box["y"] + box["height"] <= frame["y"] + frame["height"]


def test_the_answer_and_its_parts_need_no_scrolling(cli, visit, one_word, tmp_path):
    results = score(DIGITS, IMAGES, tmp_path)
    digits = reported(cli, results, "--images", IMAGES, "--explain", DIGITS)["path"]
    text = reported(cli, one_word[1], "--explain", one_word[0])["path"]
    for device in ({"viewport": {"width": 1280, "height": 790}}, TABLET):
        assert all(is_in_sight(visit(path, **device), ".occlusion tr") for path in (digits, text))
    assert is_in_sight(visit(digits, **PHONE), ".says")


def test_a_picture_beside_columns(cli, tmp_path):
    class Both(nn.Module):
        def forward(self, picture, age):
            redness = (picture[:, 0] - picture[:, 1]).flatten(1) / 10
            return (nn.functional.dropout(redness, 0.2, self.training).sum(1, keepdim=True) + age).sigmoid()

    model = saved(
        Both().eval(),
        (torch.zeros(2, 3, SIDE, SIDE), torch.zeros(2, 1)),
        "onnx",
        tmp_path,
        ["picture", "age"],
    )
    where = spotted(tmp_path / "photos", 20)
    table = write_csv(
        tmp_path / "t.csv",
        [["id", "path", "age"], *([n, f"photos/{n}", at / 20] for at, n in enumerate(where))],
    )
    results = score(model, table, tmp_path, image_column="path", pixels="unit", threshold=0)
    page = reported(cli, results, "--images", table, "--image-column", "path", "--explain", model)
    assert share_that(lambda name, part: overlap(part["box"], where[name]), page) == 1


def test_the_budget_goes_to_the_top_of_the_queue(cli, visit, study, tmp_path, monkeypatch):
    model, table, settings = study
    results = score(model, table, tmp_path, keep="*", **settings)
    monkeypatch.setenv("MCDCLI_THREADS", "1")
    monkeypatch.setattr("mcdcli.review.occlusion.run.monotonic", itertools.count().__next__)
    page = reported(cli, results, "--explain", model, "--explain-budget", 30)
    reached = list(found_by_id(page))
    assert 2 <= len(reached) <= 6 and reached == page["referred"][: len(reached)]
    assert f"Explained {len(reached)} of 30 items. The time allowed, 30 s, did not reach" in page["said"]
    shown = visit(page["path"])
    assert "not what is wrong or what causes it" in shown.inner_text(".occlusion")
    shown.keyboard.type("j" * len(reached))
    assert f"30 s, was enough for {len(reached)} of 30 items" in shown.inner_text(".occlusion")


def test_what_cannot_be_explained_is_refused(cli, study, spots, tmp_path):
    model, table, settings = study

    def refusal(*flags, output=tmp_path / "review.html"):
        done = cli("report", tmp_path / "r.csv", "-o", output, *flags)
        assert done.exit_code == 2 and not (tmp_path / "review.html").exists(), said(done)
        return said(done)

    score(model, table, tmp_path, keep="a,b", **settings)
    assert "not the model that scored" in refusal("--explain", spots[0])
    assert "needs the column c" in refusal("--explain", model)
    assert "is no file of a table" in refusal("--explain", model, "--table", IMAGES)
    assert "name the model with --explain" in refusal("--table", table)
    assert "-o" in refusal("--explain", model, "--table", table, output=table)

    scaler = write_csv(tmp_path / "s.csv", [["feature", "mean", "scale"], *([name, 1, 2] for name in "abcd")])
    results = score(model, table, tmp_path, keep="*", scaler=scaler, threshold=0)
    assert "give report the --scaler" in refusal("--explain", model)
    assert "name the model with --explain" in refusal("--scaler", scaler)
    (config := tmp_path / "s.toml").write_text('scaler = "s.csv"')
    page = reported(cli, results, "--explain", model, "--config", config, page=tmp_path / "other.html")
    assert "Explained 30 of 30" in page["said"]
    (tmp_path / "r.csv.record").unlink()
    assert "needs the .record" in refusal("--explain", model)

    score(DIGITS, IMAGES, tmp_path)
    assert "needs the pictures" in refusal("--explain", DIGITS)


def test_a_column_is_not_judged_by_a_few_rows_and_its_cell_stays_text(cli, visit, tmp_path):
    torch.manual_seed(2)
    table, markup = census(20), "<img src=x onerror=alert(1)>"
    model = saved(OneColumn("sex").eval(), tensors_of(table), "onnx", tmp_path, ["x_cat", "x_cont"])
    table["sex"] = table["sex"].replace("Male", markup)
    settings = BOUND | {"categories": CATEGORIES | {"sex": ["Female", markup]}, "keep": "*", "threshold": 0}
    page = visit(reported(cli, score(model, table, tmp_path, **settings), "--explain", model)["path"])
    page.fill("#search", "onerror")
    assert texts(page, ".occlusion th") == [f"sex ({markup})"]
    page = visit(reported(cli, score(model, table[:3], tmp_path, **settings), "--explain", model)["path"])
    assert "too few rows" in page.inner_text(".occlusion") and not texts(page, ".occlusion th")


@pytest.mark.parametrize("device", [{}, TABLET, PHONE], ids=["desktop", "tablet", "phone"])
def test_the_outline_is_drawn_on_the_spot_that_the_screen_shows(cli, visit, spots, tmp_path, device):
    model, photos, _ = spots
    results = score(model, photos / "5.png", tmp_path, id_root=photos, pixels="unit", resize="crop", **BINARY)
    page = visit(reported(cli, results, "--images", photos, "--explain", model)["path"], **device)
    assert "nothing outside the dashed line" in page.inner_text(".occlusion")
    for stage, keys in (("#picture", ""), ("#stage", "z+")):
        page.keyboard.type(keys)
        frame, box = (page.locator(each).first.bounding_box() for each in (stage, f"{stage} .region"))
        levels = np.asarray(Image.open(io.BytesIO(page.locator(stage).screenshot())).convert("RGB"), int)
        down, across = np.nonzero(levels[..., 0] - levels[..., 1] > 200)
        left, top = box["x"] - frame["x"], box["y"] - frame["y"]
        inside = (
            (across >= left) & (across <= left + box["width"]) & (down >= top) & (down <= top + box["height"])
        )
        assert inside.mean() > 0.15 and box["width"] * box["height"] < 8 * len(down)
    page.keyboard.press("Escape")
    page.click(".occlusion summary")
    page.wait_for_selector("#picture .regions", state="hidden")


def test_it_is_hidden_on_a_spot_check_until_its_case_is_graded(cli, visit, spots, tmp_path):
    model, photos, _ = spots
    both = [photos / "10.png", photos / "11.png"]
    results = score(
        model, both, tmp_path, id_root=photos, pixels="unit", spot_check=1, case_pattern=r"^(\d)", **BINARY
    )
    page = visit(reported(cli, results, "--images", photos, "--explain", model)["path"])

    def in_sight():
        return [page.locator(each).is_visible() for each in (".occlusion", "#picture .regions")]

    assert len(listed(page)) == 2 and in_sight() == [False, False]
    page.keyboard.type("1k")
    assert in_sight() == [False, False]
    page.keyboard.type("jz")
    assert not page.locator("#stage .regions").is_visible() and "Model" not in page.inner_text("#bar")
    page.keyboard.press("Escape")
    page.keyboard.type("0k")
    assert in_sight() == [True, True]


def test_both_texts_of_a_pair_are_shown_and_explained(cli, visit, one_word, tmp_path):
    model, paired = shutil.copy(one_word[0], tmp_path), tokenizer()
    paired.post_processor = processors.TemplateProcessing("[CLS] $A", "[CLS] $A [CLS] $B", [("[CLS]", 2)])
    paired.save(str(tmp_path / "tokenizer.json"))
    table = pd.DataFrame({"site": ["north"], "detail": ["very bad plot"], "claim": ["the good film"]})
    results = score(model, table, tmp_path, text_column=["claim", "detail"], keep="site", threshold=0)
    page = visit(reported(cli, results, "--explain", model)["path"])
    assert page.inner_text("#text").split("\n") == ["claim", "the good film", "input_detail", "very bad plot"]
    assert texts(page, "#list .cells") == ["the good film", "very bad plot", "site north"]
    assert texts(page, ".occlusion th")[0] == "“bad” in input_detail"
