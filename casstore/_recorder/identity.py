"""What makes two calls the same. It is worked out anew, under today's classes and defaults."""

from collections.abc import Mapping
from typing import Any

from .._errors import MissingKey
from .._format.framing import parsing
from .._log.notes import Note
from .._values.comparable import Comparer
from .._values.tree import Encoded, Unseal, children
from . import entries
from .redacted import marks_in, masked_alike
from .spec import Spec, encoded_argument

Identity = frozenset[tuple[str, bytes]]  # the name and digest of each argument that counts


class Identifier:
    """Gives the calls of one function identities that can be compared with one another."""

    def __init__(self, spec: Spec, unseal: Unseal | None, comparer: Comparer) -> None:
        self._unseal = unseal or no_key
        self._comparer = comparer
        self._ignore = spec.ignore
        # An argument at its default is left out, so that a parameter can be added.
        self._defaults = {
            name: comparer.digest_of(comparer.tree(data, None))
            for name, parameter in spec.signature.parameters.items()
            if parameter.default is not parameter.empty
            and (data := encoded_argument(parameter.default)) is not None
        }

    def arguments(self, values: Mapping[str, Encoded]) -> dict[str, Any]:
        """As trees, from a call's stored fields."""
        with parsing("a call's arguments"):
            return {
                str(name): tree
                for field in ("args", "check")
                if field in values
                for name, tree in children(self._comparer.tree(values[field], self._unseal)) or ()
                if name not in self._ignore
            }

    def identity(self, values: Mapping[str, Encoded]) -> Identity:
        trees = self.arguments(values).items()
        digests = ((name, self._comparer.digest_of(tree)) for name, tree in trees)
        return frozenset(pair for pair in digests if self._defaults.get(pair[0]) != pair[1])


def differing(ours: Identity, theirs: Identity) -> list[str]:
    return sorted({name for name, _ in ours ^ theirs})


def changed_arguments(
    spec: Spec,
    unseal: Unseal | None,
    ours: Mapping[str, Encoded],
    theirs: Mapping[str, Encoded],
    note: Note,
) -> list[str]:
    """Of two calls that claim to be one effect or question. `note` is that of the stored one."""
    # What looks like a cache may be the very thing that a person approved.
    comparer = Comparer("strict" if spec.type == entries.QUESTION else "loose")
    identifier = Identifier(spec, unseal, comparer)
    if marks := marks_in(note):
        ours, theirs = masked_alike(ours, theirs, marks, unseal or no_key)
    return differing(identifier.identity(ours), identifier.identity(theirs))


def no_key(payload: Any) -> bytes:
    raise MissingKey("the run's log is encrypted; open the store with key=")
