"""LangChain agents with a scripted model."""

import asyncio
from typing import Any
from uuid import uuid4

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import casstore
from casstore.langchain import CasstoreMiddleware
from tests.tasks.graphs import SlowSaver
from tests.tasks.support import BATCHES, THREAD


class Scripted(BaseChatModel):
    """`script` is given the messages, and returns a text or a list of (tool, arguments)."""

    script: Any
    call_id: str | None = None  # a real model makes new ones each time that it is asked

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **options):
        reply = self.script(messages)
        if isinstance(reply, str):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(reply))])
        calls = [{"name": n, "args": a, "id": self.call_id or uuid4().hex} for n, a in reply]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def calling(*calls, **options):
    """A model that makes these calls in answer to a person, and then repeats the last result."""
    return Scripted(script=lambda m: calls if m[-1].type == "human" else m[-1].text, **options)


def agent_on(store, model, tools, *, make=create_agent, before=(), after=(), **options):
    middleware = [*before, CasstoreMiddleware(store, effects=["pay"]), *after]
    return make(model, tools, checkpointer=SlowSaver(store), middleware=middleware, **options)


def say(text):
    return {"messages": [("user", text)]}


def run_agent(style, location, world):
    def look(n: int) -> str:
        """Look something up."""
        return world.do(n)

    def pay(cents: int) -> str:
        """Pay."""
        return world.do("pay")

    def script(messages):
        turn = sum(message.type == "ai" for message in messages)
        world.do(f"model {turn}")
        if turn == len(BATCHES):
            return ", ".join(m.text for m in messages if m.type == "tool")
        return [("pay", {"cents": 5}) if n == "pay" else ("look", {"n": n}) for n in BATCHES[turn]]

    with casstore.open(location) as store:
        make = create_deep_agent if style == "deep" else create_agent
        agent = agent_on(store, Scripted(script=script), [look, pay], make=make)
        given = None if agent.get_state(THREAD).created_at else say("go")
        if style == "async":
            return asyncio.run(agent.ainvoke(given, THREAD))["messages"][-1].text
        return agent.invoke(given, THREAD)["messages"][-1].text
