"""The console as a person meets it, in headless Chromium."""

import os
import shutil

import pytest
from conftest import FINISH, memo
from consoles import serving
from playwright.sync_api import expect, sync_playwright
from test_console import console, record, send  # noqa: F401

from mesh_bus.config.home import Home
from mesh_bus.demo.scripted import call, steps
from mesh_bus.operations import triggers

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=90_000)  # only there to end a test that has failed


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(), []
    opened.set_default_timeout(90_000)
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield opened
    opened.close()
    assert not errors


def test_a_memo_is_approved_answered_and_followed_to_its_diff_without_a_reload(mesh, model, page):
    ask = call("write_question", question="Which year?")
    work = steps(ask, [call("write_file", path="footer.html", content="It is 2027\n"), *FINISH])
    model.script = lambda request: (work if "Use 2027" in request.text else steps(ask))(request)
    mesh.repo("web")
    mesh.agent(model, "web", autonomy="ask")
    mesh.start()
    with serving(mesh) as served:
        page.goto(served.address)
        expect(page.get_by_text("No memo needs you")).to_be_visible()
        mesh.drop(memo())
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("blockquote")).to_have_text("Which year?")
        page.get_by_label("Your answer").press_sequentially("Use 20")
        mesh.drop(memo(to="nobody", subject="Arrived meanwhile"), "other.md")
        expect(page.get_by_role("heading", name="Arrived meanwhile")).to_be_visible()
        page.keyboard.type("27")  # the text, the focus and the caret have all outlived the update
        expect(page.get_by_label("Your answer")).to_have_value("Use 2027")
        page.get_by_role("button", name="Answer").click()
        page.locator("#log").get_by_role("link", name="archived").click()
        expect(page.locator(".diff .added").last).to_contain_text("+It is 2027")
        expect(page.locator(".session").last).to_contain_text("approved by")
        expect(page.locator(".session").last).to_contain_text("call write_file")
        expect(page.locator("#thread > .meta")).to_contain_text("$0.00")
    assert mesh.only(to="web")["state"] == "done"
    expect(page.get_by_text("This page is out of date")).to_be_visible()


def test_a_draft_outlives_its_question_being_answered_elsewhere(mesh, console, page):  # noqa: F811
    asking = send(mesh)
    record(mesh, "asked", asking.id, state="awaiting_answer", holds={}, question="Which year?")
    page.goto(console.address)
    page.get_by_label("Your answer").fill("A long thought")
    triggers.answer(Home(mesh.home), asking.id, "2027")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.get_by_label("Your answer")).to_have_value("A long thought")
    page.get_by_label("Your answer").clear()
    expect(page.get_by_label("Your answer")).to_have_count(0)


def test_memo_text_stays_text_loads_nothing_and_fits_a_phone(mesh, console, page):  # noqa: F811
    markup = '<img src="/pixel.png"><script>document.title="ran"</script> ![a](/pixel.png) {{ 7 * 7 }}'
    held, asked_for = send(mesh, subject=markup + "x" * 90, extra=f"\n{markup}\n{'y' * 500}"), []
    page.on("request", lambda request: asked_for.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/?", f"/thread?memo={held.id}&", "/log?", "/memos?"):
        page.goto(console.address.replace("/?", path))
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main img, main script").count() == 0
        assert page.locator("html").evaluate("page => page.scrollWidth") == 360
    assert not [url for url in asked_for if "pixel" in url or not url.startswith(str(console.base_url))]
    assert page.context.cookies() == []
