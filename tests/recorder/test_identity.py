"""Which calls are the same call, when arguments are real objects and the code has changed."""

import subprocess
import sys
import threading
import time
import uuid
import warnings
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from functools import cached_property, partial

import anthropic
import attrs
import openai
import pydantic
import pytest
import pytz
from langchain_core.messages import HumanMessage
from pydantic_ai.messages import ModelRequest, UserPromptPart

import casstore
from tests.support.commands import resolve
from tests.support.crashing import die, killed
from tests.support.internals import decoded_bytes

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")


def asker(tally, **options):
    @casstore.tool(name="ask", **options)
    def ask(messages, model="small"):
        tally.add("ask")
        return f"answer {tally['ask']}"

    return ask


FRESH = {
    r"messages\.0\.id": (
        lambda text: [HumanMessage(text, id=str(uuid.uuid4()))],
        lambda messages: [message.content for message in messages],
    ),
    r"messages\.0\.parts\.0\.timestamp": (
        lambda text: [ModelRequest([UserPromptPart(text)])],
        lambda messages, model: [model, messages[0].parts[0].content],
    ),
    r"messages\.sent": (
        lambda text: {"text": text, "sent": time.time()},
        lambda *args, **kwargs: args[0]["text"],
    ),
}


@pytest.mark.parametrize("where", FRESH)
def test_fresh_values_are_paid_for_again_with_a_warning_until_there_is_a_key(where, record, tally):
    make, key = FRESH[where]

    def job(then=lambda: None, text="hi", **options):
        with record():
            answer = asker(tally, **options)(make(text))
            then()
            return answer

    killed(job, die)
    with pytest.warns(casstore.ReplayWarning, match=f"'ask'.*{where}.*key=") as caught:
        warnings.simplefilter("ignore", ResourceWarning)  # earlier tests leave event loops
        assert job(lambda: pytest.fail("warn before paying") if not caught else None) == "answer 2"
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="ignore"):
        keyed = job(key=key)
        assert job(key=key, text="bye") != keyed
    paid = tally["ask"]
    assert job(key=key) == keyed
    assert tally["ask"] == paid


def test_a_key_that_is_added_finds_the_calls_logged_without_it(record, tally):
    make, key = FRESH[r"messages\.0\.id"]
    for options in ({}, {"key": key}):
        with record():
            assert asker(tally, **options)(make("hi")) == "answer 1"


def test_an_edited_argument_is_reported_when_the_block_ends(record, tally):
    with record():
        asker(tally)(["hi"])
    with pytest.warns(casstore.ReplayWarning, match=r"messages\.0"), record():
        asker(tally)(["hello"])


def test_new_work_and_a_new_order_bring_no_warning(record, tally):
    for docs in ("ab", "cba", "abcd"):
        with record():
            for doc in docs:
                asker(tally)(doc)
    assert tally["ask"] == 4


def test_a_warning_names_no_path_inside_what_the_contract_hides(record, tally):
    options = {"contract": casstore.Contract(encrypt=["ask.args.messages"]), "key": bytes(32)}
    with record(**options):
        asker(tally)({"ada@example.com": 1})
    with pytest.warns(casstore.ReplayWarning, match="differs in messages. If"), record(**options):
        asker(tally)({"ada@example.com": 2})


def test_arguments_are_still_stored_and_a_key_survives_a_new_store_key(record, path, tally):
    contract = casstore.Contract(drop=["**.key"])
    ask = asker(tally, key=lambda messages: len(messages))
    with record(contract=contract):
        ask("first")
    copy = path.with_name("copy")
    with casstore.open(path) as store, casstore.open(copy, key=bytes(32)) as target:
        assert b"first" in decoded_bytes(store)
        store.copy(target)
    with casstore.open(copy, key=bytes(32), contract=contract) as store, store.record("job"):
        assert ask("other") == "answer 1"


def test_run_call_takes_the_options_of_a_decorated_function(record, tally):
    ask = asker(tally, key=lambda messages, model: [len(messages), model])
    for text in ("first", "other"):
        with record() as run:
            assert run.call("a", ask, text) == "answer 1"
            assert run.call("b", partial(ask, text), model="large") == "answer 2"


def query_class(*fields):
    cls = make_dataclass("Query", [("text", str), *fields])
    cls.__module__, globals()["Query"] = __name__, cls
    return cls


def test_a_field_with_a_default_may_be_added_but_its_value_counts(record, tally):
    with record():
        asker(tally)(query_class()("hi"))
    with record():
        assert asker(tally)(query_class(("limit", int, 10))("hi")) == "answer 1"
        assert asker(tally)(query_class(("limit", int, 10))("bye")) == "answer 2"
    with pytest.warns(casstore.ReplayWarning, match=r"messages\.limit"), record():
        asker(tally)(query_class(("limit", int, 20))("hi"))
        assert asker(tally)(query_class(("limit", int, 20))("bye")) == "answer 3"


def test_a_parameter_with_a_default_may_be_added_but_its_value_counts(record):
    with record() as run:
        run.call("ask", lambda text: "first", "hi")
        run.call("rank", lambda text, top=1: "first", "hi")
    with pytest.warns(casstore.ReplayWarning, match="'rank'.*top"), record() as run:
        assert run.call("ask", lambda text, top=1: "again", "hi") == "first"
        assert run.call("rank", lambda text, top=2: "again", "hi") == "again"


def test_an_effect_whose_id_and_arguments_gained_a_field_does_not_repeat(record, tally):
    pay = casstore.effect(id=lambda order: order, name="pay")(lambda order: tally.add("paid"))
    for fields in ((), [("currency", str, "EUR")]):
        with record():
            pay(query_class(*fields)("inv-42"))
    assert tally["paid"] == 1


@dataclass
class Document:
    text: str
    _words: list = field(default_factory=list, init=False, compare=False)

    @cached_property
    def size(self):
        self._words = self.text.split()
        return len(self._words)


class Page(pydantic.BaseModel):
    text: str
    _words: list = pydantic.PrivateAttr(default_factory=list)

    @cached_property
    def size(self):
        self._words = self.text.split()
        return len(self._words)


@pytest.mark.parametrize("cls", [Document, Page])
def test_a_cache_does_not_count(cls, record, tally):
    filled = cls(text="a b")
    assert filled.size == 2
    for document in (cls(text="a b"), filled):
        with record():
            assert asker(tally)(document) == "answer 1"


def test_classes_and_sentinels_count_by_name(record, tally):
    arguments = [Page, Document, list[Page], openai.NOT_GIVEN, openai.omit, anthropic.NOT_GIVEN]
    for order in (arguments, arguments[::-1]):
        with record():
            answers = {id(argument): asker(tally)(argument) for argument in order}
        assert [answers[id(a)] for a in arguments] == [f"answer {n}" for n in range(1, 7)]


def client_class(**options):
    class Client:
        def __init__(self, region):
            self.region, self.lock = region, threading.Lock()

        @casstore.tool(name="balance", **options)
        def balance(self, account):
            return self.region

    return Client


def test_a_key_on_self_tells_clients_apart(record):
    client = client_class(key=lambda self, account: (self.region, account))
    for regions in (["eu", "us"], ["us", "eu"]):
        with record():
            assert [client(region).balance("ada") for region in regions] == regions


def test_clients_that_nothing_tells_apart_bring_a_warning(record):
    def job(regions):
        with record():
            for client in list(map(client_class(), regions)):
                client.balance("ada")

    job(["eu", "us"])
    with pytest.warns(casstore.ReplayWarning, match="'balance'.*swapped.*key=.*'self'"):
        job(["us", "eu"])


LAZY_JOB = """
import casstore

@casstore.{decorator}
def plan():
    from plans import Plan
    print("ran")
    return Plan("go")

with casstore.open("store") as store, store.record("job"):
    print(plan())
"""


@pytest.mark.parametrize("decorator", ["tool", "effect(id=lambda: 1)"])
def test_a_result_whose_class_is_not_loaded(decorator, tmp_path):
    plans = "import dataclasses\n@dataclasses.dataclass\nclass Plan:\n    step: str\n"
    (tmp_path / "plans.py").write_text(plans)
    (tmp_path / "job.py").write_text(LAZY_JOB.format(decorator=decorator))
    start = partial(subprocess.run, cwd=tmp_path, capture_output=True, text=True)
    first, second = (start([sys.executable, "job.py"]) for _ in range(2))
    assert first.stdout == "ran\nPlan(step='go')\n"
    if decorator == "tool":
        assert second.stdout == first.stdout
        assert "ReplayWarning: 'plan' runs again" in second.stderr
    else:
        assert (second.stdout, "Unserializable" in second.stderr) == ("", True)
        imported = start([sys.executable, "-c", "import plans, job"])
        assert imported.stdout == "Plan(step='go')\n"


def test_an_effects_result_may_have_any_tzinfo(record):
    booked = pytz.timezone("Europe/Oslo").localize(datetime(2026, 7, 1, 9))
    results = iter([booked])
    book = casstore.effect(id=lambda: 1, name="book")(lambda: next(results))
    for _ in range(2):
        with record():
            assert book().isoformat() == booked.isoformat()


def test_an_effects_result_that_cannot_be_stored_is_not_lost(record, path, tally):
    receipt = threading.Lock()
    book = casstore.effect(id=lambda: 1, name="book")(lambda: tally.add("booked") or receipt)
    with pytest.raises(casstore.Unserializable, match="casstore resolve job") as caught, record():
        book()
    assert caught.value.result is receipt
    resolve(path, "job", "book:1", applied=True, result="receipt 7")
    with record():
        assert book() == "receipt 7"
    assert tally["booked"] == 1


def test_inputs_that_differ_only_in_a_plain_id_bring_no_warning(record, tally):
    for numbers in ([2], [1, 2]):
        with record():
            for number in numbers:
                asker(tally)({"id": number})
    assert tally["ask"] == 2


@attrs.define
class Api:
    key: str


def test_a_default_that_the_first_release_left_out_stays_out(record, path):
    api = Api("sk-canary")
    with record() as run:
        run.call("ask", lambda prompt, api=api: "answer", "hi")
    with casstore.open(path) as store:
        assert b"sk-canary" not in decoded_bytes(store)
