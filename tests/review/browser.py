"""Fixtures that open our pages in headless Chromium, straight from the disk."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page raises an error, shows a dialog or asks for anything else."""
    context, opened, trouble = browser.new_context(offline=True), set(), []
    context.set_default_timeout(60_000)

    def requested(request):
        if request.url not in opened and not request.url.startswith(("data:", "blob:")):
            trouble.append(request.url)

    def visit(path, before=""):
        page = context.new_page()
        opened.add(path.as_uri())
        page.on("request", requested)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.add_init_script(before or ";")
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert not trouble
