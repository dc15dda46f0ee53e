"""Spells the commands that errors suggest, so that they can be pasted into a shell."""

import shlex
from collections.abc import Sequence

from ._engine import Engine
from ._format.framing import utf8


def command(engine: Engine, verb: str, arguments: Sequence[str], *options: str) -> str:
    """In backticks. A URL may hold a password, so only a directory is named."""
    flags = list(options)
    if engine.directory:
        flags.append(f"--store {_quoted(engine.directory)}")
    if engine.guard.sealer and (key_file := engine.guard.sealer.key_file):
        flags.append(f"--key-file {_quoted(str(key_file))}")
    names = list(map(_quoted, arguments))
    looks_like_option = any(argument.startswith("-") for argument in arguments)
    words = [*flags, "--", *names] if looks_like_option else [*names, *flags]
    return f"`casstore {verb} {' '.join(words)}`"


def store_hint(engine: Engine) -> str:
    return "" if engine.directory else ", adding --store with the store's URL"


def _quoted(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in utf8(text)) + "'"
