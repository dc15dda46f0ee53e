"""Real graphs and agents keep their memories through a kill."""

import asyncio
from typing import TypedDict

from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

import casstore
from casstore.langgraph import CasstoreSaver, CasstoreStore
from tests.support.crashing import die, in_child, killed


class State(TypedDict):
    fact: str
    known: list[str]


def chat(location, thread_id, fact, *, dies=False):
    def remember(state: State, runtime: Runtime):
        runtime.store.put(("users", "ann"), state["fact"], {"text": state["fact"]})
        if dies:
            die()

    async def recall(state: State, runtime: Runtime):
        return {"known": [item.value["text"] for item in await runtime.store.asearch(("users",))]}

    builder = StateGraph(State).add_sequence([remember, recall]).add_edge(START, "remember")
    with casstore.open(location) as store:
        graph = builder.compile(checkpointer=CasstoreSaver(store), store=CasstoreStore(store))
        config = {"configurable": {"thread_id": thread_id}}
        return asyncio.run(graph.ainvoke({"fact": fact}, config))["known"]


def test_a_killed_graph_finds_its_memories_in_a_new_process(location):
    killed(chat, location, "monday", "is vegan", dies=True)
    assert in_child(chat, location, "tuesday", "likes tea") == ["is vegan", "likes tea"]


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def files_in(store=None):
    return StoreBackend(namespace=lambda runtime: ("ann@example", "files"), store=store)


def deep_agent(location, calls, *, dies=False):
    def replies():
        for number, (name, args) in enumerate(calls):
            yield AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(number)}])
        yield die() if dies else "done"

    with CasstoreStore(location) as memories:
        model = ScriptedModel(messages=replies())
        agent = create_deep_agent(model, backend=files_in(), store=memories)
        messages = agent.invoke({"messages": ["go"]})["messages"]
    return [message.text for message in messages if message.type == "tool"]


def test_a_killed_deep_agent_finds_its_files(location):
    file = {"file_path": "/notes/diet.md"}
    writes = [
        ("write_file", file | {"content": "Ann eats fish"}),
        ("edit_file", file | {"old_string": "fish", "new_string": "tofu"}),
    ]
    killed(deep_agent, location, writes, dies=True)
    reads = [("ls", {"path": "/notes"}), ("read_file", file)]
    listed, read = in_child(deep_agent, location, reads)
    assert "/notes/diet.md" in listed
    assert "Ann eats tofu" in read


def test_the_backend_of_deepagents_pages_through_and_deletes_a_folder(memories):
    files, paths = files_in(memories), [f"/docs/{n:03}.md" for n in range(130)]
    files.upload_files([(path, f"page {path}".encode()) for path in [*paths, "/keep.md"]])
    assert [entry["path"] for entry in files.ls("/docs").entries] == paths
    assert [match["path"] for match in files.grep("129", "/").matches] == ["/docs/129.md"]
    assert files.delete("/docs").error is None
    assert [item.key for item in memories.search(())] == ["/keep.md"]
