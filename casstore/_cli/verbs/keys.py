"""The key verbs. They print a key's id and date, and never the key."""

from pathlib import Path
from typing import Annotated

import typer

from ..._errors import InvalidInput
from ..._secrets.keys import Keyring
from ..._secrets.sealing import key_id
from ..exits import UsageError
from ..options import AsJson, KeyFile, StoreLocation, key_path, store_location
from ..output import say, say_json, table

File = Annotated[str | None, typer.Argument(metavar="FILE", help="The same as --key-file.")]


def create(
    file: File = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Make a key file with one new key."""
    keyring = Keyring.create(_chosen(file, key_file, location))
    _report(keyring, as_json, f"Created {keyring.path}. Back it up: a lost key cannot be replaced.")


def list_(
    file: File = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """List the ids and dates of the keys, newest first."""
    _report(Keyring(_chosen(file, key_file, location)), as_json, None)


def rotate(
    file: File = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Add a key for new writes. The older keys keep old steps readable."""
    keyring = Keyring(_chosen(file, key_file, location))
    keyring.rotate()
    _report(keyring, as_json, "Added a key. `casstore copy --reseal` puts all history under it.")


def _chosen(file: str | None, key_file: str | None, location: str | None) -> Path:
    if file is not None and key_file is not None:
        raise UsageError("give the key file once: as FILE, or with --key-file")
    if not (path := key_path(key_file if file is None else file)):
        raise UsageError("name the key file: as FILE, with --key-file, or in $CASSTORE_KEY_FILE")
    if Path(path).resolve().is_relative_to(Path(store_location(location)).expanduser().resolve()):
        raise InvalidInput("the key file must not be inside the store")
    return Path(path)


def _report(keyring: Keyring, as_json: bool, remark: str | None) -> None:
    keys = [(key_id(key).hex(), created) for key, created in keyring._entries()]
    if as_json:
        listed = [{"id": name, "created": created} for name, created in keys]
        say_json({"path": str(keyring.path), "keys": listed})
        return
    rows = ([*key, "old steps" if older else "new writes"] for older, key in enumerate(keys))
    table(("KEY", "CREATED", "USED FOR"), rows, right=())
    if remark:
        say(remark)
