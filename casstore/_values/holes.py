"""Keeps Python code from running while the native packer is inside a container.

The packer does not notice when a container changes under it. A hook written in Python would let
other threads run, and a change by one of them would give wrong bytes or a crash. So the packer
leaves a hole for each object that it has no type for, and the holes are filled afterwards.
"""

import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import ormsgpack

_MARK = os.urandom(16)  # random, so that no value holds it
HOLE = ormsgpack.packb(_MARK)


class LeftOut(list[Any]):
    """The objects that belong in the holes."""

    __contains__ = list.append  # type: ignore[assignment]

    def hook(self) -> Callable[[Any], Any]:
        """A function, made of built-ins alone, that notes its argument and returns the mark.

        `max` gives the mark and the argument to its key, which appends each and ranks them alike.
        """
        return partial(max, _MARK, key=partial(operator.contains, self))

    def take(self) -> list[Any]:
        objects = self[1::2]
        self.clear()
        return objects
