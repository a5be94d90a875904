"""Headless Chromium, and the checks that every page must pass in it."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
# An A4 sheet within its margins, where nothing can scroll.
SHEET = {"width": 680, "height": 1000}
# What a reviewer must never have to read.
JARGON = re.compile(
    r"(?<!\w)--[a-z]|`|\bfairgate [a-z]+ [A-Z0-9a-f]{4}|\b[0-9a-f]{12,}\b"
    r"|\b(data|model|gate|checks|mitigation|rule)\.[a-z]|\b(max|min)_[a-z]|\b[a-z]+_[a-z_]+ = "
)


def node_module(name):
    if not (folder := Path(__file__).parents[1] / "node_modules" / name).is_dir():
        pytest.skip("run `npm ci --prefix tests`")
    return folder


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, this thread's event loop is taken."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("install Chromium to test pages in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def new_page(browser):
    """Opens pages that share no cookie. A script's error, a dialog or a blocked resource fails the test."""
    contexts, trouble = [], []

    def opened():
        contexts.append(browser.new_context(viewport=DESKTOP))
        page = contexts[-1].new_page()
        page.on(
            "console",
            lambda said: (
                "status of 4" in said.text or "status of 5" in said.text or trouble.append(said.text)
            ),
        )
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert trouble == []


def add_passkey_device(page):
    """Gives the page a virtual authenticator. Returns a function that sets whether it knows its holder."""
    options = {
        "protocol": "ctap2",
        "transport": "internal",
        "hasUserVerification": True,
        "isUserVerified": True,
    }
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    return lambda known: devtools.send("WebAuthn.setUserVerified", device | {"isUserVerified": known})


def require_usable(page):
    """Axe finds nothing, it fits a phone and a sheet, Tab reaches every control, and it speaks plainly."""
    page.evaluate((node_module("axe-core") / "axe.min.js").read_text())
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url
    page.set_viewport_size(SHEET)
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= SHEET["width"], page.url
    assert page.locator("h1").is_visible()
    page.emulate_media(media="screen")
    page.set_viewport_size(DESKTOP)
    assert not JARGON.search(page.inner_text("body")), JARGON.search(page.inner_text("body"))

    controls = page.evaluate("""() => {
        const all = [...document.querySelectorAll('a, button, textarea, input, summary, [tabindex="0"]')];
        window.unreached = new Set(all.filter(each => each.checkVisibility() && each.type != 'radio'));
        document.addEventListener('focusin', ({target}) => {
            if (getComputedStyle(target).outlineStyle != 'none') unreached.delete(target);
        });
        document.querySelector('.skip').focus();
        unreached.delete(document.activeElement);
        return unreached.size + !!document.querySelector('[type=radio]');
    }""")
    for _ in range(controls):
        page.keyboard.press("Tab")
    assert page.evaluate("[...unreached].map(each => each.outerHTML)") == [], page.url
