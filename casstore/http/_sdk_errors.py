"""An SDK retries, and then reports as a lost connection, any error that is not one of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from .. import Error, ReplayWarning

_BASES = {"openai": "OpenAIError", "anthropic": "AnthropicError"}


@contextmanager
def passing_through_sdks() -> Iterator[None]:
    try:
        yield
    except (Error, ReplayWarning) as error:
        loaded = (getattr(sys.modules.get(sdk), name, None) for sdk, name in _BASES.items())
        bases = tuple(base for base in loaded if base and not isinstance(error, base))
        if bases:
            ours: type = type(error)
            error.__class__ = _also((ours, *bases))
        raise


@cache
def _also(bases: tuple[type, ...]) -> type:
    cls = bases[0]
    members = {"__module__": cls.__module__, "__reduce__": lambda error: (cls, error.args)}
    return type(cls.__name__, bases, members)
