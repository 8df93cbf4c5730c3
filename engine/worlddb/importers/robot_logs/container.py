"""Walks the records of an MCAP file in order, as far as they were written.

The library's own readers lose all of a chunk that was cut off, and take the start of a cut message for the whole.
"""

import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, Message, Schema
from mcap.writer import MCAP0_MAGIC

from worlddb.limits import MCAP_RECORD_BYTES

_FRAME = struct.Struct("<BQ")
_BLOCK_BYTES = 2**20
# A whole record may end in a few zeros of its own.
_UNWRITTEN = bytes(16)
_FAULTS = (McapError, struct.error, ValueError, OverflowError, RuntimeError, zstandard.ZstdError)


class Damage(NamedTuple):
    cause: str
    remedy: str = "Copy the file again."


class Attached:
    """A file inside the recording, which is not read."""


Item = Schema | Channel | Message | Attached | Damage


class Container:
    def __init__(self, file: IO[bytes]) -> None:
        # The recorder may still be writing, so the end is settled once.
        self._file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(max(self.size - len(MCAP0_MAGIC), len(MCAP0_MAGIC)))
        self.is_cut_off: bool = file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC

    def items(self) -> Iterator[tuple[int, Item]]:
        """Each comes with the offset of its record, or of the chunk that holds it."""
        file, start, end = self._file, len(MCAP0_MAGIC), self._written_bytes()
        while start + _FRAME.size <= end:
            file.seek(start)
            opcode, length = _FRAME.unpack(file.read(_FRAME.size))
            present = min(length, end - start - _FRAME.size)
            if opcode in (Opcode.DATA_END, Opcode.FOOTER):
                yield from self._after_data(start, end)
                return
            if not opcode or (present < length and not self.is_cut_off):
                break
            try:
                for item in _read(file, opcode, present, is_whole=present == length):
                    yield start, item
            except _FAULTS as error:
                yield start, Damage(f"This record cannot be read ({str(error) or 'it ends too soon'}).")
            start += _FRAME.size + length
        if start + _FRAME.size <= end or not self.is_cut_off:
            yield start, Damage("The file is damaged here, and nothing after this can be read.")

    def _after_data(self, start: int, end: int) -> Iterator[tuple[int, Item]]:
        """The summary is not needed. But files that were joined have more recordings after its footer."""
        opcode = None
        while opcode != Opcode.FOOTER and start + _FRAME.size <= end:
            self._file.seek(start)
            opcode, length = _FRAME.unpack(self._file.read(_FRAME.size))
            start += _FRAME.size + length
        self._file.seek(min(start, end))
        if self._file.read(2 * len(MCAP0_MAGIC)) == 2 * MCAP0_MAGIC:
            yield start + len(MCAP0_MAGIC), Damage("Another recording begins here.", "Import each as its own file.")

    def _written_bytes(self) -> int:
        """A power loss can leave zeros where the file had grown and its data had not reached the disk."""
        end = self.size
        while end:
            self._file.seek(start := max(end - _BLOCK_BYTES, 0))
            if (end := start + len(self._file.read(end - start).rstrip(b"\0"))) > start:
                break
        return end if self.size - end >= len(_UNWRITTEN) else self.size


def _read(file: IO[bytes], opcode: int, length: int, *, is_whole: bool) -> Iterator[Item]:
    if opcode == Opcode.ATTACHMENT:
        yield Attached()
    elif opcode == Opcode.CHUNK:
        yield from _read_chunk(_body(file, length), is_whole=is_whole)
    elif is_whole:
        yield from _read_plain(file, opcode, length)


def _read_plain(file: IO[bytes], opcode: int, length: int) -> Iterator[Item]:
    if opcode == Opcode.MESSAGE:
        yield Message.read(_body(file, length), length)
    elif opcode == Opcode.CHANNEL:
        yield Channel.read(_body(file, length))
    elif opcode == Opcode.SCHEMA:
        yield Schema.read(_body(file, length))


def _body(file: IO[bytes], length: int) -> ReadDataStream:
    _check_size(length)
    return ReadDataStream(io.BytesIO(file.read(length)))


def _read_chunk(body: ReadDataStream, *, is_whole: bool) -> Iterator[Item]:
    try:
        chunk = Chunk.read(body)
    except _FAULTS:
        if is_whole:
            raise
        return
    records = _unpacked(chunk)
    size, start = records.tell(), 0
    if is_whole and size != chunk.uncompressed_size:
        raise ValueError("the chunk is not of the size that it states")
    if is_whole and chunk.uncompressed_crc not in (0, zlib.crc32(records.getbuffer())):
        raise ValueError("the chunk fails its checksum")
    while start + _FRAME.size <= size:
        records.seek(start)
        opcode, length = _FRAME.unpack(records.read(_FRAME.size))
        if (start := start + _FRAME.size + length) <= size:
            yield from _read_plain(records, opcode, length)
    if is_whole and start != size:
        raise ValueError("the chunk ends inside a record")


def _unpacked(chunk: Chunk) -> io.BytesIO:
    """Of a chunk that was cut off, the compressed blocks that are whole."""
    packed, records = io.BytesIO(chunk.data), io.BytesIO()
    read: Callable[[int], bytes]
    if chunk.compression == "zstd":
        read = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read1
    elif chunk.compression == "lz4":
        read = lz4.frame.LZ4FrameFile(packed).read1
    elif not chunk.compression:
        read = packed.read1
    else:
        raise ValueError(f"its compression is {chunk.compression[:40]!r}, and not zstd or lz4")
    with suppress(EOFError):
        while records.write(read(_BLOCK_BYTES)):
            _check_size(records.tell())
    return records


def _check_size(size: int) -> None:
    if size > MCAP_RECORD_BYTES:
        raise ValueError(f"it is over the limit of {MCAP_RECORD_BYTES:,} bytes")
