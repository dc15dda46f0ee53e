"""A run's page."""

import re
import threading
import time
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import casstore
from tests.maintenance import damage
from tests.support.crashing import die, killed
from tests.support.viewer import serving

from .conftest import address, refused


def entries(page):
    return page.locator(".timeline .entry")


def steps(start, stop):
    return [f"step {number}" for number in range(start, stop)]


def test_it_shows_what_took_long_what_failed_and_where_the_run_crashed(page, sample_url):
    page.goto(address(sample_url, "run", run="refunds"))
    expect(page.locator("#standing")).to_contain_text("approve-report has no answer")
    expect(page.locator(".row.bad")).to_contain_text("raised TimeoutError: the warehouse")
    expect(page.locator(".mark")).to_contain_text("New attempt: resumed after a crash")
    expect(page.locator(".row:has(+ .mark)")).to_contain_text("find_order(order=1049)")
    expect(page.locator(".mark + .row")).to_contain_text("refund(order=1049")
    expect(entries(page).last).to_be_in_viewport()
    expect(page.locator(".overview line.crash")).to_have_count(1)
    page.get_by_role("link", name="attempt 2").click()
    expect(page.locator(".mark")).to_be_in_viewport()
    page.locator(".overview figcaption span", has_text="Slowest").get_by_role("link").first.click()
    expect(page.locator(".tree")).to_contain_text("order 1050")


@pytest.mark.parametrize(
    ("label", "choice", "expected"),
    [
        ("Status", "Failed", ["order=1043"]),
        ("Status", "Waiting", ["approve-report"]),
        ("Type", "Questions", ["approve-report"]),
        ("Type", "Effects", ["refund"] * 11),
        ("Type", "Steps", [f"order {order}" for order in range(1041, 1053)]),
    ],
)
def test_a_filter(page, sample_url, label, choice, expected):
    page.goto(address(sample_url, "run", run="refunds"))
    page.get_by_label(label).select_option(label=choice)
    expect(page.locator("a.row")).to_have_count(len(expected))
    expect(page.locator("a.row")).to_contain_text(expected)


def test_filters_combine_and_reach_the_whole_run(page, sample_url):
    page.goto(address(sample_url, "run", run="refunds", q="FIND"))
    page.get_by_label("Duration").select_option(label="Over 0.1 s")
    expect(page.locator("a.row", has_text="order=1041")).to_have_count(0)
    expect(page.locator("a.row", has_text="find_order(order=1050)")).to_have_count(1)
    page.goto(address(sample_url, "run", run="long", q="page 3"))
    expect(entries(page)).to_have_text(["step 3", *steps(30, 40)])
    page.goto(address(sample_url, "run", run="long", q="nothing"))
    page.get_by_role("link", name="Show the whole timeline").click()
    expect(entries(page)).to_have_count(100)


def test_keys_turn_the_pages(page, sample_url):
    page.goto(address(sample_url, "run", run="long"))
    for key, start, stop in (
        ("[", 50, 150),
        ("[", 0, 50),
        ("]", 50, 150),
        ("g", 0, 100),
        ("G", 150, 250),
    ):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(entries(page)).to_have_text(steps(start, stop))


def test_keys_move_and_open_and_the_way_back_finds_the_row_again(page, sample_url):
    page.goto(address(sample_url, "run", run="long"))
    expect(page.locator(".overview")).to_be_visible()
    for key in ["k"] * 61 + ["j", "ArrowUp"]:
        page.keyboard.press(key)
    for key, title in (("Enter", "Step 189"), ("[", "Step 188")):
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text(title)
    page.go_back()
    page.go_back()
    expect(page.locator(":focus")).to_contain_text("step 189")
    expect(page.locator(":focus")).to_be_in_viewport()
    page.get_by_label("Step number").fill("60")
    for key in ("Enter", "u"):
        with page.expect_navigation():
            page.keyboard.press(key)
    expect(page.locator(":focus")).to_contain_text("step 60")
    expect(page.locator(":focus")).to_be_in_viewport()


def test_a_call_that_spans_two_pages_is_on_one(page, serve, store, path):
    pay = casstore.effect(id=lambda number: number)(lambda number: number)
    with store.record("job"):
        for number in range(130):
            pay(number)
    page.goto(address(serve(path), "run", run="job", **{"from": 1}))
    page.get_by_role("link", name="Later").click()
    expect(page.locator("a.row")).to_have_count(30)
    expect(page.locator("a.row").first).to_contain_text("number=100")


def test_endings(page, sample_url):
    page.goto(address(sample_url, "run", run="nightly"))
    page.get_by_text("Failed: ValueError: no stock report", exact=True).click()
    expect(page.get_by_text("Caused by TimeoutError")).to_contain_text("in find_order")
    for run, said in (
        ("payout", "Crashed"),
        ("payout", "refund:7 may or may not have happened"),
        ("thread-asks", 'node asks "Send it?"'),
        ("thread-fails", "node raised ZeroDivisionError"),
    ):
        page.goto(address(sample_url, "run", run=run))
        expect(page.locator("#standing")).to_contain_text(said)
    page.get_by_role("link", name="Runs").first.click()
    page.goto(address(sample_url, "run", run="thread-fails", status="failed"))
    expect(page.locator("a.row")).to_contain_text(["__error__"])


def test_each_attempt_says_how_the_one_before_it_ended(page, serve, store, path):
    def attempt(end):
        with suppress(casstore.Waiting, ZeroDivisionError), store.record("job") as run:
            run.save({})
            end(run)

    killed(attempt, lambda run: die())
    for end in (lambda run: 1 / 0, lambda run: run.ask("go"), id, id):
        attempt(end)
    page.goto(address(serve(path), "run", run="job"))
    expect(page.locator(".mark")).to_contain_text(
        [
            "New attempt: resumed after a crash",
            "The attempt failed: ZeroDivisionError",
            "New attempt: resumed after a failure",
            "New attempt: resumed after waiting",
            "New attempt",
        ]
    )
    page.get_by_label("Status").select_option("failed")
    expect(page.locator(".mark")).to_contain_text(["The attempt failed"])
    expect(page.locator(".mark, a.row")).to_have_count(1)


def test_it_follows_a_live_run(page, serve, any_store, location):
    with any_store.record("job") as run:
        page.goto(address(serve(location), "run", run="job"))
        expect(page.locator(".empty")).to_contain_text("no steps or calls yet")
        expect(page.locator("#standing .badge")).to_have_text("running")
        for count in (40, 80):
            for number in range(40):
                run.save({"number": number})
            expect(entries(page)).to_have_count(count)
            expect(entries(page).last).to_be_in_viewport()
        page.keyboard.press("f")
        page.wait_for_timeout(300)
        run.call("late", len, "")
        page.wait_for_timeout(1300)
        expect(entries(page)).to_have_count(80)
        page.keyboard.press("f")
        expect(page.locator("a.row").last).to_contain_text("late(")
    expect(page.locator("#standing .badge")).to_have_text("finished")


def test_a_page_says_what_to_do_once_the_viewer_has_stopped(page, console, sample):
    with serving(sample / "store") as (url, _):
        page.goto(address(url, "run", run="long"))
        expect(page.locator(".overview")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("Start casstore ui again")
    assert all("ERR_" in line for line in console)
    console.clear()


def test_following_leaves_earlier_rows_alone_and_updates_the_strip(page, serve, store, path):
    for _ in range(120):
        store.run("job").save({})
    page.goto(address(serve(path), "step", run="job"))
    with page.expect_navigation():
        page.keyboard.press("u")
    page.locator(".timeline").evaluate("list => list.scrollTo(0, 0)")
    with store.record("job") as run:
        for number in range(60):
            with suppress(ValueError):
                run.call("parse", int, f"x{number}")
    expect(page.locator(".overview")).to_contain_text("60 failed")
    expect(page.locator("#standing .badge")).to_have_text("finished")
    expect(entries(page)).to_have_text(steps(69, 120))
    entries(page).last.scroll_into_view_if_needed()
    expect(page.locator("a.row").last).to_contain_text("x59")


def test_a_slow_step_is_found_by_the_time_before_it(page, serve, store, path):
    for pause in (0, 0, 1.05):
        time.sleep(pause)
        store.run("job").save({})
    page.goto(address(serve(path), "run", run="job", slow=1000))
    expect(entries(page).last).to_have_text("step 2")


def test_a_call_stands_under_the_one_that_made_it(page, serve, store, path):
    barrier = threading.Barrier(2, timeout=30)

    @casstore.tool(name="outer")
    def outer(number):
        for part in "ab":
            run.call("inner", str, f"{number}{part}")
            barrier.wait()

    with store.record("job") as run:
        run.map(outer, [1, 2], workers=2)
    page.goto(address(serve(path), "run", run="job"))
    numbers = [re.search(r"\d", text)[0] for text in page.locator(".detail").all_inner_texts()]
    assert "".join(numbers) in ("111222", "222111")


def test_a_sound_step_of_a_damaged_run_still_opens(page, serve, console, store, backend, path):
    for number in range(3):
        store.run("hurt").save({"number": number})
    damage.row(backend, damage.HURT, 1)
    page.goto(address(serve(path), "run", run="hurt"))
    expect(page.locator("#standing .notice")).to_contain_text("casstore copy --salvage")
    expect(page.locator("[data-load] .notice")).to_be_visible()
    page.get_by_label("Step number").fill("0")
    page.keyboard.press("Enter")
    expect(page.locator(".leaf")).to_have_text("number 0")
    refused(console, 500)
