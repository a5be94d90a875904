"""Every page, as a reviewer meets it in Chromium."""

import pytest

from fairness_lib.jobs.review import run_record
from fairness_lib.storage.store import Store
from support.browser import require_usable
from support.console import console
from support.reports import HOSTILE

pytestmark = pytest.mark.server


def rows_of(page):
    return page.eval_on_selector_all("tr", "rows => rows.map(r => [...r.cells].map(c => c.innerText.trim()))")


def follow(page, name):
    page.get_by_role("link", name=name).first.click()
    page.wait_for_load_state()
    return page.inner_text("main")


def test_an_empty_console_says_so(new_page, tmp_path):
    with console(Store.open(tmp_path, create=True)) as site:
        (page := new_page()).goto(site.url)
        assert "invitation link" in page.inner_text("main")
        require_usable(page)
        site.enter(page, "Second Reviewer")
        for path, words in [
            ("/", "No model has been run yet"),
            ("/models", "No model has been run yet"),
            ("/account", "an invitation from owner"),
            ("/requests/0123456789ab", "no such request"),
            ("/models/loans", "no such model"),
        ]:
            page.goto(site.url + path)
            assert words in page.inner_text("main")
            require_usable(page)


def test_the_inbox_holds_what_waits_and_what_alarms(new_page, site):
    page = site.enter(new_page(), "Second Reviewer")
    waiting, alarms = page.locator("section").all_inner_texts()
    assert all(
        words in waiting
        for words in (
            "you (3)",
            "replace version 2",
            "policy has changed",
            "a waiver",
            "0 of 2",
            "in 13 days",
        )
    )
    assert all(words in alarms for words in ("(1)", "loans", "2,000 new rows"))
    require_usable(page)
    page = site.enter(new_page(), "Trainer")
    assert "Nothing waits for your decision" in page.inner_text("main")
    assert page.inner_text("main").count("Trainer started this run") == 3


def test_a_request_shows_what_changed_and_both_models_with_the_figures_of_its_record(new_page, site):
    page, run = site.enter(new_page(), "Second Reviewer"), run_record(site.store, site.model().waiting.id)
    page.goto(f"{site.url}/requests/{run['run']}")
    rows, both = rows_of(page), (run["champion"]["audit"], run["final"])
    assert ["Widest gap allowed for demographic parity by sex", "0.2", "0.25"] in rows
    assert ["Random seed", "0", "7"] in rows
    assert "Changed files: loans.csv." in page.inner_text("main")
    assert [f"{audit['rules'][0]['observed']:.3f}" for audit in both] in [row[1:] for row in rows]
    for place in (0, 1):
        groups = [audit["groups"][place] for audit in both]
        assert [f"{(each['tp'] + each['fp']) / each['rows']:.1%}" for each in groups] in [
            row[1:] for row in rows
        ]
    require_usable(page)

    assert "Who gained and who lost" in follow(page, "Read the full report")
    assert all(page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)"))
    require_usable(page)
    page.get_by_text("For auditors").click()
    assert ["Bundle", run["hashes"]["bundle"]] in rows_of(page)


@pytest.mark.parametrize("name", ["small loans", "mortgages", "stopped", "hostile"])
def test_a_model_and_its_request_in_each_state(new_page, site, name):
    page = site.enter(new_page(), "Second Reviewer")
    follow(page, "Inventory")
    assert "No version is live" in follow(page, name)
    require_usable(page)
    said = follow(page, "A run by")
    require_usable(page)
    assert page.locator("form").count() == (name in ("small loans", "mortgages"))
    said += follow(page, "Read the full report")
    if name != "mortgages":
        require_usable(page)
    if name == "hostile":
        assert f"Rejected by {HOSTILE[7]}" in said
        assert f"</textarea>{HOSTILE[0]}" in said
        assert page.locator("script, img:not([src^='data:'])").count() == 0


def test_a_model_says_what_is_live_why_and_how_it_fares(new_page, site, tmp_path):
    page = site.enter(new_page(), "Second Reviewer")
    follow(page, "Inventory")
    assert [row[0] for row in rows_of(page)[1:]] == [
        "hostile",
        "loans",
        "mortgages",
        "small loans",
        "stopped",
    ]
    assert "alarm" in rows_of(page)[2][3]
    require_usable(page)
    page.get_by_label("Find a model").fill(" LOANS")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert [row[0] for row in rows_of(page)[1:]] == ["loans", "small loans"]

    follow(page, "loans")
    live = page.inner_text(".live")
    assert all(words in live for words in ("Version 2 is live", "First Reviewer", "batch 2", "not checked"))
    assert "Alarm: version 2 needs attention" in page.inner_text("main")
    assert page.locator("img").count() == 1
    require_usable(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(archive := tmp_path / download.value.suggested_filename)
    assert (archive.name, site.command("verify", archive).status) == ("loans-evidence.zip", 0)

    assert "Since the model was approved" in follow(page, "The report of")
    require_usable(page)
    follow(page, "Back to the model")
    follow(page, "Roll back")
    require_usable(page)
