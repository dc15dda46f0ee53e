"""What a write asks of a run's head, and how it leaves it."""

from .._errors import ContractViolation, Corrupt, InvalidInput, NotFound, RunLocked
from .._format import positions
from .._format.contracts import is_as_strict
from .._format.header import LOST_LATEST
from .._format.heads import (
    AGENT_FRAMEWORK,
    LANGGRAPH,
    MEMORY,
    RUNNING,
    RUNS,
    SNAPSHOTS,
    Head,
    encode_head,
    name_in_key,
    new_head,
)
from ..backends import Backend, Change
from . import doubt_pages
from .operations import Draft, Write

_WAYS_ON = {
    SNAPSHOTS: (
        "To go on, record with from_start=True, which replays the logged calls. If you save a whole"
        " state or fork instead, the calls after that state are made anew"
    ),
    LANGGRAPH: "To go on, run `casstore fork` with --step, and use its name as the thread id",
    AGENT_FRAMEWORK: "To go on, restore the workflow from a kept checkpoint, by its id",
    MEMORY: "To go on, put the memory again",
}


def head_after(write: Write, head: Head | None, backend: Backend) -> Head:
    """Raises if the write is refused. Its drafts are not counted yet."""
    if head is None and write.new and write.key.startswith(RUNS):
        head = new_head(write.new.name, write.new.kind)
    elif head is None or write.replaces:
        head = write.new
    elif write.new is not None:
        check_kind(head, write.new.kind)
    for values, error, message in write.expect:
        if head is None or any(getattr(head, name) != value for name, value in values.items()):
            raise error(message)
    if head is None:
        raise NotFound(f"there is no run named {name_in_key(write.key)!r}")
    if write.claims:
        head = head._replace(attempt=head.attempt + 1)
    elif not write.is_holder:
        check_not_held(backend, write.key, head)
    if write.status not in (None, head.status) and write.only_from in (None, head.status):
        head = head._replace(status=write.status or "")
    if write.doubts or write.settles:
        head = head._replace(doubts=doubt_pages.changed(head.doubts, write.doubts, write.settles))
    if LOST_LATEST in head.features and (steps := [d for d in write.drafts if d.is_step]):
        if steps[0].merge and "start" not in steps[0].note:
            check_latest_kept(head)
        head = head._replace(features=tuple(f for f in head.features if f != LOST_LATEST))
    return head


def has_lost_latest(head: Head) -> bool:
    """Whether a salvage could not keep the step to go on from, and none was saved since."""
    return LOST_LATEST in head.features and (
        positions.step_at(head.clock) > positions.step_at(head.latest)
    )


def check_latest_kept(head: Head) -> None:
    if has_lost_latest(head):
        kept = f"step {positions.step_at(head.latest)}" if head.steps else "none"
        way_on = _WAYS_ON.get(head.kind, "")
        raise Corrupt(
            f"the latest step of run {head.name!r} was lost before the store was salvaged, and the"
            f" newest that is kept is {kept}. `casstore log` lists those. {way_on}"
        )


def under_contract_of(draft: Draft, head: Head) -> Head:
    check_contract(draft.contract, head)
    return head._replace(contract=draft.contract, contract_since=head.clock)


def check_contract(contract: bytes, head: Head) -> None:
    if not is_as_strict(contract, head.contract):
        problem = "a contract that this one loosens" if contract else "a contract"
        raise ContractViolation(
            f"run {head.name!r} was written under {problem}; open the store with that one or a"
            " stricter one, or change it with `casstore copy --contract`"
        )


def check_can_merge(head: Head) -> None:
    if head.contract and head.steps and head.latest <= head.contract_since:
        raise ContractViolation(
            f"the latest step of run {head.name!r} is older than its contract, so update would keep"
            " unchecked fields; save the whole state once"
        )


def check_kind(head: Head, kind: str) -> None:
    if head.kind != kind:
        owner = f"the {head.kind} adapter" if head.kind else "plain snapshots"
        raise InvalidInput(f"run {head.name!r} is in use for {owner}; choose another name")


def is_held(backend: Backend, key: bytes, head: Head) -> bool:
    # A new holder changes the head, so a commit that rests on this answer cannot race it.
    return head.status == RUNNING and backend.held(key)


def check_not_held(backend: Backend, key: bytes, head: Head) -> None:
    if is_held(backend, key, head):
        raise RunLocked(f"run {head.name!r} is being recorded by another holder")


def change_to(key: bytes, expected: bytes | None, head: Head) -> Change:
    return Change(key, expected, encode_head(key, head), bookmark=head.latest)
