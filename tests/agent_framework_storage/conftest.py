import asyncio
import inspect

import pytest

from casstore.agent_framework import CasstoreCheckpointStorage


@pytest.fixture
def storage(store):
    return CasstoreCheckpointStorage(store)


@pytest.fixture
def any_storage(any_store):
    return CasstoreCheckpointStorage(any_store)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs this folder's `async def` tests."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    names = inspect.signature(test).parameters
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True
