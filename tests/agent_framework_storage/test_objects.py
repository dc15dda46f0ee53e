import collections.abc
import enum
import subprocess
import sys
import threading
import typing
from dataclasses import dataclass
from fractions import Fraction
from ipaddress import IPv4Address
from types import SimpleNamespace

import numpy
import pytest
from agent_framework import (
    AgentResponse,
    AgentSession,
    Content,
    Message,
    SecretString,
    WorkflowEvent,
    WorkflowMessage,
)
from agent_framework.exceptions import ToolException
from agent_framework.orchestrations import HandoffAgentUserRequest
from pydantic import BaseModel, HttpUrl, SecretStr

import casstore
import casstore.testing
from casstore._format.tags import Tag
from casstore._values.tree import Tagged
from casstore.agent_framework import CasstoreCheckpointStorage

from .support import checkpoint, python, spelled

T = typing.TypeVar("T")


@dataclass
class Box(typing.Generic[T]):
    item: T


class Verdict(BaseModel):
    approved: bool


class Color(enum.Enum):
    RED = 1


class Form(typing.TypedDict):
    name: str


async def round_trip(storage, value):
    await storage.save(checkpoint(state={"value": value}))
    return (await storage.load("c1")).state["value"]


CALL = Content.from_function_call("1", "pay", arguments={"cents": 2**70})
OBJECTS = [
    Message("user", ["hi \ud800"], author_name="ann", additional_properties={1: (2,)}),
    CALL,
    Content.from_function_result("1", result="done"),
    Content.from_function_approval_request("a1", CALL),
    Content.from_data(b"\x00\xff", "image/png"),
    AgentResponse(messages=[Message("assistant", ["{}"])], response_format=Verdict),
    AgentResponse(value=Verdict(approved=True), usage_details={"input_token_count": 3}),
    AgentSession(session_id="s"),
    WorkflowEvent.request_info("r", "asker", Box(1), Verdict),
]


@pytest.mark.parametrize("value", OBJECTS, ids=lambda value: type(value).__name__)
async def test_framework_objects_need_no_registration(value, storage):
    assert spelled(await round_trip(storage, value)) == spelled(value)


async def test_an_exception_restores_in_a_new_process(storage, path):
    errors = [KeyError("k", 2), ToolException("no", log_level=None)]
    failed = Content.from_function_result("1", result="failed", additional_properties={"e": errors})
    await storage.save(checkpoint(state={"errors": errors, "content": failed}))
    code = f"""if True:
        import asyncio, casstore
        from casstore.agent_framework import CasstoreCheckpointStorage as Storage
        state = asyncio.run(Storage(casstore.open({str(path)!r})).load("c1")).state
        print(state["errors"], state["content"].additional_properties["e"])
    """
    done = python("-c", code)
    assert done.stdout == f"{errors} {errors}\n", done.stderr


async def test_type_hints_come_back_equal_and_of_the_same_kind(storage):
    hints = [
        *(bool, type(None), typing.Any, Message, Verdict, Color, Form, Box, Box[int]),
        *(list[Message], dict[str, list[int | None]], tuple[int, ...], str | Verdict),
        *(typing.Optional[str], typing.List[str], typing.Literal["yes", 1]),  # noqa: UP006, UP045
        collections.abc.Sequence[str],
    ]
    assert spelled(await round_trip(storage, hints)) == spelled(hints)


async def test_any_storable_value_can_be_a_request(tmp_path):
    values = [
        *(casstore.Secret("x"), SecretStr("x"), HttpUrl("https://example.com"), Fraction(1, 2)),
        *(numpy.zeros(1), numpy.float32(1), range(3), SimpleNamespace(a=1), IPv4Address(1)),
    ]
    with casstore.open(tmp_path / "keyed", key=bytes(32)) as store:
        for value in values:
            request = WorkflowEvent.request_info("r", "asker", value, type(value))
            loaded = await round_trip(CasstoreCheckpointStorage(store), request)
            assert spelled(loaded) == spelled(request)


async def test_a_providers_raw_objects_are_left_out_and_left_alone(storage):
    raw = threading.Lock()
    cited = {"type": "citation", "title": "a", "raw_representation": raw}
    text = Content.from_text("hi", annotations=[cited], raw_representation=raw)
    loaded = await round_trip(storage, Message("user", [text], raw_representation=raw))
    assert loaded.raw_representation is loaded.contents[0].raw_representation is None
    assert loaded.contents[0].annotations == [{"type": "citation", "title": "a"}]
    assert text.raw_representation is cited["raw_representation"] is raw


async def test_the_frameworks_secret_string_is_sealed_or_refused(storage, tmp_path):
    with pytest.raises(casstore.MissingKey):
        await round_trip(storage, SecretString("hunter2"))
    with casstore.open(tmp_path / "keyed", key=bytes(32)) as store:
        loaded = await round_trip(CasstoreCheckpointStorage(store), SecretString("hunter2"))
        casstore.testing.assert_contract(store, canaries=["hunter2"])
    assert (type(loaded), loaded.get_secret_value()) == (SecretString, "hunter2")


async def test_another_class_is_refused_with_its_path_until_it_is_registered(storage):
    class Ticket:
        def __init__(self):
            self.seat = 7

    with pytest.raises(casstore.Unserializable, match=r"'messages\.a\.0'.*casstore\.register"):
        await storage.save(checkpoint(messages={"a": [WorkflowMessage([Ticket()], "a")]}))
    with pytest.raises(casstore.Unserializable, match=r"casstore\.register"):
        await round_trip(storage, Ticket)
    casstore.register(Ticket)
    ticket, cls = await round_trip(storage, [Ticket(), Ticket])
    assert (ticket.seat, cls) == (7, Ticket)


@pytest.mark.parametrize(
    "stored",
    [
        Tagged(Tag.FRAMEWORK_OBJECT, ["subprocess:Popen", {}]),
        Tagged(Tag.FRAMEWORK_OBJECT, ["this:Zen", {}]),
        Tagged(Tag.FRAMEWORK_OBJECT, ["agent_framework._workflows._checkpoint:Path", {}]),
        Tagged(Tag.CLASS, f"subprocess:{subprocess.Popen.__name__}"),
        Tagged(Tag.CLASS, "builtins:eval"),
        Tagged(Tag.CLASS, "this:Zen"),
    ],
)
async def test_stored_bytes_cannot_name_just_any_class(stored, storage):
    with pytest.raises(casstore.Unserializable):
        await round_trip(storage, stored)
    assert "this" not in sys.modules


async def test_a_new_process_imports_a_framework_class_and_another_load_waits(path, storage):
    await round_trip(storage, HandoffAgentUserRequest(AgentResponse()))
    program = """
import asyncio, sys, threading
from casstore.agent_framework import CasstoreCheckpointStorage
assert "agent_framework_orchestrations" not in sys.modules
storage = CasstoreCheckpointStorage(sys.argv[1])

def load():
    print(asyncio.run(storage.load("c1")).state)

def load_during_the_import(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("_handoff.py"):
        other.start()
        other.join(0.2)

other = threading.Thread(target=load)
sys.addaudithook(load_during_the_import)
load()
other.join()
"""
    child = python("-c", program, path)
    assert child.stdout.count("HandoffAgentUserRequest(") == 2, child.stderr
