import random
from itertools import pairwise

import pytest

from casstore._log.matching import find_matches


def edited(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 2, 5, 40])):
        start = chance.randint(0, len(data))
        end = start + int(chance.expovariate(1 / chance.choice([3, 300, 10_000])))
        part, to = data[start:end], chance.randint(0, len(data))
        match chance.randrange(5):
            case 0:
                del data[start:end]
            case 1:
                data[start:start] = chance.randbytes(end - start)
            case 2:
                data[start:end] = chance.randbytes(len(part))
            case 3:
                data[to:to] = part
            case 4:
                del data[start:end]
                data[to:to] = part
    return bytes(data)


def content(chance):
    size = chance.choice([0, 31, 32, 33, 300, 5000, 100_000])
    records = b"".join(b'{"id": %d, "status": "open", "tags": []}' % n for n in range(size // 40))
    return chance.choice([chance.randbytes(size), bytes(size), b"ab" * (size // 2), records])


def covered(old, new):
    return sum(match.length for match in find_matches(old, 0, new, 0))


def test_matches_are_true_in_order_and_apart():
    for seed in range(1200):
        chance = random.Random(seed)
        body, old_skip, new_skip = content(chance), chance.randrange(6), chance.randrange(6)
        old, new = bytes(old_skip) + body, bytes(new_skip) + edited(chance, body)
        matches = find_matches(chance.choice([bytes, bytearray])(old), old_skip, new, new_skip)
        for at, old_at, length in matches:
            assert at >= new_skip and old_at >= old_skip and length > 0, seed
            assert at + length <= len(new), seed
            assert new[at : at + length] == old[old_at : old_at + length], seed
        assert all(a.new + a.length <= b.new for a, b in pairwise(matches)), seed


OLD = random.Random(0).randbytes(200_000)
PARTS = [OLD[at : at + 4000] for at in range(0, len(OLD), 4000)]


@pytest.mark.parametrize(
    ("new", "shared"),
    [
        (OLD + b"appended", 200_000),
        (OLD[:500] + b"inserted" + OLD[500:], 200_000),
        (OLD[:100] + OLD[30_000:] + b"a sliding window", 170_100),
        (b"edit".join(PARTS), 200_000),
        (b"".join(reversed(PARTS)), 190_000),
    ],
    ids=["append", "insert", "window", "scattered", "reordered"],
)
def test_what_is_shared_is_found(new, shared):
    assert covered(OLD, new) >= shared


def test_new_content_matches_nothing():
    assert covered(OLD, random.Random(1).randbytes(200_000)) == 0
