"""Each action asks first, and the job then goes on as it should."""

import pytest
from playwright.sync_api import expect

import casstore

from . import sample as jobs
from .conftest import address, refused


def press(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture
def url(serve, sample_copy):
    return serve(sample_copy)


@pytest.fixture
def store(sample, sample_copy):
    with casstore.open(sample_copy, key=casstore.Keyring(sample / "keys")) as opened:
        yield opened


def statuses(store, name):
    return [call.status for call in store.run(name).calls()]


@pytest.mark.parametrize(
    ("form", "typed", "expected"),
    [
        ("JSON", '{"ok": 12345678901234567890}', {"ok": 12345678901234567890}),
        ("Text", "a\nb", "a\nb"),
    ],
)
def test_answering(page, url, store, form, typed, expected):
    page.goto(address(url, "run", run="refunds"))
    page.get_by_role("link", name="Answer", exact=True).click()
    expect(page.locator(".tree")).to_contain_text('send_to "finance"')
    page.get_by_label(form, exact=True).check()
    page.get_by_label("Your answer").fill(typed)
    press(page, "Answer", "Cancel")
    assert statuses(store, "refunds")[-1] == "waiting"
    press(page, "Answer", "Confirm")
    expect(page.get_by_role("status")).to_contain_text("The answer is stored")
    with store.record("refunds") as run:
        content = {"refunds": jobs.ORDERS - 1, "send_to": "finance"}
        assert run.ask("approve-report", content) == expected


def test_a_refused_answer_stays_in_the_form(page, url, store, console):
    page.goto(address(url, "run", run="refunds"))
    page.get_by_role("link", name="Answer", exact=True).click()
    page.get_by_label("Your answer").fill("yes")
    press(page, "Answer", "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON at column 1")
    expect(page.get_by_label("Your answer")).to_have_value("yes")
    refused(console, 400)
    store.run("refunds").answer("approve-report", False)
    page.get_by_label("Text", exact=True).check()
    press(page, "Answer", "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("already been answered")
    refused(console, 409)
    page.reload()
    expect(page.locator("main")).to_contain_text("result false")


@pytest.mark.parametrize(
    ("verdict", "expected"), [("It happened", "by hand"), ("did not", "receipt-7")]
)
def test_resolving(page, url, store, verdict, expected):
    page.goto(address(url, "run", run="payout"))
    page.get_by_role("link", name="Resolve").click()
    page.get_by_label(verdict).check()
    if verdict == "It happened":
        page.get_by_label("Its result").fill('"by hand"')
    press(page, "Resolve")
    expect(page.get_by_role("dialog")).to_contain_text(verdict)
    page.keyboard.press("Escape")
    assert statuses(store, "payout") == ["in doubt"]
    press(page, "Resolve", "Confirm")
    expect(page.get_by_role("status")).to_contain_text("The effect is settled")
    expect(page.locator("#standing")).to_contain_text("Crashed")
    assert jobs.payout(store) == expected
    expect(page.locator(".mark")).to_contain_text("resumed after a crash")


def test_forking(page, url, store, console):
    page.goto(address(url, "step", run="long", step=0))
    page.get_by_role("link", name="Fork").click()
    page.get_by_label("The fork's name").fill("payout")
    press(page, "Fork", "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("already a run named 'payout'")
    refused(console, 409)
    page.get_by_label("The fork's name").fill("what if")
    press(page, "Fork", "Cancel")
    assert not list(store.runs("what"))
    press(page, "Fork", "Confirm")
    expect(page.locator("h1")).to_have_text("what if")
    assert [(s.step, s.label) for s in store.run("what if").history()] == [(0, "page 0")]


def test_a_form_says_when_it_needs_the_key(page, serve, sample, path):
    keys, contract = casstore.Keyring(sample / "keys"), casstore.Contract(encrypt=["**"])
    store = casstore.open(path, key=keys, contract=contract)
    with store, pytest.raises(casstore.Waiting), store.record("job") as run:
        run.ask("go")
    page.goto(address(serve(path), "run", run="job"))
    page.get_by_role("link", name="Answer", exact=True).click()
    expect(page.locator("form .notice")).to_contain_text("--key-file")
