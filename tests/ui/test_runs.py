"""The list of runs, and the storage page."""

from playwright.sync_api import expect

import casstore
from casstore._format.heads import run_key
from tests.maintenance import damage

from .conftest import address, refused


def names(page):
    return page.locator("a.row b")


def test_what_waits_or_is_in_doubt_stands_out(page, sample_url):
    page.goto(sample_url)
    expect(page.locator("a.row.wait b")).to_have_text(["payout", "refunds", "thread-asks"])
    expect(page.locator("a.row", has_text="refunds")).to_contain_text("answer to approve-report")
    expect(page.locator("a.row", has_text="long")).to_contain_text("250 4.6 MB")
    expect(page.locator(".chips a")).to_have_text(["1 in doubt", "2 waiting", "2 failed"])
    page.get_by_role("link", name="2 failed").click()
    expect(names(page)).to_have_text(["nightly", "thread-fails"])


def test_search_and_filter_have_addresses_that_the_back_button_returns_to(page, sample_url):
    page.goto(sample_url)
    page.keyboard.press("/")
    page.keyboard.type("READ-\n")
    expect(names(page)).to_have_text(["thread-asks", "thread-done", "thread-fails"])
    page.get_by_label("Status").select_option("finished")
    expect(names(page)).to_have_text(["thread-done"])
    page.reload()
    expect(names(page)).to_have_text(["thread-done"])
    page.go_back()
    expect(names(page)).to_have_count(3)
    expect(page.get_by_label("Status")).to_have_value("")
    page.get_by_label("Status").select_option("running")
    page.get_by_role("link", name="Show all runs").click()
    expect(names(page)).to_have_count(10)


def test_many_runs_come_in_pages_in_either_order(page, serve, any_store, location):
    created = [f"run {number * 7 % 60:02}" for number in range(60)]
    for name in created:
        any_store.run(name).save({})
    url = serve(location)
    for sort, expected in (("", sorted(created)), ("activity", created[::-1])):
        page.goto(address(url, "", sort=sort))
        for start in (0, 25):
            expect(names(page)).to_have_text(expected[start : start + 25])
            page.get_by_role("link", name="Next").click()
        expect(names(page)).to_have_text(expected[50:])
        expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_an_empty_store_says_what_to_do(page, serve, store, path):
    page.goto(serve(path))
    expect(page.locator(".empty")).to_contain_text("casstore demo")
    page.get_by_role("link", name="Storage").click()
    expect(page.locator("[data-load] .empty")).to_contain_text("casstore demo")


def test_a_damaged_run_is_listed_and_names_the_next_command(page, serve, console, backend, path):
    with casstore.open(path) as store:
        for name in ("hurt", "whole"):
            store.run(name).save({"n": 1})
    damage.head(backend, run_key("hurt"))
    page.goto(serve(path))
    page.locator("a.row", has_text="damaged").click()
    expect(page.locator(".notice code").last).to_contain_text("casstore copy --salvage")
    page.get_by_role("link", name="Storage").click()
    expect(names(page)).to_have_text(["whole"])
    refused(console, 500)


def test_the_plot_puts_each_runs_cost_beside_its_logical_size(page, serve, store, path):
    for _ in range(100):
        store.run("same").save({"blob": damage.blob("same")})
    store.run("once").save({"blob": damage.blob("once")})
    page.goto(address(serve(path), "storage"))
    expect(names(page)).to_have_text(["same", "once"])
    same, once = page.locator("a.row").all()
    stored, logical, _ = same.locator(".number").all_inner_texts()
    assert logical == "3.0 MB" and 30 < float(stored.removesuffix(" KB")) < 50
    left, right = (same.locator(f"circle.{c}").bounding_box()["x"] for c in ("stored", "logical"))
    assert left < right - 200
    assert abs(once.locator("circle.logical").bounding_box()["x"] - left) < 40
    once.click()
    expect(page.locator("h1")).to_have_text("once")
