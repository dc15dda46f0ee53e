"""The pages of a step and of a call."""

import numpy as np
import pytest
from anthropic.types import Message as AnthropicMessage
from openai import OpenAI
from playwright.sync_api import expect
from pydantic_ai import messages as pydantic_ai

import casstore
from casstore.http import Client
from casstore.langgraph import CasstoreSaver
from docs.examples.mock_models import Answer, MockModels
from tests.langgraph_saver.graphs import echo, thread

from .conftest import address, refused
from .sample import CARD


def open_node(page, *keys):
    for key in keys:
        page.locator("summary .key").get_by_text(key, exact=True).last.click()


def test_the_tree_loads_as_it_opens(page, sample_url):
    page.goto(address(sample_url, "step", run="long"))
    expect(page.locator("summary")).to_contain_text(["numbers 12,450 items"])
    assert "12449" not in page.content()
    open_node(page, "numbers", "10,000 to 12,449", "12,400 to 12,449")
    expect(page.locator(".leaf")).to_have_text([f"{n} {n}" for n in range(12_400, 12_450)])


def test_a_large_field_is_read_only_when_it_is_opened(page, serve, store, path):
    store.run("r").save(
        {"text": "a" * 50_000 + "b" * 2_500_000, "log": [{"role": "user", "content": "Hi"}]}
    )
    page.goto(address(serve(path), "step", run="r"))
    expect(page.locator("summary").first).to_have_text("text 2.6 MB")
    open_node(page, "text")
    page.get_by_text("More of the text").click()
    expect(page.locator("pre.text")).to_have_text(["a" * 50_000, "b" * 50_000])
    page.get_by_role("link", name="Conversation").click()
    expect(page.locator("[data-load] .message")).to_contain_text("Hi")


def test_a_secret_is_masked_unless_it_is_revealed(page, sample_url, serve, sample):
    page.goto(address(sample_url, "step", run="refunds"))
    expect(page.locator("details", has_text="Customer")).to_contain_text("card <sealed>")
    assert CARD not in page.content()
    url = serve(sample / "store", "--key-file", sample / "keys", "--reveal")
    page.goto(address(url, "step", run="refunds"))
    expect(page.locator("details", has_text="Customer")).to_contain_text(CARD)
    expect(page.locator(".top")).to_contain_text("secrets shown")


def test_a_conversation_opens_at_its_end(page, sample_url):
    page.goto(address(sample_url, "step", run="refunds"))
    page.keyboard.press("2")
    expect(page.locator(".message")).to_have_count(30)
    expect(page.locator(".message").last).to_contain_text("Order 1052 is dealt with")
    page.get_by_role("link", name="First").first.click()
    expect(page.locator(".message").first).to_contain_text("Order 1041 arrived broken")
    call = page.locator(".message").nth(1)
    expect(call).to_contain_text('Calls find_order {"order": 1041}', use_inner_text=True)
    call.get_by_text("Whole message").click()
    expect(call).to_contain_text("content null")


USE = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
SHAPES = {
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "How is Oslo?"}]},
        AnthropicMessage.model_construct(role="assistant", content=[USE]),
        {"role": "user", "content": [{"type": "tool_result", "content": "Rain"}]},
    ],
    "responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "How is Oslo?"}]},
        {
            "type": "function_call",
            "call_id": "1",
            "name": "weather",
            "arguments": '{"city": "Oslo"}',
        },
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
    ],
    "pydantic": [
        pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart("How is Oslo?")]),
        pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("weather", {"city": "Oslo"})]),
        pydantic_ai.ModelRequest([pydantic_ai.ToolReturnPart("weather", "Rain")]),
    ],
}


def test_the_messages_of_each_sdk_read_alike(page, serve, sample_copy):
    with casstore.open(sample_copy) as store:
        for name, messages in SHAPES.items():
            store.run(name).save({"agent": {"history": messages}})
    url = serve(sample_copy)
    for name in (*SHAPES, "thread-done"):
        page.goto(address(url, "step", run=name, tab="messages"))
        expect(page.locator(".message h2")).to_contain_text(["user 1", "assistant 2", "tool 3"])
        expect(page.locator(".part.text pre").first).to_have_text("How is Oslo?")
        expect(page.locator(".part.call")).to_have_text('Calls weather {"city": "Oslo"}')
        expect(page.locator(".part.result pre")).to_have_text("Rain")
    page.goto(address(url, "step", run="flow", tab="messages"))
    expect(page.locator(".message.user")).to_contain_text("Draft the memo.")
    page.goto(address(url, "step", run="long", tab="messages"))
    expect(page.locator(".empty")).to_contain_text("No list of messages")


def test_a_folders_files(page, sample_url):
    page.goto(address(sample_url, "step", run="coding", step=0, tab="files"))
    expect(page.locator(".row .name")).to_have_text(["src/", "big.log", "latest", "logo.png"])
    for name, said in (
        ("big", "first 100.0 KB of 360.0 KB"),
        ("latest", "link to src"),
        ("logo", "binary"),
    ):
        page.locator("a.row", has_text=name).click()
        expect(page.locator("main")).to_contain_text(said)
        page.go_back()
    for name in ("src/", "total.py"):
        page.locator("a.row", has_text=name).click()
    expect(page.locator("pre")).to_contain_text("return a - b")
    page.get_by_label("Path").get_by_role("link", name="src").click()
    expect(page.locator(".row .name")).to_have_text(["total.py"])
    page.get_by_role("link", name="Step 1").click()
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".diff .added")).to_have_text(["return a + b"])


def test_the_difference_from_any_step(page, sample_url, console):
    page.goto(address(sample_url, "step", run="refunds", step=5, tab="changes"))
    expect(page.locator(".removed")).to_have_text(["6. Check order 1046 against its invoice."])
    expect(page.locator(".path")).to_have_text([*(f"messages.{n}" for n in range(20, 24)), "plan"])
    for other, expected in (("2", 3), ("5", 0)):
        page.get_by_label("From step").fill(other)
        with page.expect_navigation():
            page.get_by_role("button", name="Compare").click()
        expect(page.locator(".removed")).to_have_count(expected)
    expect(page.locator(".empty")).to_contain_text("same state")
    page.get_by_label("From step").fill("99")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".notice")).to_contain_text("has no step 99")
    refused(console, 404)
    page.goto(address(sample_url, "step", run="long", other=0, tab="changes"))
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".path").first).to_have_text("numbers.150")


@pytest.mark.parametrize(
    ("run", "row", "expected"),
    [
        ("refunds", "refund(order=1041", ["order 1041", 'result "receipt-1041"']),
        ("refunds", "find_order(order=1043", ["order 1043", "It raised TimeoutError: the ware"]),
        ("refunds", "approve-report", ['send_to "finance"', "Answer"]),
        ("payout", "refund(", ["cents 500", "Resolve"]),
        ("thread-done", "node: messages", ["ToolMessage"]),
    ],
)
def test_a_call(page, sample_url, run, row, expected):
    page.goto(address(sample_url, "run", run=run))
    page.locator("a.row", has_text=row).click()
    expect(page.locator(".tabs")).to_be_visible()
    for text in expected:
        expect(page.locator("main")).to_contain_text(text)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_view_is_wider_than_half_a_screen(page, sample_url, scheme):
    page.set_viewport_size({"width": 640, "height": 800})
    page.emulate_media(color_scheme=scheme)
    views = [("", {}), ("storage", {}), ("run", {}), ("fork", {}), ("call", {"id": "2.2"})]
    for name, options in views + [("step", {"tab": t}) for t in ("values", "messages", "changes")]:
        page.goto(address(sample_url, name, run="refunds", **options))
        expect(page.locator(".loading:visible")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 640
    expected = {"light": "rgb(246, 247, 249)", "dark": "rgb(16, 19, 24)"}[scheme]
    expect(page.locator("body")).to_have_css("background-color", expected)


def test_the_back_button_finds_the_tree_as_it_was(page, sample_url):
    page.goto(address(sample_url, "step", run="refunds"))
    open_node(page, "messages", "47")
    expect(page.locator(".leaf", has_text="Order 1052")).to_be_visible()
    page.get_by_role("link", name="Changes").click()
    page.go_back()
    expect(page.locator(".leaf", has_text="Order 1052")).to_be_visible()


def test_no_change_is_hidden(page, serve, store, path):
    array, words = np.zeros((300, 300)), "word " * 900
    store.run("r").save({"line": f"A {words} pay 5", "array": array, "pair": (1, 2)})
    array[250, 7] = 1.5
    store.run("r").save({"line": f"B {words} pay 5000", "array": array, "pair": [1, 2]})
    page.goto(address(serve(path), "step", run="r", tab="changes"))
    expect(page.locator(".path")).to_have_text(["line", "array.250.7", "pair"])
    expect(page.locator(".added")).to_contain_text(["B word", "pay 5000", "1.5"])
    expect(page.locator(".place").last).to_contain_text("differ in a type")


def test_a_checkpoint_is_compared_with_the_one_that_it_continues(page, serve, store, path):
    graph = echo(CasstoreSaver(store))
    graph.invoke({"messages": ["one"]}, thread())
    first = graph.get_state(thread()).config
    graph.invoke({"messages": ["two"]}, thread())
    graph.update_state(first, {"messages": ["three"]})
    page.goto(address(serve(path), "step", run="t", tab="changes"))
    expect(page.get_by_label("From step")).to_have_value("2")
    expect(page.locator(".diff")).not_to_contain_text('"two"')


def test_a_models_call_ends_with_its_reply(page, serve, store, path):
    with MockModels(lambda request: Answer("Take a coat.")) as server, store.record("job"):
        client = OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=Client())
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Oslo?"}])
    page.goto(address(serve(path), "call", run="job", id="0.1", tab="messages"))
    expect(page.locator(".part")).to_have_text(["Oslo?", "Take a coat."])
    page.get_by_text("Whole message").last.click()
    expect(page.locator(".message").last).to_contain_text('role "assistant"')
