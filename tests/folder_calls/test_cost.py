import random

import casstore
from bench.measure import disk_bytes

from .support import append

FILES, CALLS = 2000, 60


def test_a_call_costs_about_its_edits_and_not_its_folder_s_listing(store, path, work):
    names = [f"package{n % 50}/module{n}.py" for n in range(FILES)]
    for name in names:
        append(work, name, name)

    @casstore.tool
    def edit(n, work):
        for name in random.Random(n).sample(names, 3):
            append(work, n, name)

    with store.record("job"):
        edit(-1, work)
        before = disk_bytes(path)
        for n in range(CALLS):
            edit(n, work)
        assert (disk_bytes(path) - before) / CALLS < 8000  # the listing has over 130,000 bytes
