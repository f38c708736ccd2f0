"""Where ids only count the rows, a grade follows its row to another model, and goes to no other row."""

import json
import re

import numpy as np
import pytest

from tests.labelled_study import FEATURES, make_study, rows_of, said, write_csv
from tests.review.clinic import downloaded, listed, marks, reported

COUNT = 12
SETTINGS = 'task = "binary"\noutput-kind = "logits"\nfeatures = "a,b,c,d"\nclasses = "well,ill"'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return [make_study(tmp_path_factory.mktemp("m"), 1, lambda *_: 0, SETTINGS, 1, n).model for n in range(2)]


def patients(day, count=COUNT, spread=1):
    return (np.random.default_rng(day).normal(size=(count, 4)) * spread).round(3).tolist()


def coinciding(day, count=COUNT):
    return [[answer, 0, 1, 0] for answer in np.random.default_rng(day).integers(2, size=count).tolist()]


class Day:
    """Scores a table, of which every row is referred, into the same file each day."""

    def __init__(self, cli, folder, models):
        self.cli, self.folder, self.models = cli, folder, models
        self.table, self.results = folder / "t.csv", folder / "r.csv"

    def score(self, rows, *flags, model=0, has_id=False):
        lines = [["id", *FEATURES], *([at, *row] for at, row in enumerate(rows, 1))]
        self.model = self.models[model]
        write_csv(self.table, lines if has_id else [line[1:] for line in lines])
        flags = flags or ("--refer-class", "well,ill")
        assert self.cli("score", self.model, self.table, "-o", self.results, *flags).exit_code in (0, 3)
        return self

    def report(self, *flags):
        return reported(self.cli, self.results, *flags)

    def download(self, *dropped):
        """Write what the page would, with every row graded; the `dropped` marks are those that releases lack."""
        data = self.report()
        lines = [["id", "label", "prediction", "reason", "review_queue", "version"]]
        for at, name in enumerate(data["items"]["id"]):
            cells = {column: data["items"][column][at] for column in ("prediction", "reason", "mean", "std")}
            parts = [part for part in data["marks"][str(at)].split() if part.split("=")[0] not in dropped]
            version = " ".join([f"mean={cells['mean']} std={cells['std']}", *parts])
            lines.append(
                [name, ["well", "ill"][at % 2], cells["prediction"], cells["reason"], "referred", version]
            )
        return write_csv(
            self.folder / "graded.csv", [line[: 5 if "version" in dropped else 6] for line in lines]
        )

    def waiting(self, labels, *flags):
        return sorted(map(int, self.report("--reviewed", labels, *flags)["referred"]))

    def evaluated(self, labels, *flags):
        done = self.cli("evaluate", self.model, self.table, "--labels", labels, "--json", *flags)
        return json.loads(done.stdout)["items"] if done.exit_code == 0 else said(done)

    def refuses(self, labels):
        done = self.cli("report", self.results, "--reviewed", labels, "-o", self.folder / "p.html")
        return done.exit_code == 2 and "--label-id-column id" in said(done)


@pytest.fixture
def day(cli, tmp_path, models):
    return Day(cli, tmp_path, models)


EVERYONE = list(range(1, COUNT + 1))
OLD_MARKS = "cells", "near", "common"
TABLES = {"ordinary": patients, "sure": lambda day: patients(day, spread=1e4), "coinciding": coinciding}


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_a_download_follows_its_rows_and_goes_to_no_others(day, kind, has_id):
    labels = day.score(TABLES[kind](1), has_id=has_id).download()
    day.score(TABLES[kind](1), has_id=has_id, model=1)
    assert (day.waiting(labels), day.evaluated(labels)) == ([], COUNT)
    day.score(TABLES[kind](1) + TABLES[kind](3)[:2], has_id=has_id)
    assert (day.waiting(labels), day.evaluated(labels)) == ([COUNT + 1, COUNT + 2], COUNT)
    day.score(TABLES[kind](2), has_id=has_id)
    assert day.waiting(labels) == EVERYONE and "given to other items" in day.evaluated(labels)


def test_only_the_row_that_changed_comes_back(day):
    labels = day.score(rows := patients(1)).download()
    day.score([*rows[:2], [9, 9, 9, 9], *rows[3:]], model=1)
    assert (day.waiting(labels), day.evaluated(labels)) == ([3], COUNT - 1)


def test_a_download_of_the_referred_rows_alone_finds_them_in_the_whole_table(day):
    labels = day.score(patients(1, 40), "--only-referred", "--threshold", 0.1).download()
    assert 5 < len(rows_of(labels.read_text())) == day.evaluated(labels) < 40 and day.waiting(labels) == []
    assert day.score(patients(2, 40), "--only-referred", "--threshold", 0.1).refuses(
        write_csv(labels, [["id", "label"], *([at, "ill"] for at in range(1, 41))])
    )


@pytest.mark.parametrize("kind", ["ordinary", "coinciding"])
def test_a_download_with_no_digest_needs_its_figures(day, kind):
    labels = day.score(TABLES[kind](1)).download(*OLD_MARKS)
    assert (day.waiting(labels), day.evaluated(labels)) == ([], COUNT)
    day.score(TABLES[kind](2))
    assert day.refuses(labels) and "only count the rows" in day.evaluated(labels)


def test_the_figures_of_the_surest_rows_show_nothing(day):
    labels = day.score(TABLES["sure"](1)).download(*OLD_MARKS)
    assert day.score(TABLES["sure"](2)).refuses(labels) and "only count the rows" in day.evaluated(labels)


def test_a_download_with_no_version_needs_its_predictions(day):
    labels = day.score(patients(1, 30)).download("version")
    assert day.waiting(labels) == [] and day.evaluated(labels, "--label-id-column", "id") == 30
    assert day.score(patients(2, 30)).refuses(labels) and "only count the rows" in day.evaluated(labels)


def test_digests_of_other_columns_need_confirming(day):
    labels = day.score(patients(1), model=1).download()
    labels.write_text(re.sub(r"cells=\w{4}", "cells=ffff", labels.read_text()))
    day.score(patients(1))
    assert day.refuses(labels) and day.evaluated(labels, "--label-id-column", "id") == COUNT


@pytest.mark.parametrize("has_id", [False, True])
def test_plain_labels_need_confirming(day, tmp_path, has_id):
    labels = write_csv(tmp_path / "y.csv", [["id", "label"], *([at, "ill"] for at in EVERYONE[1:])])
    assert day.score(patients(1), has_id=has_id).refuses(labels)
    assert day.waiting(labels, "--label-id-column", "id") == [1]


def test_results_with_a_column_of_labels_added_know_their_rows(day, tmp_path):
    rows = rows_of(day.score(patients(1)).results.read_text())
    lines = [[*row.values(), ["well", "ill"][at % 2]] for at, row in enumerate(rows)]
    labels = write_csv(tmp_path / "y.csv", [[*rows[0], "label"], *lines])
    assert (day.waiting(labels), day.evaluated(labels)) == ([], COUNT)
    assert day.score(patients(2)).waiting(labels) == EVERYONE


def test_neither_a_policy_nor_an_audit_rests_on_other_rows(day, cli, tmp_path):
    policy = tmp_path / "p.toml"
    labels = day.score(patients(1, 60), "--spot-check", 1).download()
    lines = rows_of(labels.read_text())
    lines = [line | {"label": line["prediction"], "spot_check": "true"} for line in lines]
    write_csv(labels, [list(lines[0]), *(line.values() for line in lines)])
    calibrate = "calibrate", day.model, day.table, "--labels", labels, "--max-error", 0.3, "-o"
    assert cli(*calibrate, policy).exit_code == 0
    for number, is_same in ((1, True), (2, False)):
        day.score(patients(number, 60), "--config", policy, "--spot-check", 1)
        found = json.loads(cli("audit", day.results, "--config", policy, "--labels", labels, "--json").stdout)
        assert (found["targets"]["max_error"]["items"] > 0) == is_same
    assert cli(*calibrate, tmp_path / "other.toml").exit_code == 2 and not (tmp_path / "other.toml").exists()


@pytest.mark.parametrize("kind", TABLES)
def test_the_browser_keeps_each_days_grades_apart(day, visit, tmp_path, kind):
    page = visit(day.score(TABLES[kind](1)).report()["path"])
    page.keyboard.type("0" * COUNT)
    labels = downloaded(page, tmp_path)
    for rows, model, graded in ((TABLES[kind](2), 0, 0), (TABLES[kind](1) + TABLES[kind](2)[:1], 1, COUNT)):
        day.score(rows, model=model).report()
        page.reload()
        assert marks(page).count("well") == graded and len(day.waiting(labels)) == len(rows) - graded


def test_the_second_releases_stored_grades_show_on_their_own_rows_alone(day, visit):
    """Its entries had the figures and, for a sure row, a digest of its id and prediction."""
    rows = patients(1, 4) + patients(1, 8, 1e4)
    data = day.score(rows).report()
    stored = {}
    page = visit(data["path"])
    for at, name in enumerate(data["items"]["id"]):
        mean, std = page.evaluate(f"[`${{items.mean[{at}]}}`, `${{items.std[{at}]}}`]")
        old = " ".join(part for part in data["marks"][str(at)].split() if not part.startswith(OLD_MARKS))
        about = {"name": "r", "model": data["model"], "question": data["question"]}
        stored[f"mcdcli:{data['key']}:{name}|{mean}|{std}|{old}"] = json.dumps(
            ["well", "2027-01-01T09:00:00Z", about]
        )
    page.evaluate(f"Object.entries({json.dumps(stored)}).forEach(each => localStorage.setItem(...each))")
    page.reload()
    assert marks(page) == ["well"] * COUNT
    day.score(patients(2, 4) + patients(2, 8, 1e4)).report()
    page.reload()
    assert len(listed(page)) == COUNT and not any(marks(page))
    assert page.evaluate("({...localStorage})").items() >= stored.items()


def test_results_with_no_digests_take_new_grades(day, visit, tmp_path):
    lines = day.score(TABLES["sure"](1)).results.read_text().splitlines()
    day.results.write_text("".join(line.rpartition(",")[0] + "\n" for line in lines))
    page = visit(day.report("--classes", "well,ill")["path"])
    page.keyboard.type("1" * COUNT)
    page.reload()
    assert marks(page) == ["ill"] * COUNT and day.waiting(downloaded(page, tmp_path)) == []
