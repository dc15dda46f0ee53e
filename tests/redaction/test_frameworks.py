"""An agent is killed after its payment, and resumed in a new process once the store is redacted."""

import asyncio
import json
import warnings

import openai
import pytest
from agent_framework import WorkflowBuilder, WorkflowContext, executor
from agents import function_tool
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.http import Client
from casstore.langgraph import CasstoreSaver, CasstoreStore
from docs.examples.mock_models import Answer, MockModels
from tests.openai_agents_sdk import support as openai_agents
from tests.pydantic_ai_engine import agents as pydantic_agents
from tests.support.crashing import die, in_child, killed
from tests.tasks import agents as langchain_agents
from tests.tasks.graphs import State
from tests.tasks.support import THREAD

from .support import ANN, BOB, erase

TURNS = [("pay", {"to": ANN})], [("look", {"to": ANN})]


def tools_for(tally, kill):
    def pay(to: str) -> str:
        """Pay."""
        tally.add("pay")
        return f"paid {to}"

    def look(to: str) -> str:
        """Look."""
        if kill:
            die()
        return "seen"

    return [pay, look]


def langchain_job(store, tally, kill, prompt):
    def script(messages):
        turn = sum(message.type == "ai" for message in messages)
        return TURNS[turn] if turn < 2 else " ".join(m.text for m in messages if m.type == "tool")

    model = langchain_agents.Scripted(script=script)
    agent = langchain_agents.agent_on(store, model, tools_for(tally, kill))
    given = None if agent.get_state(THREAD).created_at else langchain_agents.say(prompt)
    return agent.invoke(given, THREAD)["messages"][-1].text


def pydantic_job(store, tally, kill, prompt):
    model = pydantic_agents.scripted(tally, *TURNS)
    agent = pydantic_agents.clerk(model, *tools_for(tally, kill))
    with store.record("job") as run:
        return pydantic_agents.run_sync(agent, prompt_from(run, prompt)).output


def openai_job(store, tally, kill, prompt):
    tools = list(map(function_tool, tools_for(tally, kill)))
    agent = openai_agents.clerk(tally, *TURNS, tools=tools)
    with store.record("job") as run:
        return " ".join(openai_agents.answer(openai_agents.whole(agent, prompt_from(run, prompt))))


def prompt_from(run, given):
    state = run.resume({"prompt": given})
    if not run.latest():
        run.save(state)
    return given or state["prompt"]


def start(job, path, *arguments):
    with warnings.catch_warnings(action="ignore"), casstore.open(path) as store:
        return job(store, *arguments)


def kill_and_redact(job, path, tally):
    killed(start, job, path, tally, True, f"Pay {ANN}")
    with casstore.open(path) as store:
        erase(store, path)


@pytest.mark.parametrize("job", [langchain_job, pydantic_job, openai_job])
def test_an_agent_does_not_pay_again(path, tally, job):
    kill_and_redact(job, path, tally)
    answer = in_child(start, job, path, tally, False, f"Pay {ANN}")
    assert (answer[:14], answer[-5:], tally["pay"]) == ("paid redacted-", " seen", 1)


@pytest.mark.parametrize("job", [pydantic_job, openai_job])
def test_an_unfinished_agent_is_stopped_if_its_prompt_is_the_redacted_one(path, tally, job):
    kill_and_redact(job, path, tally)
    with pytest.raises(casstore.EffectMismatch, match="prompt has been redacted"):
        in_child(start, job, path, tally, False, None)
    assert tally["pay"] == 1


def refund(path, tally, given):
    pay = casstore.effect(id=lambda to: to, name="pay")(lambda to: tally.add("pay") or to)

    def node(state):
        return {"log": [pay(state["log"][0]), interrupt({"to": state["log"][0]})]}

    with casstore.open(path) as store:
        builder = StateGraph(State).add_node("node", node).add_edge(START, "node")
        config = {"configurable": {"thread_id": "t", "user": ANN if type(given) is dict else BOB}}
        return builder.compile(checkpointer=CasstoreSaver(store)).invoke(given, config)["log"]


def test_an_interrupted_node_goes_on_without_paying_again(location, tally):
    in_child(refund, location, tally, {"log": [ANN]})
    with casstore.open(location) as store:
        erase(store, location)
    marker, paid, answer = in_child(refund, location, tally, Command(resume="yes"))
    assert (marker[:9], paid, answer, tally["pay"]) == ("redacted-", marker, "yes", 1)


def test_memories_move_to_a_redacted_namespace_and_key(any_store, location):
    memories, who = CasstoreStore(any_store), "Ann Lee-Smith"
    memories.put(("users", who), "likes", {"drink": "tea"})
    memories.put(("names",), who, {who: who}, ttl=60)
    memories.put(("users", "bob"), who, {"gone": 1})
    memories.delete(("users", "bob"), who)
    erase(any_store, location, who)
    named, likes = memories.search(())
    assert (named.value, likes.namespace) == ({named.key: named.key}, ("users", named.key))
    assert memories.get(("users", named.key), "likes").value == {"drink": "tea"}
    assert memories.get(("users", who), "likes") is None


def bill(path, tally, kill):
    pay = casstore.effect(id=lambda to: to, name="pay")(lambda to: tally.add("pay") or to)

    @executor(id="first")
    async def first(to: str, ctx: WorkflowContext[str]) -> None:
        ctx.set_state(to, "owes")
        await ctx.send_message(to)

    @executor(id="clerk")
    async def clerk(to: str, ctx: WorkflowContext[str, list]) -> None:
        paid = pay(to)
        if kill:
            die()
        await ctx.yield_output([paid, ctx.get_state(to)])

    async def main():
        storage = CasstoreCheckpointStorage(path)
        builder = WorkflowBuilder(name="bills", start_executor=first, checkpoint_storage=storage)
        flow = builder.add_edge(first, clerk).build()
        last = await storage.get_latest(workflow_name="bills")
        return await (flow.run(checkpoint_id=last.checkpoint_id) if last else flow.run(ANN))

    return asyncio.run(main()).get_outputs()


def test_a_workflow_goes_on_without_paying_again(path, tally):
    killed(bill, path, tally, True)
    with casstore.open(path) as store:
        erase(store, path)
    [[paid, status]] = in_child(bill, path, tally, False)
    assert (paid[:9], status, tally["pay"]) == ("redacted-", "owes", 1)


@pytest.mark.parametrize("who", [ANN, "José Núñez"])
def test_a_streamed_http_reply_replays_with_the_marker(store, tally, who):
    def model(request):
        tally.add("model")
        return Answer(json.dumps({"to": who, "then": "é"}, ensure_ascii=False))

    def ask():
        client = openai.OpenAI(base_url=server.url, api_key="sk-0123456789", http_client=Client())
        messages = [{"role": "user", "content": f"Who is {who}?"}]
        with store.record("job"):
            chunks = client.chat.completions.create(model="m", messages=messages, stream=True)
            return json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks))

    with MockModels(model) as server:
        ask()
        assert store.redact(who).calls == 1
        reply = ask()
    assert (reply["to"][:7], reply["then"], tally["model"]) == ("redacte", "é", 1)
