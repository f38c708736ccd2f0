"""A clinic that screens small photographs from cron, on a clock that the test sets."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
from onnx import helper
from PIL import Image

from tests.labelled_study import rows_of, said, save_model, write_csv
from tests.review.clinic import downloaded, reported

SIDE = 32
SIGNS = {
    "well": -30,
    "ill": 30,
    "very ill": 33,
    "doubtful": 0,
    "missed": -30,
}  # how much brighter the left half is
KEYS = {"well": "0", "ill": "1", "cannot tell": "x", "retake": "r"}
ANSWERS = {"cannot tell": ("?", "false"), "retake": ("?", "true"), "close": ("?", "withdrawn")}
COLUMNS = ["id", "label", "review_queue", "reviewed_at", "version", "retake", "reason", "case", "spot_check"]


def draw(path, kind, random):
    path.parent.mkdir(exist_ok=True)
    if kind == "cut off":
        return path.write_bytes(b"\x89PNG" + random.bytes(8))
    pixels = random.normal(128, 25 * (kind != "blurred"), (SIDE, SIDE))
    pixels[:, : SIDE // 2] += SIGNS.get(kind, -30) + random.normal(0, 1)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)


def prepare(cli, folder):
    """Write the model and two policies, of which the second needs --rescore."""
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "first"], ["linear"]),
        helper.make_node("Relu", ["linear"], ["hidden"]),
        helper.make_node("Dropout", ["hidden", "rate"], ["dropped"]),
        helper.make_node("MatMul", ["dropped", "second"], ["y"]),
    ]
    sides, signs = np.tile(np.repeat([1, -1], SIDE // 2), SIDE), np.tile([1, -1], 8)
    weights = {
        "first": (np.outer(sides, signs) * 16 + 2) / SIDE**2,
        "second": signs[:, None] / 3,
        "rate": 0.2,
    }
    model = save_model(folder / "model.onnx", nodes, weights, [1, SIDE, SIDE], [1])
    model.with_suffix(".toml").write_text(
        'task = "binary"\noutput-kind = "logits"\nclasses = "well,ill"\npixels = "unit"'
    )
    random, labels = np.random.default_rng(0), [["id", "label"]]
    for at in range(300):
        kind = ("well", "ill", "well", "ill", "doubtful")[at % 5]
        draw(folder / "sample" / f"{at}.png", kind, random)
        labels.append([f"{at}.png", kind if kind != "doubtful" else random.choice(["well", "ill"])])
    given = model, folder / "sample", "--labels", write_csv(folder / "labels.csv", labels)
    for name, flags in (("first", ()), ("second", ("-T", 30))):
        done = cli("calibrate", *given, "--refer-rate", 0.3, *flags, "-o", folder / f"{name}.toml")
        assert done.exit_code == 0, said(done)
    return folder


class Screening:
    def __init__(self, cli, visit, prepared, folder, monkeypatch):
        self.cli, self.visit, self.prepared, self.folder = cli, visit, prepared, folder
        self.inbox, self.reviews, self.results = folder / "inbox", folder / "reviews", folder / "results.csv"
        self.reviews.mkdir()
        self.policy, self.now = prepared / "first.toml", datetime(2024, 3, 4, 8, tzinfo=UTC)
        self.random, self.inputs = np.random.default_rng(1), [self.inbox]
        self.flags = ["--incremental", "--settle", 0, "--case-pattern", "^(p[0-9]+)"]
        clock = SimpleNamespace(time=lambda: self.now.timestamp(), monotonic=time.monotonic)
        monkeypatch.setattr("mcdcli.scoring.incremental.update.time", clock)

    def take(self, **kinds):
        for name, kind in kinds.items():
            draw(self.inbox / (name if "." in name else f"{name}.png"), kind, self.random)

    def score(self, *flags):
        """Gives the current rows by id."""
        self.now += timedelta(hours=1)
        given = self.prepared / "model.onnx", *self.inputs, "--config", self.policy
        done = self.cli("score", *given, "-o", self.results, *self.flags, *flags)
        assert done.exit_code in (0, 3), said(done)
        return {row["id"]: row for row in rows_of(self.results.read_text()) if row.get("current") != "false"}

    def report(self, *flags, shown=True):
        images = ("--images", self.inbox) if shown else ()
        self.results.with_name("review.html").unlink(missing_ok=True)  # whose date is not of this clock
        return reported(
            self.cli, self.results, *images, "--config", self.policy, "--reviewed", self.reviews, *flags
        )

    def open(self, *flags, **device):
        """Write the page and open it. Another `device` has no grades in its storage."""
        self.now += timedelta(hours=1)
        page = self.visit(self.report(*flags)["path"], **device)
        page.clock.set_fixed_time(self.now)
        return page

    def review(self, **answers):
        page = self.open()
        for name, answer in answers.items():
            grade(page, f"{name}.png", answer)
        return self.download(page)

    def answer(self, data=None, **answers):
        """Write what the page would download, without a browser."""
        data, self.now = data or self.report(), self.now + timedelta(hours=1)
        items, lines = data["items"], [COLUMNS]
        for name, answer in answers.items():
            at = items["id"].index(name := f"{name}.png")
            figures = [f"{each}={items[each][at]}" for each in ("mean", "std") if items[each][at] is not None]
            version = " ".join([*figures, data["marks"].get(str(at), "")])
            label, retake = ANSWERS.get(answer, (answer, "false"))
            about = (
                items["reason"][at],
                items["case"][at] if "case" in items else "",
                at in (data["picks"] or ()),
            )
            lines.append([name, label, "referred", self.now.isoformat(), version, retake, *about])
        return write_csv(self.reviews / f"{self.now:%m%d%H%M}.csv", lines)

    def download(self, page):
        file = downloaded(page, self.reviews)
        page.close()
        return file

    def audit(self):
        done = self.cli(
            "audit", self.results, "--labels", self.reviews / "*.csv", "--config", self.policy, "--json"
        )
        assert done.exit_code in (0, 4), said(done)
        return json.loads(done.stdout)


def waiting(data, tab="referred"):
    """The ids of a tab that have no grade yet."""
    return [data["items"]["id"][at] for at in data["tabs"][tab] if str(at) not in data.get("earlier", ())]


def go_to(page, name):
    page.evaluate("name => reveal(items.id.indexOf(name))", name)
    assert page.inner_text("#heading h2") == name


def grade(page, name, answer):
    go_to(page, name)
    if answer == "close":
        page.click("#close-request")
    else:
        page.keyboard.press(KEYS[answer])


def tab(page, name):
    page.evaluate("name => document.querySelector(`[data-tab=${name}]`).click()", name)
    return page.evaluate("state.shown.map((item) => items.id[item])")
