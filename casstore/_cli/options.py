"""The arguments that several verbs share, and the store that they name."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from .. import _store
from .._errors import NotFound
from .._secrets.contract import Contract
from .._secrets.keys import Keyring
from .exits import UsageError

DEFAULT_STORE = ".casstore"


def as_text(argument: str) -> str:
    """A name is UTF-8 in any locale. `InDoubt` spells a lone surrogate as its three bytes."""
    try:
        return os.fsencode(argument).decode("utf-8", "surrogatepass")
    except UnicodeError:
        return argument


def as_texts(arguments: list[str] | None) -> list[str] | None:
    return list(map(as_text, arguments)) if arguments else None


RunName = Annotated[str, typer.Argument(metavar="RUN", callback=as_text, help="The run's name.")]
StoreLocation = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH_OR_URL",
        help=f"A directory or a postgresql:// URL. Default: $CASSTORE_STORE, then {DEFAULT_STORE}.",
    ),
]
KeyFile = Annotated[
    str | None,
    typer.Option("--key-file", metavar="FILE", help="The key file. Default: $CASSTORE_KEY_FILE."),
]
ContractFile = Annotated[
    str | None,
    typer.Option("--contract", metavar="FILE", help="A TOML file of allow, encrypt and drop."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would go, and change nothing.")]
Reveal = Annotated[bool, typer.Option("--reveal", help="Show sealed values. Needs the key.")]
Step = Annotated[
    int,
    typer.Option(
        "--step", metavar="N", show_default="the latest", help="Negative steps count from the end."
    ),
]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--field", metavar="NAME", callback=as_texts, help="Only this top-level field. Repeatable."
    ),
]
ChosenRuns = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="NAME", callback=as_texts, help="Only this run. Repeatable."),
]


def check_choice(option: str, given: str | None, choices: Sequence[str]) -> None:
    if given is not None and given not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}; not {given!r}")


def store_location(given: str | None) -> str:
    return os.environ.get("CASSTORE_STORE") or DEFAULT_STORE if given is None else given


def key_path(given: str | None) -> str | None:
    return os.environ.get("CASSTORE_KEY_FILE") or None if given is None else given


def load_keyring(given: str | None) -> Keyring | None:
    path = key_path(given)
    return None if path is None else Keyring(path)


def load_contract(path: str | None) -> Contract | None:
    return None if path is None else Contract.from_toml(path)


def open_store(
    location: str | None,
    key_file: str | None,
    contract: Contract | None = None,
    *,
    create: bool = False,
) -> _store.Store:
    key = load_keyring(key_file)
    try:
        return _store.open(store_location(location), contract=contract, key=key, create=create)
    except NotFound as error:
        if location is not None:
            raise
        raise NotFound(f"{error}; name one with --store or $CASSTORE_STORE") from None
