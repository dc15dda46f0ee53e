"""A job is killed, the store is redacted, and the job goes on in a new process."""

import hashlib
import json
import uuid
from contextlib import suppress
from urllib.parse import quote

import pytest

import casstore
from tests.secrets.stored import KEY
from tests.support.crashing import die, in_child, killed

from .support import ANN, BOB, erase, stored_bytes

CAT = "cat.m9Jd@example.com"
PEOPLE = [BOB, ANN, CAT]
IDS = {
    "the text": lambda to, note: to,
    "its hash": lambda to, note: hashlib.sha256(to.encode()).hexdigest(),
}


def job(path, tally, source, *, kill=False, id=IDS["the text"], people=PEOPLE, **options):
    @casstore.tool(key=lambda who: who)
    def greeting(who, request_id):
        tally.add("greeting")
        return f"Dear {who}"

    @casstore.tool
    def letter(who, start):
        tally.add("letter")
        return f"{start}, welcome"

    @casstore.effect(id=id)
    def send(to, note):
        tally.add(f"send {to}")
        return {"sent": note}

    with casstore.open(path, **options) as store, store.record("job") as run:
        state = run.resume({"people": people, "done": []})
        for who in (state["people"] if source == "state" else people)[len(state["done"]) :]:
            receipt = send(who, letter(who, greeting(who, uuid.uuid4().hex)))
            if kill and who == ANN:
                die()
            state["done"].append(receipt["sent"])
            run.save(state)
        return state


def redact(path, **options):
    with casstore.open(path, **options) as store:
        return erase(store, path)


ONCE_EACH = {"greeting": 3, "letter": 3} | {f"send {who}": 1 for who in PEOPLE}


@pytest.mark.parametrize("id", IDS)
@pytest.mark.parametrize("source", ["state", "input"])
def test_nothing_repeats_whether_the_job_gives_the_marker_or_the_text(path, tally, source, id):
    killed(job, path, tally, source, kill=True, id=IDS[id])
    assert redact(path).calls == 3
    state = in_child(job_with_id, path, tally, source, id)
    assert tally.counts() == ONCE_EACH
    assert state["done"] == [f"Dear {who}, welcome" for who in state["people"]]
    assert ANN not in state["people"]


def job_with_id(path, tally, source, id):
    return job(path, tally, source, id=IDS[id])


@pytest.mark.parametrize("key", [KEY, None], ids=["with the key", "without"])
@pytest.mark.parametrize("source", ["state", "input"])
def test_an_effect_with_sealed_arguments_does_not_repeat(path, tally, source, key):
    options = {"contract": casstore.Contract(encrypt=["send.args"]), "key": KEY}
    killed(job, path, tally, source, kill=True, **options)
    with casstore.open(path, key=key) as store:
        assert bool(store.redact(ANN).unreached) == (key is None)
    in_child(job, path, tally, source, **options)
    assert tally.counts() == ONCE_EACH


def test_another_person_never_gets_a_redacted_result(path, tally):
    killed(job, path, tally, "input", kill=True)
    redact(path)
    state = in_child(job, path, tally, "input", people=[BOB, CAT])
    assert state["done"] == [f"Dear {BOB}, welcome", f"Dear {CAT}, welcome"]
    assert tally.counts() == ONCE_EACH


def test_a_text_that_came_back_gets_its_marker_again(store, path, tally):
    send = casstore.effect(id=lambda to: to, name="send")(lambda to: tally.add("send"))
    markers = []
    for _ in range(2):
        with store.record("job") as run:
            send(ANN)
            run.save({"to": ANN})
        erase(store, path)
        markers.append(store.run("job").restore()["to"])
    store.run("job").fork("fork")
    with store.record("fork"):
        send(markers[1])
    assert (len(set(markers)), tally["send"]) == (1, 1)


def test_an_effect_with_other_arguments_is_still_refused(store, path):
    pay = casstore.effect(id=lambda to: to, name="pay")(lambda to, cents: cents)
    with store.record("job"):
        pay(ANN, 500)
    erase(store, path)
    with pytest.raises(casstore.EffectMismatch, match="'cents';"), store.record("job"):
        pay(ANN, 900)


def test_an_id_that_the_job_computes_from_the_text_stops_it(store, path, tally):
    pay = casstore.effect(id=lambda invoice: invoice, name="pay")(
        lambda invoice, to: tally.add("pay")
    )

    def attempt():
        with suppress(TimeoutError), store.record("job") as run:
            to = run.resume({"to": ANN})["to"]
            if not run.latest():
                run.save({"to": to})
            pay(to[:3], to)
            raise TimeoutError

    attempt()
    erase(store, path)
    with pytest.raises(casstore.EffectMismatch, match="computed from a text"):
        attempt()
    assert tally["pay"] == 1


def test_an_effect_in_doubt_stays_so_and_can_be_resolved(store, path, tally):
    @casstore.effect(id=lambda to: to)
    def send(to):
        tally.add("send")
        raise ConnectionError(f"no reply for {to}")

    with pytest.raises(ConnectionError), store.record("job") as run:
        run.save({"to": ANN})
        send(ANN)
    erase(store, path)
    marker = store.run("job").restore()["to"]
    for who in (ANN, marker):
        with pytest.raises(casstore.InDoubt), store.record("job"):
            send(who)
    store.run("job").resolve(f"send:{marker}", result="sent")
    for who in (ANN, marker):
        with store.record("job"):
            assert send(who) == "sent"
    assert tally["send"] == 1


def test_a_question_keeps_its_answer_under_both_names(store, path):
    with pytest.raises(casstore.Waiting), store.record("job") as run:
        run.save({"to": ANN})
        run.ask(f"refund {ANN}", {"to": ANN})
    erase(store, path)
    marker = store.run("job").restore()["to"]
    assert [info.waiting_for for info in store.runs()] == [(f"refund {marker}",)]
    store.run("job").answer(f"refund {marker}", True)
    for who in (marker, ANN):
        with store.record("job") as run:
            assert run.ask(f"refund {who}", {"to": who}) is True


def test_a_text_that_a_stream_gave_in_pieces_is_replaced(store, tally):
    @casstore.tool
    def tokens(as_dicts):
        tally.add("tokens")
        for piece in ("Mail a", ANN[1:5], ANN[5:], "é."):
            yield {"delta": piece} if as_dicts else piece

    for _ in range(2):
        with store.record("job"):
            texts = "".join(tokens(False)), "".join(item["delta"] for item in tokens(True))
        store.redact(ANN)
    assert texts[0] == texts[1]
    assert (texts[0][:14], texts[0][-2:], tally["tokens"]) == ("Mail redacted-", "é.", 2)


def test_a_run_that_is_being_recorded_is_left_and_reported(store):
    with store.record("job") as run:
        run.save({"to": ANN})
        [finding] = store.redact(ANN).unreached
        assert (finding.run, "stop its job" in finding.problem) == ("job", True)
        run.save({"to": BOB})


def test_a_run_keeps_its_name_and_is_reported(store):
    store.run(f"chat {ANN}").save({"to": ANN})
    [finding] = store.redact(ANN).unreached
    assert (finding.run, "delete the run" in finding.problem) == (f"chat {ANN}", True)
    assert store.run(f"chat {ANN}").restore() != {"to": ANN}


def redact_until(path, commits):
    with casstore.open(path) as store:
        backend, left = store._engine.backend, [commits]
        commit = backend.commit

        def commit_or_die(*arguments):
            left[0] -= 1
            (die if left[0] < 0 else lambda: commit(*arguments))()

        backend.commit, backend.sweep = commit_or_die, lambda tighten: die()
        store.redact(ANN)


@pytest.mark.parametrize("commits", [0, 1, 2, 100])
def test_a_redaction_that_was_killed_can_be_run_again(path, tally, commits):
    killed(job, path, tally, "state", kill=True)
    with casstore.open(path) as store:
        for name in "az":
            store.run(name).save({"to": ANN})
    killed(redact_until, path, commits)
    with casstore.open(path) as store:
        assert store.verify().ok
        store.redact(ANN)
    assert ANN.encode() not in stored_bytes(path)[0]
    in_child(job, path, tally, "state")
    assert tally.counts() == ONCE_EACH


ZOE = "Zoë.Müller@example.com"
FORMS = {
    "a URL": quote,
    "JSON": lambda who: json.dumps({"to": who, "cc": who}),
    "beside another person": lambda who: f"{who}>{BOB}",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", ["state", "input"])
@pytest.mark.parametrize("saves", [False, True])
def test_nothing_repeats_for_a_text_inside_another(store, tally, form, source, saves):
    @casstore.tool
    def order(address):
        return uuid.uuid4().hex

    @casstore.effect(id=lambda key, address: key)
    def send(key, address):
        tally.add("send")

    def work():
        with store.record("job") as run:
            state = run.resume({"who": ZOE})
            if not run.latest():
                run.save(state)
            address = FORMS[form](state["who"] if source == "state" else ZOE)
            send(address, address)
            send("fixed" if saves else order(address), address)
            if saves:
                run.save(state)

    work()
    assert store.redact(ZOE).unreached == store.redact(BOB).unreached == []
    work()
    assert tally["send"] == 2
