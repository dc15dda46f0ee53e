"""The values with tags from 65 to 69 and from 98 up, and text that is sealed as it grows."""

import datetime as dt

import attrs
import httpx2
import openai
import pandas as pd
import pytz
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletionMessage

import casstore
from tests.compatibility.format1 import opened

CONTRACT = casstore.Contract(encrypt=["text", "error"])
TEXT = "".join(f"{n} " for n in range(2000))


@attrs.define
class Order:
    cents: int


def equal_values():
    paris = pytz.timezone("Europe/Paris")
    return {
        "attrs": Order(5),
        "zones": [paris, paris.localize(dt.datetime(2026, 7, 1, 12))],
        "pandas": pd.Timestamp("2026-01-31 12:00:00.000000001"),
        "reply": ChatCompletionMessage(role="assistant", content="hi"),
        "text": AIMessage("hi").text,
    }


def table():
    return pd.DataFrame({"n": [1, 2], "kind": pd.Categorical(["a", "b"])}, index=["x", "y"])


def write(location):
    request = httpx2.Request("POST", "https://example.com/v1")
    reply = httpx2.Response(429, request=request, text="slow down")
    error = openai.RateLimitError("too many", response=reply, body=None)
    with opened(location) as store:
        store.run("values").save({**equal_values(), "table": table(), "error": error})
    with opened(location, CONTRACT) as store:
        store.run("sealed").save({"text": TEXT, "error": KeyError("k")})
        store.run("sealed").update({"text": TEXT * 2}, append={"items": [1]})


def check(location):
    with opened(location, CONTRACT) as store:
        state = store.run("sealed").restore()
        assert (state["text"], state["error"].args, state["items"]) == (TEXT * 2, ("k",), [1])
    with opened(location) as store:
        state = store.run("values").restore()
    pd.testing.assert_frame_equal(state.pop("table"), table())
    error = state.pop("error")
    assert (type(error), error.response.text) == (openai.RateLimitError, "slow down")
    assert state == equal_values()
    assert list(map(type, state.values())) == list(map(type, equal_values().values()))
