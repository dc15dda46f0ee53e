"""Stores proven records anew, with their ids, so that none rests on a damaged byte."""

from collections.abc import Collection

from ..._format import positions
from ..._format.chunks import encode_file_chunk
from ..._format.folders import chunks_in, split_ids
from ..._format.header import FOLDERS
from ..._format.heads import Head
from ..._format.rows import Row
from ..._log.chunk_io import ChunkSink, ChunkSource
from ..._log.open_segment import OpenSegment
from ..._log.operations import Draft
from ..._log.record_builder import RecordBuilder
from ..._log.rewrite import with_totals
from ..._log.segment import Item
from ...backends import Backend
from .chunks import DamagedChunks
from .records import Proven


class Destination(ChunkSink):
    """Takes the chunks of every run, and counts them."""

    def __init__(self, backend: Backend, damaged: DamagedChunks) -> None:
        super().__init__(backend)
        self.damaged = damaged
        self.source = ChunkSource(backend, self)
        self.chunks = self.size = 0

    def add_encoded(self, address: bytes, stored: bytes) -> None:
        self.chunks += 1
        self.size += len(stored)
        super().add_encoded(address, stored)


class RunWriter:
    def __init__(self, destination: Destination, features: Collection[str]) -> None:
        self._destination = destination
        self._builder = RecordBuilder(OpenSegment(0, 0))
        self._builder.has_folders = FOLDERS in features
        self._items: list[Item] = []
        self.step_id = b""  # of the last step
        self.step_position = 0

    def add(self, record: Proven) -> None:
        """Raises `Corrupt`, and adds nothing, if a file of one of its folders is damaged."""
        position, time, _, parent, note, _, values, _ = record
        assert values is not None
        builder, sink = self._builder, self._destination
        for value in values.values() if builder.has_folders else ():
            for address in split_ids(chunks_in(value)):
                if address not in sink:
                    sink.add_encoded(address, encode_file_chunk(sink.damaged.exact(address)))
        if positions.is_step(position):
            draft = Draft(values, {}, b"", is_step=True)
            self.step_id = builder.add_step(position, time, parent, note, draft, sink, sink.source)
            self.step_position = position
        else:
            builder.add_entry(position, time, note, values, sink, sink.source)
        unsafe = {"unsafe": record.note.get("unsafe")}  # all that the head's totals need
        self._items.append(Item(position, time, unsafe, builder.step_size, ()))

    def finish(self, head: Head) -> tuple[Head, list[Row]]:
        rows = self._builder.take_rows(whole=True)[1]
        return with_totals(head, self._items, self._builder.segment), rows
