"""Splits a URL into casstore's settings and libpq's. No message here quotes any part of it."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.abc import ConnDict
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ..._errors import InvalidInput

_OWN_DEFAULTS = {"schema": "casstore", "lease": "30", "retry": "30", "timeout": ""}
_LEAST_IDLE_SECONDS = 10  # a healthy client computes between statements
_TIMEOUT_MARGIN_SECONDS = 15  # so that the server ends a stalled transaction before others give up
_MAX_SECONDS = 86_400  # receipts outlive this
_SCHEMA_NAME = re.compile(r"(?!pg_)[A-Za-z0-9_-]{1,63}")  # these need no escaping anywhere in SQL

# Left to the kernel, a connection to a machine that has vanished hangs for hours.
_LIBPQ_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "2",
    "tcp_user_timeout": "20000",
    "fallback_application_name": "casstore",
}


@dataclass(frozen=True)
class Address:
    conninfo: str = field(repr=False)
    schema: str
    lease_seconds: float
    retry_seconds: float
    idle_seconds: float  # after which the server ends the transaction of a silent client
    timeout_seconds: float


def parse_url(url: str) -> Address:
    rest = url.strip().partition("://")[2]
    # libpq would take a piece of such a password for the host or the database, and print it.
    if re.search(r"[/?@].*@", rest, re.DOTALL):
        raise InvalidInput(
            "the PostgreSQL URL is ambiguous; percent-encode any @, / or ? in its user name and"
            " password, and any @ after them"
        )
    server, _, query = rest.partition("?")
    own, others = dict(_OWN_DEFAULTS), []
    for parameter in filter(None, query.split("&")):
        name, _, value = parameter.partition("=")
        if name in own:
            own[name] = unquote(value)
        else:
            others.append(parameter)
    if not _SCHEMA_NAME.fullmatch(own["schema"]):
        raise InvalidInput(
            "a schema's name has 1 to 63 ASCII letters, digits, _ or -, and does not start with pg_"
        )
    lease = _seconds("lease", own["lease"], 0.1)
    idle = max(lease, _LEAST_IDLE_SECONDS)
    return Address(
        _conninfo(f"postgresql://{server}?{'&'.join(others)}"),
        own["schema"],
        lease,
        _seconds("retry", own["retry"], 0),
        idle,
        _seconds("timeout", own["timeout"], 1)
        if own["timeout"]
        else idle + _TIMEOUT_MARGIN_SECONDS,
    )


def _conninfo(url: str) -> str:
    with suppress(psycopg.Error, UnicodeError):  # these quote the URL, so they are not chained
        settings = conninfo_to_dict(url)
        for host in str(settings.get("host", "")).split(","):
            if not host.startswith(("/", "@")):  # these are sockets
                host.encode("idna")  # as the resolver will, whose error psycopg lets through
        # Where the host was left out, libpq takes the password for the port, and prints it.
        if "\0" not in url and re.fullmatch(r"[0-9,]*", str(settings.get("port", ""))):
            return make_conninfo("", **(_defaults(settings.get("service")) | settings))
    raise InvalidInput(
        "the PostgreSQL URL is malformed or has an unknown parameter; percent-encode any special"
        " characters in its password"
    )


def _defaults(service: str | int | None) -> ConnDict:
    """Ours, but for those that a PG* variable or a service file sets."""
    # libpq reads both as it starts a connection, and a mode that does not exist stops it there.
    unstarted = pq.PGconn.connect_start(make_conninfo(service=service, sslmode="none").encode())
    found = {option.keyword.decode(): option.val for option in unstarted.info}
    unstarted.finish()
    return {
        name: theirs.decode() if (theirs := found.get(name)) else ours
        for name, ours in _LIBPQ_DEFAULTS.items()
    }


def _seconds(name: str, text: str, least: float) -> float:
    seconds = math.nan
    with suppress(ValueError):
        seconds = float(text)
    if not least <= seconds <= _MAX_SECONDS:
        raise InvalidInput(f"{name}= must be a number of seconds from {least} to {_MAX_SECONDS:,}")
    return seconds
