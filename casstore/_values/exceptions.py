"""An exception as the data that a call's log holds, and back."""

from typing import Any

from .._errors import Unserializable
from .credentials import clean_urls_in
from .decode import decode
from .encode import encode_in_memory, memory_packer
from .exception_filter import ExceptionFilter
from .exception_state import state_of, visible_state, with_state
from .tree import Tagged


def describe(error: BaseException) -> tuple[dict[str, Any], bool]:
    """Its storable attributes and "args", as trees, and whether nothing of it was lost."""
    parts = ExceptionFilter(memory_packer, as_text=True)
    try:
        state = state_of(error)
    except Unserializable:
        state, parts.is_whole = visible_state(error), False
    return parts.filter(error, state), parts.is_whole


def message(error: BaseException) -> str:
    """Its text, with credentials masked as in its arguments."""
    parts = ExceptionFilter(memory_packer, as_text=True)
    text = str(error).encode(errors="backslashreplace").decode()  # it may quote a bad file name
    [text] = parts.filter(error, visible_state(error) | {"args": [text]})["args"]
    return clean_urls_in(text)


def rebuild(cls: type[BaseException], data: dict[str, Any]) -> BaseException:
    """`data` is what `describe` gave, as it is or after being stored and decoded."""
    return with_state(cls, _live(data))


def _live(value: Any) -> Any:
    if type(value) is list:
        return list(map(_live, value))
    if type(value) is dict:
        return {key: _live(item) for key, item in value.items()}
    return decode(encode_in_memory(value)) if type(value) is Tagged else value
