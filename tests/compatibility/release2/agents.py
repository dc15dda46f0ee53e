"""An agent of each framework that has paid, and was killed while it looked something up."""

import asyncio

import agents as sdk
import pydantic_ai
from agent_framework import WorkflowBuilder, WorkflowContext, executor
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import casstore
from casstore.agent_framework import CasstoreCheckpointStorage
from casstore.langchain import CasstoreMiddleware
from casstore.langgraph import CasstoreSaver, CasstoreStore
from casstore.openai_agents import CasstoreSession, recorded
from casstore.pydantic_ai import CasstoreDurability
from tests.compatibility.format1 import opened

from . import calls_of, kill_at, live

PLAN = ["pay", "look"]
ANN = ("users", "ann")


def pay() -> str:
    """Pay."""
    return live("pay")


def look() -> str:
    """Look."""
    return live("look")


def pay_and_look():
    casstore.effect(id=lambda: "inv-42")(pay)()
    return casstore.tool(look)()


class ChatModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        live("model")
        turn = sum(message.type == "ai" for message in messages)
        calls = [{"name": name, "args": {}, "id": name} for name in PLAN[turn : turn + 1]]
        message = AIMessage("" if calls else "done", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def last_reply(graph, name, is_new):
    given = {"messages": ["go"]} if is_new else None
    state = graph.invoke(given, {"configurable": {"thread_id": name}}, durability="sync")
    return state["messages"][-1].text


def on_langgraph(store, is_new):
    helper = StateGraph(dict).add_node("help", lambda state: {"said": live("help")})

    @casstore.tool
    def delegate():
        return helper.add_edge(START, "help").compile().invoke({})

    def clerk(state):
        delegate()
        return {"messages": [AIMessage(pay_and_look())]}

    inner = StateGraph(MessagesState).add_node(clerk).add_edge(START, "clerk").compile()
    outer = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    return last_reply(outer.compile(CasstoreSaver(store)), "langgraph", is_new)


def on_langchain(store, is_new):
    agent = create_agent(
        ChatModel(),
        [pay, look],
        checkpointer=CasstoreSaver(store),
        middleware=[CasstoreMiddleware(store, effects=["pay"])],
    )
    return last_reply(agent, "langchain", is_new)


def on_pydantic_ai(store, is_new):
    def respond(messages, info):
        live("model")
        turn = len(messages) // 2
        return ModelResponse([ToolCallPart(PLAN[turn], {}) if PLAN[turn:] else TextPart("done")])

    agent = pydantic_ai.Agent(
        FunctionModel(respond),
        name="clerk",
        tools=[pay, look],
        capabilities=[CasstoreDurability(effects=["pay"])],
    )
    with store.record("pydantic ai"):
        return asyncio.run(agent.run("go")).output


def on_openai_agents(store, is_new):
    """After the kill, the script has only the last reply. A repeated request would skip `look`."""
    requests = [[function_call(name, {}, call_id=name)] for name in PLAN if is_new]
    model = ScriptedModel([*requests, [assistant_message("done")]])
    tools = [sdk.function_tool(pay), sdk.function_tool(look)]
    agent = recorded(sdk.Agent("clerk", model=model, tools=tools), effects=["pay"])
    session, config = CasstoreSession("session", store), sdk.RunConfig(tracing_disabled=True)
    with store.record("openai agents"):
        result = asyncio.run(sdk.Runner.run(agent, "go", session=session, run_config=config))
    return result.final_output, len(asyncio.run(session.get_items()))


def on_agent_framework(store, is_new):
    @executor(id="clerk")
    async def clerk(task: str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output(pay_and_look())

    async def run(storage):
        builder = WorkflowBuilder(name="workflow", start_executor=clerk, checkpoint_storage=storage)
        if is_new:
            return await builder.build().run("go")
        last = await storage.get_latest(workflow_name="workflow")
        return await builder.build().run(checkpoint_id=last.checkpoint_id)

    return asyncio.run(run(CasstoreCheckpointStorage(store))).get_outputs()


RESUMED = {
    on_langgraph: ("did look", ["look"]),
    on_langchain: ("done", ["look", "model"]),
    on_pydantic_ai: ("done", ["look", "model"]),
    on_openai_agents: (("done", 6), ["look"]),
    on_agent_framework: (["did look"], ["look"]),
}


def start(agent, location, is_new):
    with opened(location) as store:
        return agent(store, is_new)


def write(location):
    for agent in RESUMED:
        kill_at("look", start, agent, location, True)
    with opened(location) as store:
        thread = {"configurable": {"thread_id": "exact"}}
        graph = StateGraph(dict).add_node("keep", lambda state: state).add_edge(START, "keep")
        graph.compile(CasstoreSaver(store)).invoke({"pair": (1, 2**64)}, thread)
        memories = CasstoreStore(store)
        for key, ttl in [("kept", None), ("for a century", 52_600_000), ("deleted", None)]:
            memories.put(ANN, key, {"key": key}, ttl=ttl)
        memories.delete(ANN, "deleted")


def check(location):
    for agent, wanted in RESUMED.items():
        assert calls_of(start, agent, location, False) == wanted, agent.__name__
    with opened(location) as store:
        saved = CasstoreSaver(store).get({"configurable": {"thread_id": "exact"}})
        assert saved["channel_values"]["__root__"] == {"pair": (1, 2**64)}
        found = [item.value["key"] for item in CasstoreStore(store).search(ANN)]
        assert found == ["for a century", "kept"]
