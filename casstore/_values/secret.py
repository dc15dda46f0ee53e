"""The marker for a value that is sealed wherever it sits."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Secret(Generic[T]):
    """A value that is only ever stored encrypted, and that never prints.

    It needs a key, but no contract and no entry in `allow`. pydantic's `SecretStr` and
    `SecretBytes` are sealed likewise.
    """

    # A plain class with this constructor and getter also survives LangGraph's serializer.
    __module__ = "casstore"
    __slots__ = ("_value",)

    def __init__(self, value: T) -> None:
        self._value = value

    def get_secret_value(self) -> T:
        return self._value

    def __repr__(self) -> str:
        return "Secret('**********')"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and bool(self._value == other._value)

    def __hash__(self) -> int:
        return hash(self._value)
