"""Starts the Chromium that is on PATH, and operates the HTML page."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

LAPTOP_VIEWPORT = {"width": 1366, "height": 820}
PHONE_VIEWPORT = {"width": 375, "height": 740}
VIEW_NAMES = ("Conversation", "Waterfall", "Sequence", "Usage")

# Without these, Chromium contacts Google's servers when it starts.
_ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextlib.contextmanager
def launch_chromium():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable_path is None:
        raise RuntimeError("chromium is not on PATH; on Debian, run `apt-get install chromium`")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=_ARGUMENTS)
        with contextlib.closing(browser):
            yield browser


def show_view(page, name):
    """Click the tab `name` of a page or a frame, and return the view's locator."""
    page.get_by_role("tab", name=name).click()
    return page.locator(f"#{name.lower()}")
