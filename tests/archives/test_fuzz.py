"""An export is changed, imported and then used.

Most changes have their checksums, ids and hashes made valid again, so that they reach the code
that reads notes, heads and values.
"""

import io
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import casstore
from casstore._format import heads
from casstore._format.archive import ArchiveWriter, ChunkItem, RunItem, read_archive
from casstore._format.framing import frame, unframe
from casstore._format.header import HEADER_KEY
from casstore._log.chunk_io import ChunkSink
from casstore._log.open_segment import OpenSegment
from casstore._log.operations import Draft
from casstore._log.record_builder import RecordBuilder
from casstore._log.view import View
from casstore._values.tree import Tagged, read_tree
from tests.log.fuzzing import ODD_VALUES, fuzz, mutated, packed
from tests.support.internals import backend_of

from .contents import CONTENTS, common_uses

COMMON_USES = 3  # for each case, as all of them would take too long
ODD = [*ODD_VALUES, Tagged(49, [0, 1 << 60, 1]), Tagged(80, [1]), Tagged(33, b"\xed\xa0\x80")]


class Record(NamedTuple):
    manifest: object
    note: bytes
    values: dict


class Archive:
    def __init__(self, store, path):
        store.export_file(path)
        self.backend = backend_of(store)
        self.features = unframe(self.backend.read(HEADER_KEY, None, 0)[0], HEADER_KEY, "")["read"]
        self.items = list(read_archive(io.BytesIO(path.read_bytes())))
        self.runs = [at for at, item in enumerate(self.items) if type(item) is RunItem]
        self.records = {at: self._read(self.items[at].key) for at in self.runs}
        self.note_items = [i for r in self.records.values() for x in r for i in x[0].note.items()]

    def _read(self, key):
        view = View(self.backend, key)
        return [Record(m, m.encoded_note, view.load(m)) for m in view.scan()]

    def spoilt(self, chance):
        items, roll = list(self.items), chance.random()
        if roll < 0.7:
            [at] = chance.choices(self.runs, [len(self.records[at]) for at in self.runs])
            items[at : at + 1] = self._rewritten(items[at], self._spoil_record(chance, at))
        elif roll < 0.85:
            key, head, rows = items[at := chance.choice(self.runs)]
            items[at] = RunItem(key, frame(mutated(chance, unframe(head, key, "")), key), rows)
        elif roll < 0.95:
            _spoil_item(chance, items)
        writer = ArchiveWriter(file := io.BytesIO(), self.features)
        for item in items:
            (writer.add_run if type(item) is RunItem else writer.add_chunk)(*item)
        writer.finish()
        return file.getvalue() if roll < 0.95 else _spoil_bytes(chance, file.getvalue())

    def _spoil_record(self, chance, run):
        records = list(self.records[run])
        manifest, note, values = records[at := chance.randrange(len(records))]
        roll, name = chance.random(), chance.choice([*values] or ["x"])
        if roll < 0.4:
            note = packed(mutated(chance, manifest.note, ODD))
        elif roll < 0.55:
            key, value = chance.choice(self.note_items or [("label", "x")])
            note = packed(
                manifest.note | {key: chance.choice([value, mutated(chance, value, ODD)])}
            )
        elif roll < 0.9 and values:
            values = values | {name: packed(mutated(chance, read_tree(values[name]), ODD))}
        else:
            data = values.get(name, b"\x01")
            values = {other: values[other] for other in values if other != name}
            values |= {chance.choice(["", "x", "0:", "state", "a.b"]): data} if roll < 0.95 else {}
        records[at] = Record(manifest, note, values)
        return records

    def _rewritten(self, run, records):
        """With new ids, and the chunks that it needs now."""
        head, parent = heads.decode_head(run.key, run.head), b""
        builder, sink = RecordBuilder(OpenSegment(0, 0)), ChunkSink(self.backend)
        source = View(self.backend, run.key).source
        builder.has_folders = "folders" in head.features
        with suppress(casstore.Error):  # the writer reads notes and folders too
            for manifest, note, values in records:
                place = manifest.position, manifest.time
                if manifest.is_step:
                    draft = Draft(values, {}, b"", is_step=True)
                    parent = builder.add_step(*place, parent, note, draft, sink, source)
                else:
                    builder.add_entry(*place, note, values, sink, source)
            head = head._replace(parent=parent, segment=builder.segment.position)
            rows = builder.take_rows(whole=True)[1]
            run = RunItem(run.key, heads.encode_head(run.key, head), rows)
        return [*(ChunkItem(*chunk) for chunk in sink.pending.items()), run]


def _spoil_item(chance, items):
    item = items.pop(at := chance.randrange(len(items)))
    if (roll := chance.random()) < 0.2:
        items += [item] * chance.randrange(3)
    elif type(item) is ChunkItem or roll < 0.4 or not item.rows:
        field = chance.choice(item._fields[:2])
        items.insert(at, item._replace(**{field: _spoil_bytes(chance, getattr(item, field))}))
    else:
        rows = list(item.rows)
        row = rows[index := chance.randrange(len(rows))]
        context = row.position.to_bytes(8) + b"".join(row.chunks)
        data = frame(mutated(chance, unframe(row.data, context, "")), context)
        rows[index] = row._replace(data=data)
        items.insert(at, item._replace(rows=rows))


def _spoil_bytes(chance, data):
    at = chance.randrange(len(data))
    rest = data[at + chance.choice([0, 1, 1, 1, len(data)]) :]
    return data[:at] + chance.randbytes(chance.randrange(3)) + rest


def archive_case(store, content, folder):
    content.fill(store, folder)
    archive = Archive(store, folder / "sound")

    def case(chance):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            scratch = Path(name)
            (scratch / "export").write_bytes(archive.spoilt(chance))
            with content.open(scratch / "store") as target:
                try:
                    target.import_file(scratch / "export")
                except casstore.Error:
                    assert not list(target.runs())
                    return
                common = common_uses(target, scratch / "store", scratch)
                uses = [*chance.sample(common, COMMON_USES), *content.uses(target, scratch)]
                for use in chance.sample(uses, len(uses)):
                    with suppress(casstore.Error):
                        use()

    return case


@pytest.mark.filterwarnings("ignore")  # of calls that run again
@pytest.mark.parametrize("name", CONTENTS)
def test_a_fuzzed_export_is_refused_or_gives_values_and_errors(name, tmp_path):
    with CONTENTS[name].open(tmp_path / "source") as store:
        fuzz(archive_case(store, CONTENTS[name], tmp_path), 40)
