"""Runs of plain snapshots: every kind of row, chunk and edit, forks, thinning and sealing."""

import hashlib

import pytest

import casstore
from tests.values.same import assert_same

from . import OLD_KEY, opened

CONTRACT = casstore.Contract(
    allow=["messages", "profile"], encrypt=["messages", "profile.email"], drop=["**.api_key"]
)
LONG_NAME = "a long name, " * 30
CHAT_STEPS, BULKY_STEPS, THINNED_STEPS, SEALED_STEPS, FORKED_AT = 120, 204, 30, 6, 50


def noise(seed, size):
    return hashlib.shake_128(str(seed).encode()).digest(size)


def chat(step):
    """Appends, an edit, a sliding window, fields that come and go, and a change of order."""
    messages = [f"message {n}: {noise(n, 8).hex()} {'word ' * 20}" for n in range(step + 1)]
    if step >= 20:
        messages[3] = "edited"
    state = {"messages": messages[max(0, step - 100) :], "step": step}
    if step % 10 == 5:
        state["extra"] = (step,)
    return dict(reversed(state.items())) if step % 25 == 24 else state


def bulky(step):
    """Raw and compressed chunks, and enough passing noise to spill the closed row into chunks."""
    state = {"raw": noise("raw", 17_000), "text": "line\n" * 9000, "passing": noise(step, 330)}
    return state | {"staying": noise("staying", 600)} if step > 110 else state


def wide():
    """One row that names over 255 chunks."""
    return {f"field {n}": f"{n:04}" * 4200 for n in range(260)}


def sealed(step):
    messages = [f"private {n} {'x' * 300}" for n in range(step + 1)]
    return {"messages": messages, "profile": {"name": "n", "email": "n@example.com"}}


def write_before_gc(location):
    with opened(location) as store:
        for step in range(THINNED_STEPS):
            store.run("thinned").save(chat(step) | {"text": "kept\n" * 9000})
        store.gc(keep_last=3, keep_every=10, run="thinned")


def write(location):
    with opened(location) as store:
        for step in range(CHAT_STEPS - 5):
            store.run("chat").save(chat(step), label=f"label {step}" if step % 40 == 0 else None)
        for step in range(BULKY_STEPS):
            store.run("bulky").save(bulky(step))
        store.run("chat").fork("fork", at=FORKED_AT).update({"step": "forked"})
        store.run(LONG_NAME).save(wide())
    with opened(location) as store:  # a new writer starts a new frame in the open segment
        for step in range(CHAT_STEPS - 5, CHAT_STEPS):
            store.run("chat").save(chat(step))
    for step in range(SEALED_STEPS):
        state = sealed(step)
        state["profile"]["api_key"] = "never stored"
        old = step < 3 and casstore.open(location, contract=CONTRACT, key=OLD_KEY)
        with old or opened(location, CONTRACT) as store:
            store.run("sealed").save(state, label=casstore.Secret("private label"))


def check(location):
    with opened(location) as store:
        run = store.run("chat")
        labels = {snap.step: snap.label for snap in run.history() if snap.label}
        assert labels == {0: "label 0", 40: "label 40", 80: "label 80"}
        for step in range(CHAT_STEPS):
            assert_same(run.restore(step), chat(step))
        assert run.save(chat(CHAT_STEPS)).step == CHAT_STEPS
        assert_same(run.restore(), chat(CHAT_STEPS))

        for step in range(BULKY_STEPS):
            assert store.run("bulky").restore(step) == bulky(step)
        assert store.run("fork").restore() == chat(FORKED_AT) | {"step": "forked"}
        assert store.run(LONG_NAME).restore() == wide()

        kept = [snap.step for snap in store.run("thinned").history()]
        assert kept == [0, 10, 20, 27, 28, 29]
        for step in kept:
            assert store.run("thinned").restore(step) == chat(step) | {"text": "kept\n" * 9000}

        with pytest.raises(casstore.ContractViolation):
            store.run("sealed").save({})  # the run remembers its contract
    with casstore.open(location) as store, pytest.raises(casstore.MissingKey):
        store.run("sealed").restore()
    with opened(location, CONTRACT) as store:
        run = store.run("sealed")
        assert [run.restore(n) for n in range(SEALED_STEPS)] == [*map(sealed, range(SEALED_STEPS))]
        assert {snap.label.get_secret_value() for snap in run.history()} == {"private label"}
        assert run.save(sealed(SEALED_STEPS)).step == SEALED_STEPS
