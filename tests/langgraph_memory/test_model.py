"""`CasstoreStore` answers as `InMemoryStore` does, and so does its nightly copy."""

import asyncio

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import casstore
from casstore.langgraph import CasstoreStore

LONG = "x" * 190  # with this, a name no longer fits in a key
ALL = 1000

labels = st.sampled_from(["a", "a", "a", "b", "b", "a-1", "a b", "#", "%23", "é", LONG])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
prefixes = st.lists(labels, max_size=2).map(tuple)
keys = st.sampled_from(["k", "l", "", "#", "/notes/a.md", LONG + "1", LONG + "2"])
numbers = st.sampled_from([0, 1, 2, 1.5, True, "1"])
anything = st.sampled_from([None, 1, "a", "long " * 200, [1, 2], (1, 2), {"x": 1}, {"x": [1]}])
values = st.fixed_dictionaries({"n": numbers}, optional={"v": anything, "w": anything})
orderings = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1)
equalities = st.dictionaries(st.sampled_from(["$eq", "$ne"]), anything, min_size=1)
nested = st.sampled_from([{}, {"x": {"$ne": 1}}, {"y": None}, [{"$gte": 1}, 2]])
filters = st.fixed_dictionaries(
    {}, optional={"n": numbers | orderings, "v": anything | equalities | nested}
)
paths = st.lists(labels | st.just("*"), min_size=1, max_size=2).map(tuple)
conditions = st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), paths)
limits, offsets = st.sampled_from([0, 1, 2, 5, ALL, ALL]), st.sampled_from([0, 0, 1, 3])

puts = st.builds(PutOp, namespaces, keys, values, st.none(), st.sampled_from([None, None, 10, 25]))
searches = st.builds(SearchOp, prefixes, filters, limits, offsets, st.none(), st.booleans())
listings = st.builds(
    ListNamespacesOp,
    st.lists(conditions, max_size=2).map(tuple),
    st.none() | st.integers(0, 3),
    limits,
    offsets,
)


def plain(result):
    """With `repr`, a tuple differs from a list, and 1 from True."""
    if isinstance(result, list):
        return list(map(plain, result))
    if result is None or isinstance(result, tuple):
        return result
    return type(result), result.namespace, result.key, repr(result.value)


class Machine(RuleBasedStateMachine):
    def __init__(self, new_location, clock):
        super().__init__()
        self.location, self.clock = new_location(), clock
        self.memories, self.backup = CasstoreStore(self.location), casstore.open(new_location())
        self.puts = {}  # the last of each address, with the minute of its last use
        self.addresses = [(("a",), "k")]

    def oracle(self):
        """It lists in order of insertion, keeps empty namespaces and has no TTL; so it is fresh."""
        oracle, now = InMemoryStore(), self.clock.minutes
        for _, (op, used) in sorted(self.puts.items()):
            if op.value is not None and (op.ttl is None or now < used + op.ttl):
                oracle.batch([op])
        return oracle

    def apply(self, ops, *, is_async=False):
        expected = [self.oracle().batch([op])[0] for op in ops]
        found = asyncio.run(self.memories.abatch(ops)) if is_async else self.memories.batch(ops)
        assert plain(found) == plain(expected)
        for op, result in zip(ops, expected, strict=True):
            if result and getattr(op, "refresh_ttl", False):
                for item in result if isinstance(result, list) else [result]:
                    self.use(self.puts[item.namespace, item.key][0])
        for op in ops:
            if isinstance(op, PutOp):
                self.use(op)
                self.addresses.append(op[:2])

    def use(self, put):
        self.puts[put[:2]] = put, self.clock.minutes

    def known_ops(self):
        """A get, an overwrite or a delete of what has been put."""
        builders = (
            st.builds(GetOp, st.none(), st.none(), st.booleans()),
            puts,
            st.just(PutOp(None, None, None)),
        )
        return st.builds(
            lambda op, at: op._replace(namespace=at[0], key=at[1]),
            st.one_of(builders),
            st.sampled_from(self.addresses),
        )

    @initialize(ops=st.lists(puts, min_size=6, max_size=12))
    def fill(self, ops):
        self.apply(ops)

    @rule(op=puts)
    def put(self, op):
        self.apply([op])

    @rule(data=st.data())
    def get_overwrite_or_delete(self, data):
        self.apply([data.draw(self.known_ops())])

    @rule(ops=st.lists(searches, min_size=3, max_size=6))
    def search(self, ops):
        self.apply(ops)

    @rule(ops=st.lists(listings, min_size=3, max_size=6))
    def list_namespaces(self, ops):
        self.apply(ops)

    @rule(data=st.data(), is_async=st.booleans())
    def mixed_batch(self, data, is_async):
        ops = st.lists(self.known_ops() | puts | searches | listings, min_size=2, max_size=8)
        self.apply(data.draw(ops), is_async=is_async)

    @rule()
    def wait(self):
        self.clock.minutes += 7

    @rule()
    def reopen(self):
        self.memories.close()
        self.memories = CasstoreStore(self.location)

    @rule(policy=st.sampled_from([{}, {"keep_last": 1}, {"keep_last": 5}, {"keep_within": "1d"}]))
    def gc(self, policy):
        self.memories.store.gc(**policy)
        assert all(run.steps <= 1 for run in self.memories.store.runs())

    @rule(collects=st.booleans())
    def copy(self, collects):
        self.memories.store.copy(self.backup)
        if collects:
            self.backup.gc()
        everything = [SearchOp((), limit=ALL, refresh_ttl=False)]
        expected = plain(self.oracle().batch(everything))
        assert plain(CasstoreStore(self.backup).batch(everything)) == expected

    def teardown(self):
        with self.memories, self.backup:
            self.copy(collects=False)
            assert self.memories.store.verify().ok
            assert self.backup.verify().ok
            self.memories.store.gc(idle=0)
            self.apply([SearchOp((), limit=ALL), ListNamespacesOp(limit=ALL)])


def test_it_behaves_as_the_in_memory_store(new_location, clock):
    limited = settings(max_examples=12, stateful_step_count=30)
    run_state_machine_as_test(lambda: Machine(new_location, clock), settings=limited)
