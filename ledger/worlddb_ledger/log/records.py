"""What the ledger stores, and the exact bytes of it. docs/format.md describes the same."""

import os
import struct
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, compress, zip_longest
from typing import Any, TypeVar

import msgspec
import zstandard
from blake3 import blake3
from msgspec import Struct

from worlddb_ledger.errors import StoreCorrupt
from worlddb_ledger.log.entries import Entry, FactEntry, Kind, NodeEntry
from worlddb_ledger.log.merkle import TREE, Leaves, Subtrees, blocks, peaks_of
from worlddb_ledger.log.moments import Moment
from worlddb_ledger.system.gil import LIGHT, sharing_gil

T = TypeVar("T")

NONCE_BYTES = 16
MARK_BYTES = 16

# Below this, a zstandard frame saves too little to be worth reading back.
_COMPRESS_FROM_BYTES = 400
_FRAME, _BRACE = zstandard.FRAME_HEADER, ord("{")


class Erased(StoreCorrupt):
    """A body that was wanted is gone. That is damage, unless a commit erased it after the read began."""


class Content(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a node says. A world or a session has its name as its text."""

    type: str
    text: str
    speaker: str | None = None
    role: str | None = None
    at: Moment | None = None
    session: str | None = None
    key: str | None = None
    part: tuple[int, int] | None = None
    metadata: dict[str, Any] = {}
    # A fact's subject, or a document's name. A fact's `at` is its `valid_from`, if the caller stated one.
    subject: str | None = None
    predicate: str | None = None
    # A form and its JSON, as `Value` reads them.
    value: tuple[str, Any] | None = None
    valid_to: Moment | None = None
    # An entity's kind.
    kind: str | None = None
    # Whether the store made it: an entity that a fact names, an extracted fact, or a summary from consolidation.
    implied: bool = False


class Cuts(Struct, frozen=True, array_like=True):
    """What stands in for the entries that pruning has taken out of a commit."""

    # How many entries it had, where those that are left stood, and the numbers of their nodes.
    size: int
    places: list[int]
    numbers: list[int]
    # Of the `blocks` of each gap, in order.
    hashes: list[bytes]


class Commit(Struct, frozen=True, array_like=True):
    tx: int
    recorded_at: int
    entries: list[msgspec.Raw]
    cuts: Cuts | None = None

    @property
    def size(self) -> int:
        return len(self.entries) if self.cuts is None else self.cuts.size

    @property
    def places(self) -> Sequence[int]:
        return range(len(self.entries)) if self.cuts is None else self.cuts.places

    def decode_entries(self) -> list[Entry]:
        runs = (self.entries[first : first + LIGHT] for first in range(0, len(self.entries), LIGHT))
        return list(chain.from_iterable(decode(encode(run), _ENTRIES) for run in sharing_gil(runs, 1)))

    def leaf(self) -> bytes:
        root = Leaves(self.entries).root() if self.cuts is None else TREE.fold(peaks_of(self.subtrees(), 0, self.size))
        return commit_leaf(self.tx, self.recorded_at, root)

    def subtrees(self) -> Subtrees:
        """Of the tree over its entries: all that the path of one that is left needs."""
        leaves = (TREE.leaf(bytes(raw)) for raw in sharing_gil(self.entries, LIGHT))
        if self.cuts is None:
            return TREE.subtrees_of(leaves)
        hashes, pieces = iter(self.cuts.hashes), list[tuple[int, bytes]]()
        for gap, leaf in zip_longest(_gaps(self.places, self.size), leaves):
            pieces += [(level, next(hashes, b"")) for level, _ in blocks(*gap)] + [(0, leaf)] * bool(leaf)
        return TREE.subtrees_over(pieces)

    def thinned(self, stays: Sequence[bool], numbers: list[int]) -> "Commit":
        """With only some of its entries, and the same leaf."""
        subtrees, places = self.subtrees(), list(compress(self.places, stays))
        hashes = [subtrees(*block) for gap in _gaps(places, self.size) for block in blocks(*gap)]
        cuts = Cuts(self.size, places, numbers, hashes)
        return Commit(self.tx, self.recorded_at, list(compress(self.entries, stays)), cuts)


def _gaps(places: Sequence[int], size: int) -> Iterator[tuple[int, int]]:
    """What lies before each place, and after the last."""
    return zip([0, *(place + 1 for place in places)], [*places, size], strict=True)


def commit_leaf(tx: int, recorded_at: int, entries_root: bytes) -> bytes:
    return TREE.leaf(struct.pack(">Qq", tx, recorded_at) + entries_root)


class Tip(Struct, frozen=True, array_like=True, gc=False):
    """Where the ledger stood after a commit."""

    tx: int = 0
    recorded_at: int | None = None
    node_count: int = 0
    # The hashes of the log's subtrees that this commit completed, from its own leaf upward.
    subtrees: list[bytes] = []
    clock: int | None = None
    clock_jumps: int = 0
    clock_behind_us: int = 0
    # How many nodes have been erased, and how many of those were worlds or sessions.
    erased: int = 0
    erased_places: int = 0


class Body(Struct, frozen=True, gc=False):
    """A node's deletable bytes, ready to store: a nonce, then the content as JSON."""

    id: bytes
    json: bytes
    packed: bytes
    # None for the stub of an erased node.
    content: Content | None = None

    @classmethod
    def of(cls, content: Content, nonce: bytes | None = None) -> "Body":
        nonce = nonce or os.urandom(NONCE_BYTES)
        plain = nonce + (text := _encode_json(content))
        packed = plain if len(text) < _COMPRESS_FROM_BYTES else nonce + _compress(text)
        return cls(blake3(plain).digest(), text, packed, content)

    @property
    def nonce(self) -> bytes:
        return self.packed[:NONCE_BYTES]

    @property
    def fingerprint(self) -> bytes:
        return blake3(self.json).digest()


class Stored(Struct, frozen=True, array_like=True, gc=False):
    """A node as it is kept: its entry again, to spare a visit to the log, and what erasure deletes."""

    tx: int
    recorded_at: int
    entry: NodeEntry | FactEntry
    body: bytes | None
    # The keyed hashes that it can be looked up by: its own, and those that it shares with other nodes.
    marks: list[bytes] = []
    groups: list[bytes] = []
    # What a fact's value is compared by.
    value_key: bytes | None = None

    @property
    def start(self) -> int:
        """When it happened or, if it is undated, when it was recorded."""
        return self.recorded_at if self.entry.at is None else self.entry.at

    @property
    def nonce(self) -> bytes:
        return (self.body or b"")[:NONCE_BYTES]

    def json(self) -> bytes:
        """The content's bytes, checked against the id."""
        if self.body is None:
            raise Erased(f"The body of node {self.entry.id.hex()} is gone, with no erasure. Restore from a backup.")
        plain, text = self.body, self.body[NONCE_BYTES:]
        if text.startswith(_FRAME):
            plain = plain[:NONCE_BYTES] + (text := _decompress(text))
        if blake3(plain).digest() != self.entry.id:
            raise StoreCorrupt(f"The body of node {self.entry.id.hex()} does not match its id. Restore from a backup.")
        return text

    def trusted_json(self) -> bytes:
        """As `json`, for a node that has been `checked`."""
        text = (self.body or b"")[NONCE_BYTES:]
        return text if text[0] == _BRACE else _decompress(text)

    def checked(self) -> "Stored":
        self.json()
        return self

    def content(self) -> Content:
        return _CONTENT.decode(self.json())

    def fingerprint(self) -> bytes:
        return blake3(self.json()).digest()


# What is read for a node that pruning has forgotten.
BLANK = Stored(0, 0, NodeEntry(bytes(32), Kind.EVENT, 0), None)


def could_correct(new: Stored, old: Stored) -> bool:
    """Whether the two have in common all that an amendment keeps of an entry."""
    ours, theirs = ((each.kind, each.home, each.at, getattr(each, "timeline", 0)) for each in (new.entry, old.entry))
    return ours == theirs


def nonces(count: int) -> list[bytes]:
    """From one system call, since each gives up the GIL."""
    noise = os.urandom(count * NONCE_BYTES)
    return [noise[start : start + NONCE_BYTES] for start in range(0, len(noise), NONCE_BYTES)]


def make_mark(salt: bytes, purpose: bytes, data: bytes) -> bytes:
    """A lookup key that shows no text. The salt is a world's nonce, so it means nothing once that world is erased."""
    return blake3(salt + purpose + data).digest(MARK_BYTES)


def decode(data: bytes | msgspec.Raw, decoder: msgspec.msgpack.Decoder[T]) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreCorrupt(f"A record of the ledger cannot be read ({error}). Restore from a backup.") from error


def decode_nodes(rows: Sequence[Any]) -> list[Stored]:
    # As one MessagePack array, which takes one call.
    return decode(b"".join([_ARRAY.pack(0xDD, len(rows)), *rows]), _NODES)


def contents_of(checked: Sequence[Stored]) -> list[Content]:
    """As `Stored.content`, for nodes that have been `checked`."""
    texts = [(each.body or b"")[NONCE_BYTES:] for each in checked]
    return _CONTENTS.decode(b"[%b]" % b",".join([text if text[0] == _BRACE else _decompress(text) for text in texts]))


encode = msgspec.msgpack.Encoder().encode
ENTRY: msgspec.msgpack.Decoder[Entry] = msgspec.msgpack.Decoder(Entry)
_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
COMMIT = msgspec.msgpack.Decoder(Commit)
TIP = msgspec.msgpack.Decoder(Tip)
STORED = msgspec.msgpack.Decoder(Stored)

_encode_json = msgspec.json.Encoder(order="deterministic").encode
_CONTENT, _CONTENTS = msgspec.json.Decoder(Content), msgspec.json.Decoder(list[Content])
_NODES, _ARRAY = msgspec.msgpack.Decoder(list[Stored]), struct.Struct(">BI")


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def _compress(text: bytes) -> bytes:
    frame = _codecs.compressor.compress(text)
    return frame if len(frame) < 0.9 * len(text) else text


def _decompress(data: bytes) -> bytes:
    try:
        return _codecs.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise StoreCorrupt(f"A body cannot be decompressed ({error}). Restore from a backup.") from error
