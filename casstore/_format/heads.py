"""A run's head: the one mutable thing about it, replaced by compare-and-swap at every commit."""

import os
import random
from typing import NamedTuple

from blake3 import blake3

from .._errors import Corrupt, InvalidInput
from .framing import frame, from_utf8, parsing, unframe, utf8
from .header import check_features

# Key spaces. Only runs are visible to users; the others are runs that casstore keeps for itself.
RUNS = b"r"
ALIASES = b"a"  # an outside id, pointing at the run that holds its step
EFFECTS = b"e"  # the effects and questions of a family: a run and its forks
MEMBERS = b"m"  # the runs of a family, which keep its effects alive

# What writes a run.
SNAPSHOTS = ""
LANGGRAPH = "langgraph"
AGENT_FRAMEWORK = "agent-framework"
MEMORY = "langgraph-store"
MEMORY_PREFIX = f"{MEMORY}#"  # starts the name of every memory, and of no other new run

# How a run's last recording stands. One whose holder died still says RUNNING.
RUNNING, FINISHED, FAILED = "running", "finished", "failed"
# How an effect stands. ENCLOSED: it finished inside a restartable that has not.
BEGUN, ENCLOSED, APPLIED, NOT_APPLIED = "begun", "enclosed", "applied", "not applied"
# How a question stands. A recording that an unanswered one ended is WAITING too.
WAITING, ANSWERED = "waiting", "answered"

FAMILY_BYTES = TOKEN_BYTES = 16
EFFECT_KEY_BYTES = 1 + FAMILY_BYTES + TOKEN_BYTES
_KEY_NAME_BYTES = 200  # with its family in front, a key stays under LMDB's 511 bytes


class Head(NamedTuple):
    name: str
    kind: str = SNAPSHOTS
    family: bytes = b""
    epoch: bytes = b""  # changes when records are dropped or re-encoded
    updated: int = 0  # microseconds since 1970, UTC
    clock: int = 0  # the highest position ever given out
    last: int = 0  # the position of the last stored record
    segment: int = 0  # the position of the last segment
    latest: int = 0  # the position of the last stored step
    parent: bytes = b""  # the id that the next step links to
    steps: int = 0
    logical_bytes: int = 0
    contract: bytes = b""
    contract_since: int = 0  # records after this position were written under the contract
    copied: int = 0  # the clock when the run last came from another store
    boundary: int = 0  # the position of the last step that is safe to resume from
    attempt: int = 0  # counts the holders; a holder writes only while this is its own number
    status: str = ""
    doubts: tuple[bytes, ...] = ()  # keys of the effects and questions that it has left open
    features: tuple[str, ...] = ()  # those of the store's header that this run uses


_TYPES = [str, *map(type, Head._field_defaults.values())]
_DOUBTS = Head._fields.index("doubts")

_nonces = random.Random()  # unlike os.urandom, it keeps the GIL
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_nonces.seed)


def new_head(name: str, kind: str = SNAPSHOTS) -> Head:
    check_not_reserved(name, kind)
    return Head(name, kind, family=os.urandom(FAMILY_BYTES), epoch=new_epoch())


def check_not_reserved(name: str, kind: str) -> None:
    if kind != MEMORY and name.startswith(MEMORY_PREFIX):
        raise InvalidInput(
            f"names that start with {MEMORY_PREFIX!r} are for long-term memories; choose another"
        )


def new_epoch() -> bytes:
    return os.urandom(8)


def encode_head(key: bytes, head: Head) -> bytes:
    # The nonce makes each commit's head unique, so comparing heads detects every change.
    fields = (_nonces.randbytes(8), utf8(head.name), *head[1:])
    # Without features it is a head of the first release. With them, that release refuses it.
    return frame(fields if head.features else fields[:-1], key)


def decode_head(key: bytes, data: bytes) -> Head:
    what = f"the head of run {name_in_key(key)!r}"
    with parsing(what):
        _nonce, name, *fields = unframe(data, key, what)
        features = fields[_DOUBTS] if fields[_DOUBTS:] else ()
        check_features(features, f"use run {name_in_key(key)!r}")
        doubts = tuple(fields[_DOUBTS - 1])
        head = Head._make((from_utf8(name), *fields[: _DOUBTS - 1], doubts, tuple(features)))
    is_typed = list(map(type, head)) == _TYPES and all(type(doubt) is bytes for doubt in doubts)
    if not is_typed or fields[_DOUBTS + 1 :]:
        raise Corrupt(f"{what} is malformed")
    return head


def run_key(name: str) -> bytes:
    """Keys sort like names, so that listings need no sorting."""
    encoded = utf8(name)
    if len(encoded) > _KEY_NAME_BYTES:
        encoded = encoded[:_KEY_NAME_BYTES] + blake3(encoded).digest()
    return RUNS + encoded


def run_prefix(prefix: str) -> bytes:
    return RUNS + utf8(prefix)[:_KEY_NAME_BYTES]


def sorted_part(key: bytes) -> bytes:
    """Of a run's key, the part that sorts like its name."""
    return key[: 1 + _KEY_NAME_BYTES]


def key_after(prefix: str) -> bytes:
    """Sorts just above the runs whose names start with this. Empty if keys are too short for it."""
    encoded = utf8(prefix)
    return RUNS + encoded + b"\xff" if len(encoded) < _KEY_NAME_BYTES else b""


def alias_key(outside_id: str) -> bytes:
    return ALIASES + blake3(utf8(outside_id)).digest(16)


def effect_key(family: bytes, token: bytes) -> bytes:
    """With an empty token, the key of the salt from which the family's tokens are made."""
    return EFFECTS + family + token


def is_bookkeeping(key: bytes) -> bool:
    """Whether it lies among a family's effects, but is a page of doubts."""
    return key.startswith(EFFECTS) and len(key) > EFFECT_KEY_BYTES


def family_in_key(key: bytes) -> bytes:
    return key[1 : 1 + FAMILY_BYTES]


def member_key(family: bytes, run: bytes) -> bytes:
    return MEMBERS + family + run


def name_in_key(key: bytes) -> str:
    """What a key tells of its run's name, for when the head cannot be read."""
    if key.startswith(RUNS):
        return key[1 : 1 + _KEY_NAME_BYTES].decode("utf-8", "replace")
    return f"<internal {key.hex()}>"
