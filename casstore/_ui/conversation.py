"""A page of the messages in a record."""

from itertools import islice
from typing import Any

from .._inspection.messages import Message, conversations, read_message
from .._inspection.text import cut
from .context import offset
from .subject import Subject

_PAGE_MESSAGES = 30
_MESSAGE_LENGTH = 3000  # characters, for all its parts together
_MAX_PARTS = 12
_MAX_LISTS = 20


def conversation_page(subject: Subject) -> dict[str, Any]:
    """The last page of the longest list, unless the request chooses another."""
    fields = subject.record.fields
    trees = enumerate(zip(fields, subject.record.trees(fields), strict=True))
    every = (c for n, (field, tree) in trees for c in conversations(tree, field.title, (n,)))
    found = sorted(islice(every, _MAX_LISTS), key=lambda c: len(c.messages), reverse=True)
    if not found:
        return {"lists": []}
    chosen = found[min(offset("list"), len(found) - 1)]
    total = len(chosen.messages)
    start = min(offset("start", total - _PAGE_MESSAGES), total - 1)
    path, messages = ".".join(map(str, chosen.path)), []
    for number, tree in enumerate(chosen.messages[start : start + _PAGE_MESSAGES], start):
        whole = subject.link("node", path=f"{path}.{number}")
        messages.append((number, _shortened(read_message(tree, _MESSAGE_LENGTH)), whole))
    return {
        "lists": found,
        "chosen": chosen,
        "messages": messages,
        "start": start,
        "total": total,
        "page_size": _PAGE_MESSAGES,
    }


def _shortened(message: Message) -> Message:
    parts = message.parts[:_MAX_PARTS]
    room = _MESSAGE_LENGTH // max(
        1, sum(len(p.text) > _MESSAGE_LENGTH // _MAX_PARTS for p in parts)
    )
    shown = [part._replace(text=cut(part.text, room)) for part in parts]
    if hidden := len(message.parts) - len(parts):
        shown.append(parts[0]._replace(kind="other", name="", text=f"and {hidden:,} more parts"))
    return message._replace(parts=shown)
