"""A folder of pictures with its results and page; results written by hand; and what a reviewer does."""

import json
import os
import re
import shutil

import numpy as np
from PIL import Image

import mcdcli
from tests.labelled_study import rows_of, said, write_csv
from tests.scenes import DIGITS, IMAGES

DISAGREE, CLOSE = [0.35, 0.72, 0.55, 0.20, 0.68], [0.6, 0.5, 0.4, 0.6, 0.4]


class Clinic:
    """a.png, b.png and c.png are referred, in this order."""

    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder
        self.photos, self.results, self.page = (
            folder / "photos",
            folder / "results.csv",
            folder / "review.html",
        )
        self.photos.mkdir()
        for name, sample in zip("abc", ("ambiguous_0", "ambiguous_2", "ambiguous_7"), strict=True):
            self.put(f"{name}.png", sample)

    def put(self, name, sample):
        shutil.copy(IMAGES / f"{sample}.png", self.photos / name)

    def run(self, *line):
        result = self.cli(*line)
        assert result.exit_code in (0, 3), said(result)
        return result

    def score(self, *flags):
        self.run("score", DIGITS, self.photos, "--threshold", 0, "-o", self.results, *flags)

    def report(self, *flags):
        """The page's data, with what the command `said`."""
        shown = "--images", self.photos, "--config", DIGITS.with_suffix(".toml")
        return reported(self.cli, self.results, *shown, *flags, page=self.page)

    def evaluate(self, labels):
        return json.loads(self.run("evaluate", DIGITS, self.photos, "--labels", labels, "--json").stdout)


def reported(cli, results, *flags, page=None):
    page = page or results.with_name("review.html")
    result = cli("report", results, "-o", page, *flags)
    assert result.exit_code == 0, said(result)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text())[1])
    tabs = {name: [data["items"]["id"][at] for at in tab] for name, tab in data["tabs"].items()}
    return data | tabs | {"said": said(result), "path": page}


def written(path, rows):
    """Binary results of the classes well and ill. Each row has its id, its passes and any other cells."""
    ill = np.array([passes for _, passes, _ in rows]).T
    scores = mcdcli.summarize(np.stack([1 - ill, ill], axis=-1), classes=["well", "ill"], per_pass=True)
    table = scores.to_arrow().to_pylist()
    extra = {name: "" for _, _, cells in rows for name in cells if name not in table[0]}
    first = ("id", "prediction", *["top_class"] * ("top_class" in extra))
    lines = [
        dict.fromkeys(first) | scored | {"id": name} | extra | cells
        for (name, _, cells), scored in zip(rows, table, strict=True)
    ]
    cells = [[str(c).lower() if isinstance(c, bool) else c for c in line.values()] for line in lines]
    return write_csv(path, [list(lines[0]), *cells])


def photograph(path, size=(1800, 1200), seed=0, **saving):
    """Older than any results that a test writes."""
    path.parent.mkdir(exist_ok=True, parents=True)
    small = np.random.default_rng(seed).integers(40, 220, (6, 9, 3), np.uint8)
    Image.fromarray(small).resize(size, Image.Resampling.BILINEAR).save(path, **saving)
    os.utime(path, (1e9, 1e9))
    return path


def texts(page, selector):
    return page.evaluate(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent)")


def listed(page):
    return texts(page, "#list .id")


def marks(page):
    """The label beside each row of the list."""
    return [each.removeprefix("✓ ") for each in texts(page, "#list .pick")]


def downloads(page, folder, button="#download", count=1):
    if hasattr(page, "download"):  # Firefox
        return page.download(button, count)
    found = []
    with page.expect_download(lambda each: found.append(each) or len(found) == count):
        page.click(button)
    for each in found:
        each.save_as(folder / each.suggested_filename)
    return sorted(folder / each.suggested_filename for each in found)


def downloaded(page, folder, button="#download"):
    return downloads(page, folder, button)[0]


def labels_in(file):
    return {row["id"]: row["label"] for row in rows_of(file.read_text())}
