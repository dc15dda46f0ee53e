"""Seeded sequences of operations give the same answers as LangGraph's in-memory saver."""

import datetime
import uuid
from random import Random

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

import casstore
from casstore.langgraph import CasstoreSaver

from .graphs import checkpoint

THREADS, LANES, CHANNELS = ["a", "b"], ["", "", "", "sub:1"], ["x", "y", "a:b"]
SPECIAL = ["__error__", "__interrupt__", "__resume__"]


class Operations:
    def __init__(self, seed):
        self.random = Random(seed)
        self.keys = [self.new_key()]
        self.versions = 0

    def new_key(self):
        return f"{self.random.randrange(10_000):04}"  # so not in the order of writing

    def value(self):
        number = self.random.randrange(5)
        return self.random.choice(
            [
                None,
                number,
                b"=\x94\xc4S\x92",  # looks like the start of casstore's own extensions
                bytearray(number),
                {number: "int key", "email": "e", (1, 2): {uuid.UUID(int=number)}},
                datetime.datetime(2026, 1, 1 + number),
                [AIMessage(str(n) * 300, id=str(n)) for n in range(number)],
            ]
        )

    def config(self, *, key=True):
        choice = self.random.choice
        scope = {"thread_id": choice(THREADS), "checkpoint_ns": choice(LANES)}
        return {"configurable": scope | ({"checkpoint_id": choice(self.keys[-6:])} if key else {})}

    def put(self):
        random, config = self.random, self.config(key=self.random.random() < 0.9)
        key = random.choice(self.keys[-6:]) if random.random() < 0.2 else self.new_key()
        self.keys.append(key)
        if config["configurable"].get("checkpoint_id", "") >= key:
            del config["configurable"]["checkpoint_id"]  # a cycle would hang the in-memory saver
        values = {name: self.value() for name in CHANNELS if random.random() < 0.4}
        self.versions += 1
        versions = dict.fromkeys(CHANNELS, self.versions)
        saved = checkpoint(key, **values) | {"channel_versions": versions}
        if random.random() < 0.2:
            saved["unknown"] = {"kept": [1]}
        metadata = {"source": "loop", "step": random.randrange(3), "user": random.choice("uv")}
        return lambda saver: saver.put(config, saved, metadata, versions)

    def put_writes(self):
        config, task = self.config(), self.random.choice("pqr")
        names = self.random.choices(CHANNELS * 2 + SPECIAL, k=self.random.randrange(4))
        writes, path = [(name, self.value()) for name in names], self.random.choice(["", "1", "2"])
        return lambda saver: saver.put_writes(config, writes, task, path)

    def get_tuple(self):
        config = self.config(key=self.random.random() < 0.7)
        return lambda saver: saver.get_tuple(config)

    def list(self):
        random, config = self.random, self.config(key=self.random.random() < 0.1)
        options = {
            "filter": random.choice([None, {"step": 1}, {"user": "u", "absent": None}]),
            "before": random.choice([None, self.config()]),
            "limit": random.choice([None, 0, 1, 3]),
        }
        return lambda saver: list(saver.list(config, **options))

    def history(self):
        config, channels = self.config(), self.random.sample(CHANNELS, self.random.randrange(3))
        return lambda saver: saver.get_delta_channel_history(config=config, channels=channels)

    def delete(self):
        name = self.random.choice(THREADS)
        return lambda saver: saver.delete_thread(name)

    def next(self):
        kinds = [self.put, self.put_writes, self.get_tuple, self.list, self.history, self.delete]
        return self.random.choices(kinds, [300, 400, 150, 40, 100, 1])[0]()


def compare(store, seed, count):
    ours, theirs, operations = CasstoreSaver(store), InMemorySaver(), Operations(seed)
    for _ in range(count):
        operation = operations.next()
        assert operation(ours) == operation(theirs)

    def order(found):
        scope = found.config["configurable"]
        return scope["checkpoint_id"], scope["checkpoint_ns"], scope["thread_id"]

    expected = sorted(theirs.list(None), key=order, reverse=True)
    assert list(ours.list(None)) == expected
    assert list(ours.list({"configurable": {"thread_id": "a"}})) == [
        found for found in expected if order(found)[2] == "a"
    ]
    assert store.verify().ok


def test_agrees_with_the_in_memory_saver(any_store):
    compare(any_store, 0, 800)


def test_agrees_under_a_contract_that_reaches_everywhere(path):
    contract = casstore.Contract(encrypt=["**.email", "y"], drop=["**.absent"])
    with casstore.open(path, contract=contract, key=bytes(32)) as store:
        compare(store, 2, 600)
