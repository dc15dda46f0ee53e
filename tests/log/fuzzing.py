"""What the fuzz tests share. Set CASSTORE_FUZZ to a factor, such as 100, for a long run."""

import os
import random
import resource
import signal

from .processes import in_child

_SPARE_BYTES = 512 << 20
_SECONDS_A_CASE = 30

ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 255, 1 << 20, (1 << 31) - 9, 1 << 32, 1 << 62, (1 << 64) - 1),
    *(-(1 << 63), 1.5, float("nan"), "", "text", b"", b"\xff", bytes(16), [], [[]], {}, {"a": 1}),
]


def limit_address_space(spare):
    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))


def fuzz(case, count):
    """Run `case` with many seeds, in a child that a hang or a huge allocation brings down."""

    def run():
        limit_address_space(_SPARE_BYTES)
        for seed in range(count * int(os.environ.get("CASSTORE_FUZZ", "1"))):
            signal.alarm(_SECONDS_A_CASE)
            try:
                case(random.Random(seed))
            except BaseException as error:
                error.add_note(f"seed {seed}")
                raise

    in_child(run)


def mutated(chance, value, odd=ODD_VALUES):
    """A copy with one change somewhere inside."""
    if isinstance(value, list | tuple) and value and chance.random() < 0.9:
        items, at = list(value), chance.randrange(len(value))
        if (roll := chance.random()) < 0.12:
            items[at : at + 1] = [] if roll < 0.06 else [items[at], chance.choice(items)]
        else:
            items[at] = mutated(chance, items[at], odd)
        return value._make(items) if hasattr(value, "_make") and roll >= 0.12 else items
    if type(value) is dict and value and chance.random() < 0.9:
        key = chance.choice(list(value))
        return {**value, key: mutated(chance, value[key], odd)}
    if type(value) is bytes and value and chance.random() < 0.7:
        at = chance.randrange(min(len(value), chance.choice([40, 1 << 30])))
        return value[:at] + chance.randbytes(chance.randrange(3)) + value[at + 1 :]
    if type(value) is int and abs(value) < 1 << 62 and chance.random() < 0.6:
        return value + chance.choice([-1, 1, 16, -16, 1 << 32, -(1 << 32)])
    return chance.choice(odd)
