"""Jobs as users write them. Each opens the store itself, so that it can run in a new process."""

import casstore
from tests.support.crashing import die


def tools_for(tally, version=None):
    @casstore.tool
    def read(doc):
        tally.add("read")
        return f"text of {doc}"

    @casstore.tool(version=version)
    def classify(text):
        tally.add("classify")
        is_tenth = text.endswith("0")
        return f"{text} is {'urgent' if version and is_tenth else 'plain'}"

    @casstore.tool
    def summarize(verdict):
        tally.add("summarize")
        return verdict.upper()

    @casstore.effect(id=lambda invoice: invoice)
    def pay(invoice, cents):
        tally.add("pay")
        return {"receipt": invoice}

    return read, classify, summarize, pay


def process(run, tally, docs, version=None, dies_at=None):
    read, classify, summarize, pay = tools_for(tally, version)
    state = run.resume({"done": {}})
    for doc in map(str, range(docs)):
        if doc not in state["done"]:
            state["done"][doc] = summarize(classify(read(doc)))
            if doc == dies_at:
                die()
            run.save(state)
    pay("inv-1", docs)
    return state


def batch(location, tally, docs, *, from_start=False, **changes):
    with casstore.open(location) as store, store.record("job", from_start=from_start) as run:
        return process(run, tally, docs, **changes)
