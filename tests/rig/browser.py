"""Headless Chromium, and a tab that notes whatever a page should not do."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from rig.waiting import PATIENCE_SECONDS

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "there is no chromium on the PATH; `make operate` installs it"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


class Tab:
    def __init__(self, browser, origin, **options):
        self.origin, self.requests, self.errors = origin, [], []
        # The tests' servers have authorities of their own.
        self.context = browser.new_context(ignore_https_errors=True, **options)
        self.context.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page = self.context.new_page()
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.main = self.page.get_by_role("main")

    def open(self, view=""):
        self.page.goto(f"{self.origin}/console/#/{view}")

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.main.get_by_role("link", name=name, exact=True).first.click()

    def type(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)

    def region(self, name, within=None):
        return (within or self.main).get_by_role("region", name=name, exact=True)

    def row(self, text):
        return self.main.get_by_role("row").filter(has_text=text)

    def problems(self, statuses=()):
        """Requests to other origins, and errors; but for the lines that Chromium logs for answers with `statuses`."""
        expected = re.compile(f"Failed to load resource: .* status of ({'|'.join(map(str, statuses))}) ")
        # Chromium draws a time field's icon from a data: URL of its own.
        foreign = [url for url in self.requests if not url.startswith((f"{self.origin}/", "data:"))]
        return foreign + [error for error in self.errors if not expected.match(error)]


@contextmanager
def console(browser, service, statuses=(), **options):
    """A tab for a service's console. It fails the test if it has had any problem."""
    tab = Tab(browser, service.admin_url.rstrip("/"), **options)
    try:
        yield tab
        assert tab.problems(statuses) == []
    finally:
        if tab.errors:
            print("the browser logged:", *tab.errors, sep="\n")
        tab.context.close()
