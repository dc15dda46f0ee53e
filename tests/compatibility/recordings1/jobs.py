"""The jobs, as they were written against the first release."""

import asyncio
import dataclasses
import datetime
import functools
import threading
from contextlib import suppress

import attrs
import openai
import pydantic
import pytz
from openai.types.chat import ChatCompletionMessage

import casstore

CONTRACT = casstore.Contract(encrypt=["*.args.email"], drop=["*.args.token"])
EPOCH = pytz.utc.localize(datetime.datetime(1970, 1, 1))
called = []


def live(name):
    called.append(name)
    return f"{name} {called.count(name)}"


@dataclasses.dataclass
class Query:
    text: str

    @functools.cached_property
    def words(self):
        return self.text.split()


class Account(pydantic.BaseModel):
    name: str
    _region: str = "eu"


@dataclasses.dataclass(frozen=True)
class Invoice:
    number: int


@dataclasses.dataclass
class Money:
    cents: int


casstore.register(Money, name="shop.Money")


@attrs.define
class Service:
    """The first release could not store it, so it was no part of its methods' calls."""

    api_key: str

    @casstore.tool
    def get(self, item):
        return live("get")

    @casstore.tool
    @classmethod
    def version(cls):
        return live("version")


@dataclasses.dataclass
class Calendar:
    since: datetime.datetime = EPOCH

    @casstore.tool
    def count(self):
        return live("count")


class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status, self.connection = status, threading.Lock()


@casstore.tool
def search(query, account=None):
    return live("search")


@casstore.tool
def chat(messages, response_format=Account, seed=openai.omit, since=EPOCH):
    return live("chat")


@casstore.tool
def log_in(email, token, schema=Account, budget=None):
    return live("log in")


@casstore.tool
def fetch(doc, fails=False):
    result = live(doc)
    if fails:
        raise Refused(503)
    return result


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice, money, receipt_type=Account):
    return live("pay")


def identities(run, api_key="key-1", order=("eu", "us")):
    query = Query("two words")
    results = {"empty cache": search(query)}
    assert query.words
    results["full cache"] = search(query)
    for region in order:
        account = Account(name="a")
        account._region = region
        results[region] = search("mine", account)
    message = ChatCompletionMessage.construct(role="assistant", content="hello")
    results["chat"] = chat([{"role": "user", "content": "hi"}, message])
    results["receivers"] = Service(api_key).get(1), Service.version(), Calendar().count()
    results["pay"] = pay(Invoice(7), Money(500))
    return results


def hidden(run):
    return [log_in("n@example.com", token, budget=Money(1)) for token in ("one", "two")]


def settled(run):
    """Only the effect's own record tells of it: the snapshot is past its log entries."""
    run.resume({})
    receipt = pay(Invoice(8), Money(1))
    run.save({})
    return receipt


def caught(run):
    """Killed after its second error, which that release would have replayed."""
    try:
        fetch("primary", fails=True)
    except Refused as error:
        results = [error.status, fetch("fallback")]
    with suppress(Refused):
        fetch("last", fails=True)
    return results


def outage(run, is_down=True):
    @casstore.tool
    async def load(doc):
        await asyncio.sleep(0.05 if doc == "down" else 0.1)
        result = live(doc)
        if is_down and doc == "down":
            raise ConnectionError(doc)
        return result

    async def load_all():
        return await asyncio.gather(load("down"), load("up"), return_exceptions=True)

    results = asyncio.run(load_all())
    if not all(isinstance(result, str) for result in results):
        raise RuntimeError("gave up")
    return results
