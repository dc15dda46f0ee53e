"""Pydantic AI's own suite for durable engines."""

import gc

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from casstore.pydantic_ai import CasstoreDurability


@pytest.fixture(autouse=True, scope="module")
def without_garbage():
    """An SDK client that an earlier test left would close itself in this loop, and fail a case."""
    gc.collect()


class Engine:
    name = "casstore"

    def __init__(self, store):
        self.store = store

    def durability(self):
        return CasstoreDurability()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self.record()

    async def recover(self, run, *, after=None):
        """A recovery from the whole log is strict, so it fails if anything would run again."""
        if after is None:
            async with self.store.replay(run.id):
                return self.report((await self.agent.run(self.prompt)).output)
        self.store.run(run.id).forget(*self.calls("done")[after:])
        return await self.record()

    async def record(self):
        async with self.store.record("job"):
            return self.report((await self.agent.run(self.prompt)).output)

    def calls(self, status):
        return list(self.store.run("job").calls(status=status))

    def report(self, output):
        units, failed = ([call.name for call in self.calls(s)] for s in ("done", "error"))
        return EngineRun("job", output, units, failed=failed)


class TestCasstore(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, store):
        return Engine(store)
