"""Follows a live reply, to tell when it is over and whether it is an answer or a failure."""

import json
from contextlib import suppress

import httpx2

from ._events import Event, parse_event, split_events
from ._replies import is_event_stream
from ._requests import is_json

_FIRST_EVENTS = {"message_start", "response.created", "chat.completion.chunk"}
_LAST_EVENTS = {"message_stop", "response.completed", "response.incomplete"}
_ERROR_EVENTS = {"error", "response.failed"}
_ERROR_KEYS = {"error", "type", "request_id", "user_id"}
_MAX_ERROR_BYTES = 4096


class Outage(httpx2.HTTPError):
    """The reply says that the same request may well succeed later."""


# The clients give the reply to their caller, and never these. The first is logged like any error.
VERDICTS = (httpx2.HTTPError, Outage)


class Progress:
    def __init__(self, *, has_contract: bool) -> None:
        self._has_contract = has_contract
        self.is_over = False  # an SDK may close the stream here, so it must be logged by now
        self.is_nearly_over = False  # and its user may stop reading here
        self._status = 0
        self._has_events = self._has_failed = self._needs_end = False
        self._unfinished_choices: set[object] = set()
        self._rest = b""  # of the next event
        self._start = b""  # of a body that is not events

    def begin(self, response: httpx2.Response) -> None:
        self._status = response.status_code
        self._has_events = is_event_stream(response.headers)
        # A contract could not see into half a JSON document, so none is ever logged.
        self.is_nearly_over = self._has_contract and is_json(response.headers)

    def add(self, chunk: bytes) -> None:
        if self._has_events:
            blocks, self._rest = split_events(self._rest + chunk)
            for block in blocks:
                self._add_event(parse_event(block))
        elif len(self._start) <= _MAX_ERROR_BYTES:
            self._start += chunk[: _MAX_ERROR_BYTES + 1]

    def _add_event(self, event: Event) -> None:
        data = event.get("json", {})
        kinds = {event.get("event"), str(data.get("type")), str(data.get("object"))}
        self._needs_end |= bool(kinds & _FIRST_EVENTS)
        self._has_failed |= bool(kinds & _ERROR_EVENTS or data.get("error"))
        is_last = bool(kinds & _LAST_EVENTS) or event.get("data") == "[DONE]"
        self.is_over |= is_last or self._has_failed
        self.is_nearly_over |= self.is_over or self._finishes_choices(data.get("choices"))

    def _finishes_choices(self, choices: object) -> bool:
        if type(choices) is not list or not choices:
            return False
        for choice in filter(lambda choice: type(choice) is dict, choices):
            self._unfinished_choices.add(index := str(choice.get("index")))
            if choice.get("finish_reason"):
                self._unfinished_choices.remove(index)
        return not self._unfinished_choices

    def check(self) -> None:
        """Raises the verdict on a reply that is no answer."""
        self._add_event(parse_event(self._rest))
        if self._status in (408, 429) or self._status >= 500 or self._has_failed:
            raise Outage(f"status {self._status}")
        if self._status >= 400 or _is_only_an_error(self._start):
            raise httpx2.HTTPError(f"status {self._status}")
        if self._needs_end and not self.is_nearly_over:
            raise httpx2.HTTPError("the stream ended before its last event")


def _is_only_an_error(content: bytes) -> bool:
    """Some gateways report a failure so, under status 200."""
    with suppress(ValueError, RecursionError):
        reply = json.loads(content) if b'"error"' in content else None
        return type(reply) is dict and bool(reply.get("error")) and reply.keys() <= _ERROR_KEYS
    return False
