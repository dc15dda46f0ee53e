"""Finds out, on a connection of its own, what a caller has been waiting for."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import psycopg

from ..._errors import StorageError
from ..._interrupts import Finally
from .address import Address
from .connection import NO_ANSWER, Connection
from .statements import Statements

_PROBE_SECONDS = 3
# These read whole tables, and so take longer in a larger store.
_LONG_STATEMENTS = {"clear_stale", "keys_with_spare_slots", "stray_rows", "usage", "vacuum"}


def diagnose(address: Address, statements: Statements, statement: str) -> str | None:
    """Why to give up. None if the statement, or the transaction that it waits for, is at work."""
    recently = timedelta(seconds=address.timeout_seconds / 2)
    probe = Connection(replace(address, timeout_seconds=_PROBE_SECONDS), statements)
    holders = None
    with suppress(psycopg.Error, StorageError), Finally(probe.close):
        probe.open(connect_timeout=_PROBE_SECONDS)
        holders = probe.run("long_holder", recently)
    if holders is None:
        return NO_ANSWER
    if statement in _LONG_STATEMENTS:
        return None
    if not holders:
        return "the server is up, but has not finished a statement; see pg_stat_activity"
    [(pid, is_at_work)] = holders
    if is_at_work:
        return None
    return (
        f"the server's process {pid} holds a lock, and it or its client seems to be stopped;"
        f" resume that, or run SELECT pg_terminate_backend({pid})"
    )
