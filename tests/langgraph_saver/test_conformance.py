import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from casstore.langgraph import CasstoreSaver


def test_all_81_conformance_tests_pass(location):
    @checkpointer_test(name="casstore")
    async def new_saver():
        async with CasstoreSaver(location) as saver:
            yield saver

    results = asyncio.run(validate(new_saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
