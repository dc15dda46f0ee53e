"""A user's program, for the type checkers. An unused `type: ignore` is an error in both."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator, Iterator
from typing import Any, TypedDict, assert_type

import anthropic
import openai

import casstore
from casstore.http import AsyncClient, Client


class State(TypedDict):
    messages: list[str]
    cursor: int


@casstore.tool
def words(prompt: str) -> Iterator[str]:
    yield from prompt.split()


@casstore.tool(key=lambda messages: len(messages), transient=(TimeoutError, openai.RateLimitError))
async def ask(messages: list[str]) -> AsyncIterator[str]:
    yield messages[0]


@casstore.restartable(transient=TimeoutError)
async def browse(url: str) -> bytes:
    return url.encode()


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice: str, cents: int) -> float:
    return cents / 100


def job(store: casstore.Store, first: State) -> None:
    with store.record("job") as run:
        state = run.resume(first)
        assert_type(state, State)
        assert_type(run.resume(State(messages=[], cursor=0)), State)
        declared: State = run.resume({"messages": [], "cursor": 0})
        assert_type(run.save(declared), casstore.Snapshot)
        run.update(state)
        state["cursor"] = "one"  # type: ignore
        run.save(["not", "a", "state"])  # type: ignore

        assert_type(run.resume(), dict[str, Any])
        loose = run.resume({"done": 0})
        loose["name"] = "a plain dict takes any value"

        assert_type(words("a b"), Iterator[str])
        assert_type(pay("inv-1", 5), float)
        assert_type(run.call("pay", pay, "inv-1", cents=5), float)
        assert_type(run.map(len, ["a"]), list[int])
        pay("inv-1", "five")  # type: ignore


async def async_job(store: casstore.Store, first: State) -> None:
    async with store.record("job") as run:
        assert_type(await run.asave(run.resume(first)), casstore.Snapshot)
        assert_type(await browse("url"), bytes)
        assert_type(ask([]), AsyncIterator[str])


openai.OpenAI(http_client=Client(timeout=5))
anthropic.AsyncAnthropic(http_client=AsyncClient())
