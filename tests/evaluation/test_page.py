"""The page explains its terms, and draws the workload."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import mcdcli
from tests.labelled_study import FEATURES, binary_study, make_study, regression_study, sampled_class
from tests.segmentation.study import brightness_model, write_study

# The words of headings and charts that need no explanation.
EVERYDAY = """
a among an and answer answers apart at best by class difference distributions each errors fifth finds fitness for go
highest how human if images in inside it large largest leaves less lowest mean mistakes more not nothing of on or
perfect pixel pixels rest right share tells that the them to true values verdict well were what with wrong
all kind
""".split()  # noqa: SIM905


def binary(folder):
    study = binary_study(folder, 200)
    frame = pd.read_csv(study.table).assign(site=np.arange(200) // 100, patient=np.arange(200) // 2)
    flags = {"group": "site", "case": "patient", "cutoff": 0.4, "ood": frame[FEATURES] * 5}
    return study.model, frame, "truth", flags


def multiclass(folder):
    study = make_study(folder, 3, sampled_class, 'task = "multiclass"', 100)
    return study.model, study.table, "truth", {}


def regression(folder):
    study = regression_study(folder, "noise-std = 3", 60)
    return study.model, study.table, "truth", {}


def segmentation(folder):
    write_study(folder, 12)
    return brightness_model(folder / "model.onnx"), folder / "images", folder / "masks", {}


@pytest.fixture(scope="module", params=[binary, multiclass, regression, segmentation])
def page(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    *arguments, flags = request.param(folder)
    mcdcli.evaluate(*arguments, html=folder / "e.html", **flags)
    return re.sub(r"(?s)<style.*?</style>|<wbr>|<code>.*?</code>", "", (folder / "e.html").read_text())


def text_of(page, tags):
    parts = re.findall(rf"(?s)<({tags})\b[^>]*>(.*?)</\1>", page)
    return html.unescape(re.sub(r"<[^>]*>", " ", " ".join(text for _, text in parts)))


def stems(text):
    return {word.lower().rstrip("es") for word in re.findall(r"[A-Za-z_]{2,}", text)}


def test_every_term_is_explained(page):
    report, _, glossary = page.partition('id="terms"')
    report = re.sub(r'(?s)<section class="card lowest">.*?</section>', "", report)  # it lists files
    names = re.findall(r"\b(?:[A-Z]\w*[A-Z]|[a-z]+_[a-z_]+)\b", text_of(report, "p|h1"))
    used = stems(" ".join([text_of(report, "h2|th|text"), *names]))
    assert len(used) > 40
    assert used - stems(text_of(glossary, "dt")) - stems(" ".join(EVERYDAY)) == set()
    assert ("Sensitivity" in glossary) == ("Sensitivity" in report)


def test_the_workload_is_drawn_against_what_it_leaves(page):
    chart = text_of(page.partition('id="workload"')[2].partition("</section>")[0], "text")
    assert "the share referred" in chart and "the rest" in chart
    assert ("Missed" in chart) == ("False alarms" in chart) == ("Positive means" in page)
