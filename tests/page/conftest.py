import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.tools import CHROMIUM

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


def is_a_page(request):
    return request.is_navigation_request() or request.url == request.frame.url.partition("#")[0]


# Not for the session: Playwright keeps an event loop running, and async tests need their own.
@pytest.fixture(scope="module")
def browser():
    executable = CHROMIUM.require()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def open_page(browser):
    """Makes a page. The test fails if it shows a dialog, throws, or loads anything but a page."""
    faults, pages = [], []

    def make(url, **options):
        page = browser.new_page(**options)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda each: is_a_page(each) or faults.append(each.url))
        page.on("console", lambda each: "Security Policy" in each.text and faults.append(each.text))
        pages.append(page)
        page.goto(url)
        return page

    yield make
    for page in pages:
        page.close()
    assert faults == []
