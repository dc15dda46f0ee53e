"""What every page needs: the store, the request's parameters, and links to other pages."""

import re
from typing import NamedTuple, cast
from urllib.parse import quote_from_bytes, unquote_to_bytes, urlencode

from flask import current_app, request

from .._engine import Engine
from .._errors import InvalidInput
from .._format import heads, positions
from .._log.view import View
from .._store import Store

_NUMBER = re.compile(r"-?[0-9]{1,19}")


class Viewer(NamedTuple):
    store: Store
    title: str
    token: str
    reveal: bool

    @property
    def engine(self) -> Engine:
        return self.store._engine


def viewer() -> Viewer:
    return cast(Viewer, current_app.extensions["casstore"])


def link(page: str, **parameters: object) -> str:
    """The token is in every address. A cookie would also go to other ports of this machine."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    return f"/{page}?{urlencode(given | {'token': viewer().token})}"


def link_here(**changes: object) -> str:
    """To this page, with some parameters changed. None leaves one out."""
    return link(request.path[1:], **(request.args.to_dict() | {"part": None} | changes))


def run_reference(name: str) -> str:
    """How an address spells a run. It is made from the key, which is short whatever the name."""
    text = heads.run_key(name).removeprefix(heads.RUNS).decode(errors="surrogateescape")
    return "".join(
        c if c.isprintable() and c != "%" else quote_from_bytes(c.encode(errors="surrogateescape"))
        for c in text
    )


def key_of(reference: str) -> bytes:
    return heads.RUNS + unquote_to_bytes(reference)


def requested_run() -> View:
    view = viewer().engine.log.view(key_of(request.args.get("run", "")))
    view.read_head()
    return view


def integer(name: str, default: int) -> int:
    text = request.args.get(name, "").strip()
    if text and not (_NUMBER.fullmatch(text) and abs(int(text)) <= positions.END):
        raise InvalidInput(f"{name!r} must be a whole number, not {text[:40]!r}")
    return int(text) if text else default


def offset(name: str, default: int = 0) -> int:
    return max(0, integer(name, default))
