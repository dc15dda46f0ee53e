import asyncio
import datetime
import os
from dataclasses import dataclass

import pytest
from mcp.server.mcpserver import MCPServer
from pydantic import AnyUrl, BaseModel, ByteSize
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CustomEvent,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    ToolReturn,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    Capability,
    LocalWorkspace,
    durable_operation,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart

import casstore
from casstore.pydantic_ai import CasstoreDurability
from casstore.testing import assert_contract
from tests.support import commands
from tests.support.crashing import die, killed

from .agents import PAY, answer, clerk, payer, record, scripted

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

LOOK = ("look", {"n": 3})


def looker(tally, result=9):
    async def look(n: int):
        tally.add(f"look {n}")
        return result

    return look


def replay(store, agent, prompt="go", **options):
    with store.replay("job"):
        return answer(agent, prompt, **options)


def test_outside_a_recording_it_is_an_ordinary_agent(tally, streams):
    agent = clerk(scripted(tally, [PAY], [PAY]), payer(tally, ModelRetry("no")), retries=2)
    answer(agent, streams=streams)
    assert tally["pay 500"] == 2


def test_bad_options_are_named(tally):
    with pytest.raises(casstore.InvalidInput, match="effects must be a list"):
        CasstoreDurability(effects="pay")
    with pytest.raises(casstore.InvalidInput, match="needs a name="):
        clerk(scripted(tally), name=None)


def test_the_log_has_each_tool_by_its_name_with_plain_values(path, store, tally, streams):
    agent = clerk(scripted(tally, [LOOK, PAY]), looker(tally), payer(tally), instructions="Be kind")
    record(store, agent, streams=streams)
    _, asked, look, pay, answered = calls = list(store.run("job").calls())
    assert [call.name for call in calls] == ["agent run", "model", "look", "pay", "model"]
    assert (look.kind, look.args, look.result) == ("tool", {"n": 3}, 9)
    assert (pay.kind, pay.args, pay.result) == ("effect", {"cents": 500}, "paid 500")
    assert (asked.args["instructions"], asked.args["prompt"][0]["content"]) == (["Be kind"], "go")
    assert (answered.args, answered.result.text) == ({"messages": 3}, "9 paid 500")
    assert "look" in str(commands.log_entries(path, "job"))


def test_a_contract_reaches_a_tool_s_arguments_and_result(path, tmp_path, tally):
    async def pay(card: str):
        return {"token": "canary-token"}

    rules = ["pay.args.card", "pay.result.token", "model.result"]
    contract, key = casstore.Contract(encrypt=rules), casstore.Keyring.create(tmp_path / "keys")
    agent = clerk(scripted(tally, [("pay", {"card": "canary-card"})]), pay)
    with casstore.open(path, contract=contract, key=key) as store:
        assert record(store, agent) == replay(store, agent) == "{'token': 'canary-token'}"
        assert_contract(store, canaries=["canary-card", "canary-token"])


def test_a_dict_keeps_its_paths_when_its_tool_has_side_effects(path, tmp_path, tally):
    @dataclass(kw_only=True)
    class Paid(CustomEvent, name="casstore_test_paid"):
        pass

    async def pay(ctx: RunContext, cents: int):
        await ctx.emit(Paid())
        return {"token": "canary-token"}

    async def handler(ctx, events):
        async for event in events:
            tally.add(type(event).__name__)

    contract = casstore.Contract(encrypt=["pay.result.token", "model.result"])
    agent = clerk(scripted(tally, [PAY]), pay)
    with casstore.open(
        path, contract=contract, key=casstore.Keyring.create(tmp_path / "k")
    ) as store:
        for run in record, replay:
            assert run(store, agent, event_stream_handler=handler) == "{'token': 'canary-token'}"
        assert_contract(store, canaries=["canary-token"])
    assert tally["Paid"] == 2


def test_headers_are_neither_stored_nor_compared(store, tally):
    for token in "canary-1", "canary-2":
        record(store, clerk(scripted(tally), model_settings={"extra_headers": {"x-key": token}}))
    assert tally["model 0"] == 1
    assert_contract(store, canaries=["canary-1"])


def test_an_extra_body_is_compared_and_not_stored(store, tally):
    agent = clerk(scripted(tally), model_settings={"extra_body": {"token": "canary-1"}})
    record(store, agent)
    assert_contract(store, canaries=["canary-1"])
    with pytest.raises(casstore.ReplayMiss, match="'settings'"):
        replay(store, agent, model_settings={"extra_body": {"token": "canary-2"}})


class Markup(str):
    pass


@pytest.mark.parametrize(
    "result",
    [
        Markup("<b>"),
        ToolReturn(ByteSize(5), metadata={"margin": 30, "size": ByteSize(1)}),
        [Markup("a chart"), BinaryContent(b"\x89PNG", media_type="image/png")],
        {"size": ByteSize(5), "due": datetime.date(2030, 1, 1)},
    ],
    ids=lambda result: type(result).__name__,
)
def test_a_part_that_cannot_be_stored_changes_nothing_around_it(store, tally, result):
    async def read():
        return result

    def returned():
        part = asyncio.run(agent.run("go")).all_messages()[2].parts[0]
        return part.content, part.metadata

    agent = clerk(scripted(tally, [("read", {})]), read)
    expected = returned()
    for _ in range(2):
        with store.record("job"):
            assert returned() == expected


def history(text):
    return [ModelRequest.user_text_prompt("hello"), ModelResponse([TextPart(text)])]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"prompt": "stop"}, "'agent run'"),
        ({"instructions": "Be rude"}, "'instructions'"),
        ({"model_settings": {"temperature": 1}}, "'settings'"),
        ({"toolsets": [FunctionToolset([payer(None)])]}, "'tools'"),
        ({"message_history": history("bye")}, "'model'"),
    ],
)
def test_a_strict_replay_notices_a_changed_request(store, tally, change, named):
    agent = clerk(scripted(tally, [LOOK]), looker(tally))
    record(store, agent, message_history=history("hi"))
    assert replay(store, agent, message_history=history("hi"), streams=True) == "9"
    with pytest.raises(casstore.ReplayMiss, match=named):
        replay(store, agent, **{"message_history": history("hi")} | change)
    assert max(tally.counts().values()) == 1


def test_a_call_costs_its_new_content(tmp_path, tally):
    def size(turns):
        model = scripted(tally, *([("look", {"n": n})] for n in range(turns)), call_id="same")
        agent = clerk(model, looker(tally, "x"), instructions=os.urandom(3000).hex())
        with casstore.open(tmp_path / str(turns)) as store:
            record(store, agent)
            store.export_file(file := tmp_path / f"{turns}.export")
        return file.stat().st_size

    assert (size(35) - size(15)) / 20 < 400


class Invoice(BaseModel):
    due: datetime.date
    link: AnyUrl | None = None


@pytest.mark.parametrize("link", [None, "https://example.com/"])
@pytest.mark.parametrize(
    "result",
    [
        {"b", "a"},
        Invoice(due=datetime.date(2030, 1, 1)),
        AnyUrl("https://example.com/"),
        ToolReturn(1, metadata={"seen": True}),
        BinaryContent(b"\x89PNG", media_type="image/png"),
    ],
    ids=lambda result: type(result).__name__,
)
def test_whatever_a_tool_may_take_or_return_replays(store, tally, link, result):
    async def read(invoice: Invoice, note: str = ""):
        tally.add(f"read {invoice.due.year}")
        return result

    agent = clerk(
        scripted(tally, [("read", {"invoice": {"due": "2030-01-01", "link": link}})]), read
    )
    assert record(store, agent) == replay(store, agent)
    assert tally["read 2030"] == 1


def test_a_model_retry_replays_with_what_the_tool_enqueued(path, tally):
    def job(on_request):
        async def look(ctx: RunContext, n: int):
            tally.add("look")
            ctx.enqueue("a note")
            raise ModelRetry("not that one")

        model = scripted(tally, [LOOK], on_request=on_request)
        with casstore.open(path) as store, store.record("job"):

            async def first_request():
                async with clerk(model, look).iter("go") as run:
                    async for _ in run:
                        if tally["model 0"] == 3:
                            break
                    return str(run.all_messages())

            return asyncio.run(first_request())

    killed(job, lambda label: tally["look"] and die())
    heard = job(lambda label: None)
    assert "not that one" in heard and "a note" in heard
    assert tally["look"] == 1


def test_a_tool_that_asks_for_approval_is_logged_once_it_is_approved(store, tally):
    async def look(ctx: RunContext, n: int):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        tally.add("look")
        return n

    agent = clerk(scripted(tally, [LOOK]), look, output_type=[str, DeferredToolRequests])
    for _ in range(2):
        with store.record("job"):
            result = asyncio.run(agent.run("go"))
            options = {
                "message_history": result.all_messages(),
                "deferred_tool_results": result.output.build_results(approve_all=True),
            }
            assert answer(agent, None, **options) == "3"
    assert [call.status for call in store.run("job").calls(name="look")] == ["done"]
    assert tally["look"] == 1


def mcp_toolset(tally):
    server = MCPServer("bank")
    server.add_tool(looker(tally))
    server.add_tool(payer(tally))
    return MCPToolset(server)


@pytest.mark.parametrize("kind", ["mcp", "dynamic mcp", "dynamic", "for one run"])
def test_every_kind_of_toolset_is_recorded(store, tally, kind):
    toolset = (
        mcp_toolset(tally) if "mcp" in kind else FunctionToolset([looker(tally), payer(tally)])
    )
    toolsets = [(lambda ctx: toolset) if "dynamic" in kind else toolset]
    built, given = ([], toolsets) if kind == "for one run" else (toolsets, [])
    agent = clerk(scripted(tally, [LOOK, PAY]), toolsets=built, effects=["pay"])
    assert record(store, agent, toolsets=given) == replay(store, agent, toolsets=given)
    assert tally["look 3"] == tally["pay 500"] == 1
    assert [call.kind for call in store.run("job").calls(name="pay")] == ["effect"]


def test_a_capability_that_the_model_loads_replays(store, tally):
    bank = Capability(id="bank", description="Pays", tools=[payer(tally)], defer_loading=True)
    agent = clerk(
        scripted(tally, [("load_capability", {"id": "bank"})], [PAY]), hooks=[bank], effects=["pay"]
    )
    assert record(store, agent) == replay(store, agent)
    assert tally["pay 500"] == 1


def test_a_workspace_s_calls_replay(store, tally, tmp_path):
    async def instructions(ctx: RunContext):
        return await ctx.workspace.read_text("rules.txt")

    (tmp_path / "rules.txt").write_text("Be kind")
    agent = clerk(scripted(tally), hooks=[LocalWorkspace(tmp_path)], instructions=instructions)
    record(store, agent)
    (tmp_path / "rules.txt").unlink()
    assert replay(store, agent) == "nothing to do"


@dataclass
class Greeting(AbstractCapability):
    id: str = "greeting"

    @durable_operation("fetch")
    async def fetch(self, ctx: RunContext) -> str:
        return ctx.deps

    async def after_run(self, ctx, *, result):
        result.output += await self.fetch(ctx)
        return result


def test_runs_in_one_recording_keep_their_own_results_in_any_order(store, tally):
    async def look(ctx: RunContext, n: int):
        tally.add("look")
        return ctx.deps

    agent = clerk(scripted(tally, [LOOK]), look, hooks=[Greeting()])
    other = clerk(scripted(tally, [LOOK]), look, name="other")
    runs = [(agent, "one", "a"), (agent, "two", "b"), (other, "one", "c")]
    for order in runs, runs[::-1]:
        with store.record("job"):
            found = {answer(agent, prompt, deps=deps) for agent, prompt, deps in order}
        assert found == {"aa", "bb", "c"}
    assert tally["look"] == 3


def test_many_conversations_run_at_once(any_store, tally):
    async def pay(ctx: RunContext, cents: int):
        tally.add(f"pay {ctx.deps}")
        return ctx.deps

    agent = clerk(scripted(tally, [LOOK, PAY]), looker(tally), pay)

    async def converse(n):
        async with any_store.record(f"chat-{n}"):
            runs = (agent.run("go", deps=f"{n}{side}") for side in "ab")
            return [result.output for result in await asyncio.gather(*runs)]

    async def serve():
        return await asyncio.gather(*map(converse, range(15)))

    assert (
        asyncio.run(serve()) == asyncio.run(serve()) == [[f"9 {n}a", f"9 {n}b"] for n in range(15)]
    )
    assert tally.counts() == {"model 0": 30, "look 3": 30, "model 1": 30} | {
        f"pay {n}{side}": 1 for n in range(15) for side in "ab"
    }
