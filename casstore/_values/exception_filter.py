"""Decides what is stored of an exception: the parts that can be, with credentials masked."""

from collections.abc import Callable, Iterator
from typing import Any

from .._errors import Unserializable
from .._format.framing import from_utf8, utf8
from .._format.tags import Tag
from .credentials import clean_urls_in, credentials_in, masked
from .exception_state import state_of
from .http_messages import lower_message, request_of
from .naming import Refusal, class_name
from .tree import Lower, Tagged, read_tree
from .validation_errors import is_validation_error


class ExceptionFilter:
    """For one exception and those inside it.

    `packer` makes a function that encodes in memory, with the given lowering for other types.
    An argument that cannot be stored becomes its text if `as_text`, and is otherwise left for the
    encoder to refuse.
    """

    def __init__(
        self,
        packer: Callable[[Lower], Callable[[Any], bytes]],
        extra: Lower | None = None,
        *,
        as_text: bool = False,
    ) -> None:
        self.is_whole = True
        self._pack = packer(self.lower)
        self._extra = extra
        self._as_text = as_text
        self._open: set[int] = set()
        self._requests: list[Any] = []

    def lower(self, value: Any) -> Tagged | None:
        if not isinstance(value, BaseException):
            self._note_request(value)
            return lower_message(value) or (self._extra and self._extra(value))
        if id(value) in self._open:
            raise Refusal("is an exception that contains itself (a cycle)")
        name = class_name(type(value))
        try:
            state = state_of(value)
        except Unserializable as error:
            raise Refusal(f"is an exception that would not come back: {error}") from None
        return Tagged(Tag.EXCEPTION, [name, self.filter(value, state)])

    def filter(self, error: BaseException, state: dict[str, Any]) -> dict[str, Any]:
        """The values become trees, so that what is encoded later is what was judged here."""
        self._open.add(id(error))
        try:
            trees = {
                name: tree
                for name, value in state.items()
                if name != "args"
                for tree in self._tree(value)
            }
            if is_validation_error(type(error)) and "errors" not in trees and not self._as_text:
                trees["errors"] = state["errors"]  # they are its arguments, in all but name
            trees["args"] = [(self._tree(arg) or [self._lost(arg)])[0] for arg in state["args"]]
        finally:
            self._open.remove(id(error))
        # An SDK strips the request that it keeps, but the error behind its own has the original.
        for cause in _log(error):
            for value in list(vars(cause).values()):
                self._note_request(value)
        if not self._requests:
            return trees
        secrets = {
            s for r in self._requests for s in credentials_in(str(r.url), r.headers.multi_items())
        }
        return dict(_masked(trees, sorted(secrets, key=len, reverse=True)))

    def _note_request(self, value: Any) -> None:
        if (request := request_of(value)) is not None:
            self._requests.append(request)

    def _tree(self, value: Any) -> list[Any]:
        """Empty if the value cannot be stored."""
        try:
            return [read_tree(self._pack(value))]
        except (Refusal, Unserializable, RecursionError):
            self.is_whole = False
            return []

    def _lost(self, arg: Any) -> Any:
        if not self._as_text:
            return arg
        try:
            return str.__str__(str(arg))
        except Exception:
            return f"<{type(arg).__name__}>"


def _log(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _masked(tree: Any, secrets: list[str]) -> Any:
    if type(tree) is str:
        return from_utf8(masked(utf8(clean_urls_in(tree)), secrets))
    if type(tree) is bytes:
        return masked(tree, secrets)
    if type(tree) is list:
        return [_masked(item, secrets) for item in tree]
    if type(tree) is dict:
        return {_masked(key, secrets): _masked(item, secrets) for key, item in tree.items()}
    return Tagged(tree.tag, _masked(tree.payload, secrets)) if type(tree) is Tagged else tree
