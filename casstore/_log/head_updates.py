"""What a write asks of a run's head, and how it leaves it."""

from .._errors import ContractViolation, InvalidInput, NotFound, RunLocked
from .._format.contracts import is_as_strict
from .._format.heads import RUNNING, RUNS, Head, encode_head, name_in_key, new_head
from ..backends import Backend, Change
from .operations import Draft, Write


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
        doubts = dict.fromkeys([*head.doubts, *write.doubts])
        head = head._replace(doubts=tuple(key for key in doubts if key not in write.settles))
    return head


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
