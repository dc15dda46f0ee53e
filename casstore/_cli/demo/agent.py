"""The demo's agent. Its tools are requests to the parent process, which counts them."""

import json
import sys
from typing import Any

import casstore

DOCUMENTS = 400
BATCH = 4
PAYS_AFTER = 262  # between two snapshots, so that only the log can remember the payment


def request(*words: object) -> Any:
    print(json.dumps(words), flush=True)
    return json.loads(input())


@casstore.tool
def extract(document: int) -> Any:
    return request("extract", document)


@casstore.effect(id=lambda invoice: invoice)
def pay(invoice: str, cents: int) -> Any:
    return request("pay", invoice, cents)


def work(store: casstore.Store, name: str) -> None:
    with store.record(name) as run:
        state = run.resume({"invoices": []})
        invoices = state["invoices"]
        for document in range(len(invoices) + 1, DOCUMENTS + 1):
            invoices.append(extract(document))
            if document == PAYS_AFTER:
                state["receipt"] = pay(invoices[-1]["number"], invoices[-1]["cents"])
            if document % BATCH == 0:
                run.save(state, label=f"{document} documents")


if __name__ == "__main__":
    try:
        location, name = json.loads(input())  # not in the arguments, as a URL may hold a password
        with casstore.open(location) as opened:
            work(opened, name)
    except (casstore.Error, EOFError) as error:
        sys.exit(str(error))
