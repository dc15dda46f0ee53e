import itertools
import random
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from blake3 import blake3

import casstore
from casstore import Contract, Secret
from casstore._secrets.sealing import _split
from casstore._values.encode import Encoder
from casstore._values.tree import Tagged
from tests.support.internals import decoded_bytes, save_unchecked, stored_values
from tests.values.same import assert_same
from tests.values.samples import Message, Plain

from .stored import KEY, OTHER_KEY, raw_bytes, stored_trees

CANARY = "canary-7f3a"
CONTRACT = Contract(encrypt=["email", "messages", "rows.1", "users.*.ssn"], drop=["**.api_key"])


@pytest.fixture
def sealing(path):
    with casstore.open(path, contract=CONTRACT, key=KEY) as store:
        yield store


def messages(count, size=300):
    chance = random.Random(0)
    return [{"role": "user", "text": chance.randbytes(size)} for _ in range(count)]


@pytest.mark.parametrize(
    "marked",
    [
        Secret(CANARY),
        [Plain(Secret({CANARY: (1, Secret(2))}))],
        Message(text=pydantic.SecretStr(CANARY)),
        {1: pydantic.SecretBytes(CANARY.encode())},
        {Secret(CANARY): "as a key"},
    ],
)
def test_a_marked_secret_is_sealed_wherever_it_sits_or_refused(path, store, marked):
    with pytest.raises(casstore.MissingKey, match="'x") as caught:
        store.run("r").save({"x": marked})
    assert CANARY not in str(caught.value) and list(store.runs()) == []
    with casstore.open(path, key=KEY) as keyed:
        keyed.run("r").save({"x": marked})
        assert_same(keyed.run("r").restore(), {"x": marked})
    assert CANARY.encode() not in decoded_bytes(store)


def test_a_secret_never_prints(sealing):
    secret = Secret(CANARY)
    assert CANARY not in f"{secret} {secret!r} {[Plain(secret)]}"
    assert secret.get_secret_value() == CANARY
    for state in ({"x": Secret({CANARY: threading.Lock()})}, {"email": {CANARY: [object()]}}):
        with pytest.raises(casstore.Unserializable, match=f"'{next(iter(state))}'") as caught:
            sealing.run("r").save(state)
        assert CANARY not in "".join(traceback.format_exception(caught.value))


def test_diff_masks_unless_asked(sealing, store):
    run = sealing.run("r")
    run.save({"email": "old", "users": [], "messages": ["same"]})
    run.save({"email": CANARY, "users": [{"ssn": CANARY}], "messages": ["same"]})
    for changes in (run.diff(0, 1), store.run("r").diff(0, 1)):
        assert [(change.path, change.new) for change in changes] == [
            ("email", "<sealed>"),
            ("users.0", {"ssn": "<sealed>"}),
        ]
    assert [change.new for change in run.diff(0, 1, reveal=True)] == [CANARY, {"ssn": CANARY}]
    with pytest.raises(casstore.MissingKey):
        store.run("r").diff(0, 1, reveal=True)


@pytest.mark.parametrize(
    ("rules", "label", "with_key", "without"),
    [
        ({"encrypt": ["__label__"]}, CANARY, CANARY, "<sealed>"),
        ({"encrypt": ["**"]}, CANARY, CANARY, "<sealed>"),
        ({"drop": ["__label__"]}, CANARY, None, None),
        ({}, Secret(CANARY), Secret(CANARY), "<sealed>"),
    ],
)
def test_a_label_is_covered(path, store, rules, label, with_key, without):
    with casstore.open(path, contract=Contract(**rules), key=KEY) as keyed:
        assert CANARY not in repr(keyed.run("r").save({}, label=label))
        assert next(keyed.run("r").history()).label == with_key
    assert next(store.run("r").history()).label == without
    assert CANARY.encode() not in decoded_bytes(store)


@pytest.mark.parametrize("key", [None, OTHER_KEY])
def test_without_the_right_key_only_unsealed_fields_restore(location, key):
    with casstore.open(location, contract=CONTRACT, key=KEY) as store:
        store.run("r").save({"email": CANARY, "n": 1})
    with casstore.open(location, contract=CONTRACT, key=key) as store:
        with pytest.raises(casstore.MissingKey, match="'email'"):
            store.run("r").restore()
        assert store.run("r").restore(fields=["n"]) == {"n": 1}
        store.run("r").fork("fork").update({"n": 2})
    with casstore.open(location, key=KEY) as store:
        assert store.run("fork").restore() == {"email": CANARY, "n": 2}


def test_a_rule_that_matches_needs_a_key(path):
    with casstore.open(path, contract=CONTRACT) as store:
        store.run("r").save({"n": 1})
        with pytest.raises(casstore.MissingKey, match="'email'"):
            store.run("r").save({"email": CANARY})


def plant(store, trees):
    """Write a step with valid digests around the contract, as anyone with the files could."""
    values = {name: Encoder().encode(tree) for name, tree in trees.items()}
    save_unchecked(store, "r", values, CONTRACT)


def changed(sealed, index, change):
    payload = list(sealed.payload)
    payload[index] = change(payload[index])
    return Tagged(sealed.tag, payload)


def with_parts(sealed, choose):
    def rearranged(stream):
        return b"".join(len(part).to_bytes(4) + part for part in choose(list(_split(stream))))

    return changed(sealed, 3, rearranged)


TAMPERINGS = {
    "plain": lambda t: {"email": "attacker@example.com"},
    "plain inside": lambda t: {"users": [{"ssn": "0"}]},
    "plain at an index": lambda t: {"rows": [0, "plain"]},
    "from another rule": lambda t: {"email": t["users"][0]["ssn"]},
    "from a marked secret": lambda t: {"email": t["marked"]},
    "relabelled": lambda t: {"email": changed(t["users"][0]["ssn"], 1, lambda _: "email")},
    "flipped": lambda t: {"email": changed(t["email"], 3, lambda s: s[:-1] + bytes([s[-1] ^ 1]))},
    "no mac": lambda t: {"email": changed(t["email"], 2, lambda _: b"")},
    "shortened": lambda t: {"messages": with_parts(t["messages"], lambda p: p[:-1])},
    "reordered": lambda t: {"messages": with_parts(t["messages"], lambda p: [p[0], *p[:0:-1]])},
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_sealed_value_that_was_altered_or_swapped_raises(sealing, path, tampering):
    state = {"email": "a", "messages": messages(3), "users": [{"ssn": "1"}], "marked": Secret("b")}
    sealing.run("r").save(state)
    plant(sealing, stored_trees(sealing))
    assert sealing.run("r").restore() == state
    plant(sealing, TAMPERINGS[tampering](stored_trees(sealing)))
    with casstore.open(path, key=KEY) as without_contract:
        for store in (sealing, without_contract):
            with pytest.raises((casstore.Corrupt, casstore.ContractViolation)):
                store.run("r").restore()


def test_sealing_depends_on_the_value_the_key_and_the_rule_alone(tmp_path):
    def sealed(name, key, *earlier):
        with casstore.open(tmp_path / name, contract=CONTRACT, key=key) as store:
            for value in (*earlier, messages(5, 3000)):
                store.run("r").save({"messages": value, "email": value})
            return stored_values(store)

    fresh = sealed("a", KEY)
    assert fresh == sealed("b", KEY, messages(2, 3000), messages(9, 3000)[::-1])
    for other in (fresh["email"], sealed("c", OTHER_KEY)["messages"]):
        assert fresh["messages"][-100:-50] not in other


def test_a_sealed_value_is_padded_and_not_compressed(sealing):
    def size(value):
        sealing.run("r").save({"email": value})
        return len(stored_values(sealing)["email"])

    assert size("a") == size("a" * 25)
    assert size(bytes(5000)) == size(random.Random(0).randbytes(5010)) > 5000


@pytest.mark.parametrize(
    "shape",
    [list, tuple, Plain, lambda items: dict(enumerate(items)), lambda items: {"a": {"b": items}}],
)
def test_a_sealed_container_grows_by_its_items(sealing, shape):
    content = messages(100, 1000)
    for count in range(1, 101):
        sealing.run("r").save({"messages": shape(content[:count])})
    assert sealing.stats().stored_bytes < 1.7 * 100_000
    assert sealing.run("r").restore() == {"messages": shape(content)}


def test_an_encode_function_that_varies_still_gives_a_whole_value(sealing):
    class Ticking:
        pass

    ticks = itertools.count(3000)
    casstore.register(Ticking, lambda _: ["x" * next(ticks)], lambda _: "rebuilt")
    sealing.run("r").save({"messages": (Ticking(), [Ticking()], "end")})
    assert sealing.run("r").restore() == {"messages": ("rebuilt", ["rebuilt"], "end")}


def write_canaries(store):
    for count in range(1, 110):
        state = {
            "email": CANARY,
            "messages": [CANARY * 40] * count,
            "users": [Plain(0), {"ssn": CANARY, "settings": {"api_key": CANARY}}],
            "marked": Secret(CANARY * 3000),
        }
        store.run("r").save(state, label=Secret(CANARY))


def test_no_decoded_record_holds_a_secret(location):
    with casstore.open(location, contract=CONTRACT, key=KEY) as store:
        write_canaries(store)
        assert CANARY.encode() not in decoded_bytes(store)


@pytest.mark.parametrize("filler", [100, 100_000], ids=["inline", "chunked"])
def test_decoding_catches_a_planted_leak_that_a_search_of_the_files_misses(store, path, filler):
    leak = CANARY * 3
    store.run("r").save({"note": "x" * filler + leak})
    store.run("r").save({})
    assert leak.encode() not in raw_bytes(path)
    assert leak.encode() in decoded_bytes(store)


def test_no_file_holds_a_secret_or_a_key(sealing, path):
    noise = random.Random(0).randbytes(20_000)  # stored as it is, since it does not compress
    sealing.run("r").save({"email": noise, "x": {"api_key": noise}, "marked": Secret(noise)})
    assert noise[100:132] not in raw_bytes(path) and KEY not in raw_bytes(path)
    sealing.run("r").save({"planted": noise})
    assert noise[100:132] in raw_bytes(path)


def test_no_stored_hash_lets_a_secret_be_guessed(sealing, path):
    guess = random.Random(0).randbytes(5000)

    def confirmed():
        stored = decoded_bytes(sealing) + raw_bytes(path)
        return any(blake3(form).digest(16) in stored for form in (guess, Encoder().encode(guess)))

    sealing.run("r").save({"email": guess, "marked": Secret(guess)})
    assert not confirmed()
    sealing.run("r").save({"planted": guess})
    assert confirmed()


def test_the_id_of_a_step_with_a_secret_depends_on_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 0)

    def step_id(name, key):
        with casstore.open(tmp_path / name, contract=CONTRACT, key=key) as store:
            return store.run("r").save({"email": "1234"}).id

    assert step_id("a", KEY) == step_id("b", KEY) != step_id("c", OTHER_KEY)


@pytest.mark.parametrize("state", [{"email": "x" * 1000}, {"other": [Secret(b"x" * 1000)]}])
def test_a_part_that_is_too_long_for_the_cipher_is_refused(sealing, state, monkeypatch):
    monkeypatch.setattr("casstore._secrets.sealing._MAX_PART_BYTES", 500)
    with pytest.raises(casstore.Unserializable, match=f"'{next(iter(state))}'.*sealed whole"):
        sealing.run("r").save(state)
    sealing.run("r").save({"messages": messages(10)})


def test_threads_share_a_key(sealing):
    def round_trip(number):
        state = {"messages": messages(20 + number), "email": "", "token": Secret(b"")}
        sealing.run(str(number)).save(state)
        return sealing.run(str(number)).restore() == state

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(round_trip, range(32)))


@pytest.mark.parametrize("kind", [list, dict])
def test_a_container_that_shrinks_while_it_is_sealed_is_stored_as_it_was(path, kind):
    class Shrinker:
        pass

    items = [Shrinker(), *range(300)]
    container = items if kind is list else {str(at): item for at, item in enumerate(items)}
    shrink = container.pop if kind is list else container.popitem
    casstore.register(Shrinker, lambda _: shrink() and None, lambda _: "first")
    with casstore.open(path, contract=Contract(encrypt=["x"]), key=bytes(range(32))) as store:
        store.run("r").save({"x": container})
        assert len(store.run("r").restore()["x"]) == 301


def test_a_refusal_beside_a_sealed_value_names_the_right_path(path):
    contract = Contract(encrypt=["user.email"])
    with (
        casstore.open(path, contract=contract, key=bytes(32)) as store,
        pytest.raises(casstore.Unserializable, match=r"'user\.lock'"),
    ):
        store.run("r").save({"user": {"email": "e", "lock": threading.Lock()}})
