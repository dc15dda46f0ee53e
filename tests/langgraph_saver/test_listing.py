"""A filter over all threads gives what a look at every checkpoint would, and reads far less."""

import datetime
from random import Random

import pytest

import casstore
from bench import langgraph_server
from casstore.langgraph import CasstoreSaver
from casstore.testing import assert_contract

from .graphs import checkpoint, thread

DAY = datetime.date(2026, 1, 1)
USERS = ["ada-4111", "bob-4111", 1, 1.0, True, None, [1], {"a": 1}, DAY, 2**70, "\ud800"]
FILTERS = [
    *({"user_id": user} for user in [*USERS, "nobody"]),
    *({"step": 2}, {"step": 1, "user_id": "ada-4111"}, {"absent": 1}, {"writes": 1}),
]
LOOKALIKE = b"\x92\xc4\x0c__metadata__\xc4\x03\xc1\xc1\xc1"


def add(saver, random, count):
    for _ in range(count):
        name = random.choice("abcd")
        metadata = {"step": random.randrange(3)}
        if random.random() < 0.8:
            metadata["user_id"] = random.choice(USERS[: 2 if name < "c" else None])
        if name == "d":
            metadata["long"] = "x" * random.choice([1, 600, 5000])
        saved = checkpoint(f"{random.randrange(500):03}", x=LOOKALIKE)
        saver.put(thread(name, checkpoint_ns=random.choice(["", "sub"])), saved, metadata, {})


def check(saver):
    everything = list(saver.list(None))
    for wanted in FILTERS:
        expected = [c for c in everything if all(c.metadata.get(k) == wanted[k] for k in wanted)]
        assert list(saver.list(None, filter=wanted)) == expected, wanted


@pytest.mark.parametrize("rule", ["other", "user_id", "__metadata__"])
@pytest.mark.filterwarnings("ignore:the rule .* never matched")
def test_a_filter_stays_right_while_others_write_thin_and_delete(path, rule):
    options = {"contract": casstore.Contract(encrypt=[rule]), "key": bytes(32)}
    with casstore.open(path, **options) as ours, casstore.open(path, **options) as theirs:
        reader, writer, random = CasstoreSaver(ours), CasstoreSaver(theirs), Random(0)
        for change in (
            lambda: add(writer, random, 5),
            lambda: add(writer, random, 420),
            lambda: theirs.gc(keep_last=3),
            lambda: (writer.delete_thread("a"), add(writer, random, 20)),
        ):
            change()
            check(reader)
        if rule != "other":
            assert_contract(ours, canaries=USERS[:2])


def test_a_filter_works_on_every_backend(any_store):
    add(saver := CasstoreSaver(any_store), Random(1), 30)
    check(saver)


def test_only_threads_that_match_or_have_changed_are_read_again(spied, backend):
    saver, read, keys = CasstoreSaver(spied), backend.read, set()
    for name in "abc":
        saver.put(thread(name, user_id=name), checkpoint("0"), {}, {})
    assert list(saver.list(None, filter={"user_id": "nobody"})) == []
    saver.put(thread("c", user_id="c"), checkpoint("1"), {}, {})
    backend.read = lambda key, *rest: keys.add(key) or read(key, *rest)
    assert len(list(saver.list(None, filter={"user_id": "a"}))) == 1
    assert keys == {b"ra", b"rc"}


def test_a_filter_on_sealed_metadata_needs_the_key(path):
    contract = casstore.Contract(encrypt=["user_id"])
    with casstore.open(path, contract=contract, key=bytes(32)) as store:
        CasstoreSaver(store).put(thread(user_id="ada"), checkpoint("0"), {}, {})
    with CasstoreSaver(path) as saver, pytest.raises(casstore.MissingKey):
        list(saver.list(None, filter={"user_id": "ada"}))


def test_the_benchmark_runs(tmp_path):
    langgraph_server.main(["--threads=3", "--steps=2", "--rounds=1", f"--out={tmp_path}"])
    assert "newly opened" in (tmp_path / "langgraph_server.md").read_text()
