"""One headless Chromium for all tests, and a fresh profile for each."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from server.page.tab import Tab
from support.program import TIMEOUT

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="package")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    # The references' libraries are not the system browser's.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("VK_", "LD_"))}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, env=variables, args=["--disable-gpu"])


@pytest.fixture
def open_tab(browser, scripted):
    """Tabs share a profile, whose options the first one sets."""
    contexts, tabs = [], []

    def open_another(fragment="", has_key=True, **options):
        if not contexts:
            contexts.append(browser.new_context(reduced_motion="reduce", **options))
            contexts[0].set_default_timeout(TIMEOUT * 1000)
        tabs.append(Tab(contexts[0], scripted, fragment, has_key))
        return tabs[-1]

    yield open_another
    for context in contexts:
        context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def tab(open_tab):
    return open_tab()
