"""Debian's Firefox behind the few calls of Playwright's that the grading tests make.

Playwright drives only its own build of Firefox, so this goes through Mozilla's Marionette.
"""

import socket
import subprocess
import time
from contextlib import contextmanager

from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

KEYS = {
    "\n": Keys.RETURN,
    "Enter": Keys.RETURN,
    "Tab": Keys.TAB,
    "Backspace": Keys.BACK_SPACE,
    "Escape": Keys.ESCAPE,
    "ArrowUp": Keys.ARROW_UP,
    "ArrowDown": Keys.ARROW_DOWN,
    "End": Keys.END,
    "Home": Keys.HOME,
    "PageUp": Keys.PAGE_UP,
    "PageDown": Keys.PAGE_DOWN,
    "Control": Keys.CONTROL,
}
# Under Marionette all files would share one origin, and one storage. For users each file has its own.
PREFERENCES = """
user_pref("marionette.port", {port});
user_pref("browser.download.folderList", 2);
user_pref("browser.download.dir", "{downloads}");
user_pref("browser.download.alwaysOpenPanel", false);
user_pref("security.fileuri.strict_origin_policy", true);
user_pref("network.dns.disabled", true);
"""
PATIENCE = 60


@contextmanager
def started(program, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (downloads := folder / "downloads").mkdir()
    (folder / "user.js").write_text(PREFERENCES.format(port=port, downloads=downloads))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            driver = Marionette("127.0.0.1", port=port)
            driver.start_session(timeout=PATIENCE)
            yield Firefox(driver, downloads)
            driver.delete_session()
        finally:
            process.terminate()


class Firefox:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.pages = driver, downloads, []
        self._first = driver.current_window_handle

    def visit(self, path):
        self.driver.switch_to_window(self._first)
        self.pages.append(page := Page(self, self.driver.open(type="tab", focus=True)["handle"]))
        page.front().navigate(path.as_uri())
        page.watch()
        return page

    def close_pages(self):
        """Returns the errors that they raised."""
        errors = []
        while self.pages:
            page = self.pages.pop()
            errors += page.evaluate("window.raised")
            page.front().close()
            self.driver.switch_to_window(self._first)
        return errors


class Page:
    def __init__(self, firefox, handle):
        self._firefox, self._handle = firefox, handle
        self.keyboard = Keyboard(self)

    def front(self):
        driver = self._firefox.driver
        if driver.current_window_handle != self._handle:
            driver.switch_to_window(self._handle)
        return driver

    def watch(self):
        self.evaluate("void (window.raised = [], addEventListener('error', e => raised.push(e.message)))")

    def evaluate(self, expression):
        return self.front().execute_script(f"return {expression}", sandbox=None)

    def _find(self, selector):
        return self.front().find_element(By.CSS_SELECTOR, selector)

    def reload(self):
        self.front().refresh()
        self.watch()

    def inner_text(self, selector):
        return self._find(selector).get_property("innerText")

    def input_value(self, selector):
        return self._find(selector).get_property("value")

    def is_visible(self, selector):
        return self._find(selector).is_displayed()

    def wait_for_function(self, function):
        """Not an expression: Playwright would poll one with eval, which the pages' policy forbids."""
        Wait(self.front(), PATIENCE).until(lambda _: self.evaluate(f"({function})()"))

    def click(self, selector, times=1):
        mouse = self.front().actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=self._find(selector))
        for _ in range(times):
            mouse.pointer_down().pointer_up()
        mouse.perform()
        self.front().actions.release()  # or the next click would count as a further one

    def dblclick(self, selector):
        self.click(selector, 2)

    def download(self, selector, count):
        folder = self._firefox.downloads
        before = set(folder.iterdir())
        self.click(selector)
        for _ in range(PATIENCE * 20):
            new = set(folder.iterdir()) - before
            # A file is empty, beside its .part, until it is complete.
            if len(new) == count and all(f.suffix == ".csv" and f.stat().st_size for f in new):
                return sorted(new)
            time.sleep(0.05)
        raise TimeoutError("no download")


class Keyboard:
    def __init__(self, page):
        self._page = page

    def _send(self, *steps):
        keys = self._page.front().actions.sequence("key", "keyboard")
        for is_down, key in steps:
            (keys.key_down if is_down else keys.key_up)(KEYS.get(key, key))
        keys.perform()

    def down(self, key):
        self._send((True, key))

    def up(self, key):
        self._send((False, key))

    def press(self, chord):
        keys = chord.split("+") if len(chord) > 1 else [chord]
        self._send(*((True, key) for key in keys), *((False, key) for key in reversed(keys)))

    def type(self, text):
        self._send(*((is_down, key) for key in text for is_down in (True, False)))
