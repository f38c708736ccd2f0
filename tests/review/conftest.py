"""Fixtures that open our pages in headless browsers, straight from the disk."""

import os
import shutil
from importlib.util import find_spec

import pytest

from tests.labelled_study import binary_study, rows_of, said
from tests.review.clinic import Clinic
from tests.review.screening import prepare


def lacking(what):
    (pytest.fail if os.environ.get("NEED_BROWSERS") else pytest.skip)(f"{what} is not installed")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(names[0])


@pytest.fixture(scope="module")
def browser():
    if not find_spec("playwright"):
        lacking("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program("chromium", "chromium-browser"))
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not find_spec("marionette_driver"):
        lacking("marionette_driver")
    from tests.review.firefox import started

    with started(program("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a file in Chromium. The test fails if the page raises an error, shows a dialog, or asks for any
    other file. Keywords are Playwright's, for the device; pages of one device share storage.
    """
    contexts, allowed, trouble = {}, set(), []

    def requested(request):
        if request.url not in allowed and not request.url.startswith(("data:", "blob:")):
            trouble.append(request.url)

    def visit(path, **device):
        if repr(device) not in contexts:
            contexts[repr(device)] = browser.new_context(offline=True, **device)
        page = contexts[repr(device)].new_page()
        page.set_default_timeout(60_000)
        allowed.add(path.as_uri())
        page.on("request", requested)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in contexts.values():
        context.close()
    assert not trouble


@pytest.fixture(params=["chromium", "firefox"])
def open_page(request):
    """Opens a file, in each browser in turn."""
    if request.param == "chromium":
        yield request.getfixturevalue("visit")
    else:
        running = request.getfixturevalue("firefox")
        yield running.visit
        assert not running.close_pages()


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("binary"), 300)


@pytest.fixture
def review(cli, tmp_path):
    """Scores and reports; gives the page's path and the result rows."""

    def run(model, source, *score_flags, report_flags=()):
        results, page = tmp_path / "results.csv", tmp_path / "review.html"
        assert cli("score", model, source, "-o", results, *score_flags).exit_code in (0, 3)
        result = cli("report", results, "-o", page, *report_flags)
        assert result.exit_code == 0, said(result)
        return page, rows_of(results.read_text())

    return run


@pytest.fixture
def clinic(cli, tmp_path):
    return Clinic(cli, tmp_path)


@pytest.fixture(scope="session")
def prepared(cli, tmp_path_factory):
    """The model and the policies of a `Screening`."""
    return prepare(cli, tmp_path_factory.mktemp("screening"))
