"""A page of the messages in a record."""

from itertools import islice
from typing import Any

from .._inspection.messages import OTHER, Conversation, Message, Part, conversations, read_message
from .._inspection.text import count, cut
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
    stop = min(start + _PAGE_MESSAGES, total)
    messages: list[tuple[int | None, Message, str]]
    messages = [(number, *_shown(subject, chosen, number)) for number in range(start, stop)]
    if stop == total and "call" in subject.record.manifest.note:
        # A model's call reads best with its reply after its request.
        later = (
            each for each in found if each.path[0] > chosen.path[0] and len(each.messages) == 1
        )
        messages += [(None, *_shown(subject, reply, 0)) for reply in islice(later, 1)]
    return {
        "lists": found,
        "chosen": chosen,
        "messages": messages,
        "start": start,
        "total": total,
        "page_size": _PAGE_MESSAGES,
    }


def _shown(subject: Subject, conversation: Conversation, number: int) -> tuple[Message, str]:
    """The message, cut to fit, and the address of the whole."""
    message = read_message(conversation.messages[number], _MESSAGE_LENGTH)
    kept = message.parts[:_MAX_PARTS]
    parts = [part._replace(text=cut(part.text, _MESSAGE_LENGTH // len(kept))) for part in kept]
    if hidden := len(message.parts) - len(kept):
        parts.append(Part(OTHER, f"and {count(hidden, 'more part')}"))
    path = ".".join(map(str, conversation.path_of(number)))
    return message._replace(parts=parts), subject.link("node", path=path)
