"""One table of cases for all that match grades to items: report and audit, evaluate and calibrate, and the page.

Each case scores some items, grades them all, changes something, and scores again into the same file.
"""

import shutil
from collections import Counter
from importlib.resources import files
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from mcdcli.labels.file import LabelFile
from mcdcli.labels.matcher import ResultsMatcher, RunMatcher
from mcdcli.results.origin import open_results
from mcdcli.settings import Settings
from tests.labelled_study import FEATURES, make_study, said, write_csv
from tests.review.clinic import reported
from tests.scenes import DIGITS, IMAGES

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.errors.McdcliWarning")
SETTINGS = 'task = "binary"\noutput-kind = "logits"\nfeatures = "a,b,c,d"\nclasses = "well,ill"'
ROWS = {
    "A": [0.3, -1.2, 0.5, 0.9],
    "B": [-0.7, 0.4, 1.1, 0.2],
    "C": [1.4, 0.6, -0.3, -0.8],
    "D": [0.1, 0.8, 0.7, -1.5],
}
ROWS["X"] = [1, "", 3, 4]  # invalid
PICTURES = {"A": "ambiguous_0", "B": "ambiguous_2", "C": "ambiguous_7", "D": "ambiguous_4"}


class Case(NamedTuple):
    """An item is written id=content, or as its content alone in a table without ids."""

    before: str
    after: str
    grades: str  # for each item after, the place of the item before whose grade it gets, or -
    in_evaluate: str = ""  # the same for evaluate and calibrate, where they differ
    pictures: bool = False
    other_model: bool = False
    digests: bool = True  # whether the grades have any


CASES = {
    "nothing changes": Case("p=A q=B", "p=A q=B", "01"),
    "the rows move": Case("p=A q=B", "q=B r=C p=A", "1-0"),
    "a row changes": Case("p=A q=B", "p=A q=C", "0-"),
    "a row gets another id": Case("p=A q=B", "p=A r=B", "0-"),
    "another model scores the rows": Case("p=A q=B", "p=A q=C", "0-", other_model=True),
    "an invalid row stays": Case("p=A q=X", "p=A q=X", "01"),
    "an invalid row is mended": Case("p=A q=X", "p=A q=B", "0-"),
    "two rows share an id": Case("p=A p=B", "p=A p=B", "01"),
    "a third row takes the id": Case("p=A p=B", "p=C p=A p=B", "-01"),
    "two rows with one id swap": Case("p=A p=B", "p=B p=A", "--", in_evaluate="10"),
    "numbered rows stay, and more come": Case("A B C", "A B C D", "012-"),
    "other rows take the numbers": Case("A B C", "D A B", "---"),
    "another model scores numbered rows": Case("A B C", "A D C", "0-2", other_model=True),
    "only figures tell a changed row": Case("p=A q=B r=C", "p=A q=B r=D", "01-", digests=False),
    "only figures, and another model": Case("p=A q=B", "p=A q=B", "--", "01", other_model=True, digests=False),
    "a picture is retaken": Case("p=A q=B", "p=A q=C", "0-", pictures=True),
    "two pictures swap names": Case("p=A q=B", "p=B q=A", "--", pictures=True),
    "another model scores the pictures": Case("p=A q=B", "p=A q=C", "0-", pictures=True, other_model=True),
}  # fmt: skip

ON_THE_PAGE = """([script, data, grades]) => new Function("data", "items", "grades", `${script}
  return items.id.map((id, item) => grades.findLastIndex((grade) =>
    grade.id === id && belongs({ ...grade, marks: readMarks(grade.marks) }, item, new Set())));
`)(data, data.items, grades)"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_study(tmp_path_factory.mktemp("m"), 1, lambda *_: 0, SETTINGS, 1).model


@pytest.fixture(params=CASES)
def scene(request, cli, model, tmp_path):
    case, file = CASES[request.param], tmp_path / "r.csv"

    def score(items, *flags):
        pairs, paths = [each.split("=") for each in items.split()], None
        if case.pictures:
            (folder := tmp_path / "in").mkdir(exist_ok=True)
            paths = [
                str(shutil.copy(IMAGES / f"{PICTURES[what]}.png", folder / f"{id}.png")) for id, what in pairs
            ]
            given, shown = (DIGITS, folder, "--threshold", 0), ("--images", folder)
        else:
            lines = [
                ["id"] * (len(pairs[0]) - 1) + list(FEATURES),
                *([*id, *ROWS[what]] for *id, what in pairs),
            ]
            given, shown = (model, write_csv(tmp_path / "t.csv", lines), "--refer-class", "well,ill"), ()
        done = cli("score", *given, *flags, "-o", file)
        assert done.exit_code in (0, 3), said(done)
        results, page = open_results(file, Settings()), reported(cli, file, *shown)
        return SimpleNamespace(results=results, paths=paths, page=page, places=places_on(page, results.ids))

    before = score(case.before)
    grades = [grade_of(before.page, at, case.digests) for at in before.places]
    lines = [[each["id"], each["label"], version_of(each), "referred"] for each in grades]
    download = write_csv(tmp_path / "labels.csv", [["id", "label", "version", "review_queue"], *lines])
    after = score(case.after, *(("--dropout", 0.05) if case.other_model else ()))
    return SimpleNamespace(case=case, grades=grades, download=LabelFile(download), **vars(after))


def places_on(page, ids):
    """Where each row of the results stands on the page, which sorts them."""
    seen, places = Counter(), []
    for id in ids:
        seen[id] += 1
        same = [at for at, each in enumerate(page["items"]["id"]) if each == id]
        places += [at for at in same if len(same) == 1 or f"row={seen[id]}/" in page["marks"][str(at)]]
    assert len(places) == len(ids)
    return places


def grade_of(page, at, digests):
    """What the page stores of a grade."""
    grade = {name: page["items"][name][at] for name in ("id", "mean", "std")}
    grade |= {"source": page["key"], "about": {name: page[name] for name in ("model", "question")}}
    return grade | {"label": page["classes"][0], "marks": page["marks"][str(at)] if digests else ""}


def version_of(grade):
    figures = "" if grade["mean"] is None else f"mean={grade['mean']} std={grade['std']} "
    return figures + grade["marks"]


def spelled(rows):
    return "".join("-" if row < 0 else str(row) for row in rows)


def test_in_python(scene):
    results, case = scene.results, scene.case
    assert spelled(ResultsMatcher(results, scene.paths).match(scene.download).rows) == case.grades
    run = RunMatcher(results.ids, scene.paths, results.marks, results.marks.figures)
    assert spelled(run.match(scene.download).rows) == (case.in_evaluate or case.grades)


@pytest.fixture(scope="module")
def blank_page(browser):
    return browser.new_page(offline=True)


def test_on_the_page(scene, blank_page):
    script = files("mcdcli").joinpath("review/page/versions.js").read_text()
    data = {name: each for name, each in scene.page.items() if name != "path"}
    found = blank_page.evaluate(ON_THE_PAGE, [script, data, scene.grades])
    assert spelled(found[at] for at in scene.places) == scene.case.grades
