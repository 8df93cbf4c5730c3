"""Hashes the terms of texts and counts them, for the word index. `ANALYZER_VERSION` covers these hashes too."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from worlddb.text.words import ASCII_FOLD, Memo, stem, terms
from worlddb_ledger import LIGHT, sharing_gil

_CACHED_PIECES, _CACHED_TERMS = 100_000, 16_384
_HASH = np.dtype("<u8")
_TEXTS_PER_TURN = 64
_COMPILED_FROM_TEXTS = 2048
# A text is hashed about this many bytes at a time, since one call to C keeps the GIL.
_STRETCH_BYTES = 4096
# Hashes take about as much memory as their text does.
_AHEAD_FROM_CHARACTERS, _AHEAD_CHARACTERS_MAX = 32_768, 64 << 20


def term_hashes(terms: Sequence[str]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each term, the same in every process and on every machine."""
    packed = b"".join(map(_term_hashes.__getitem__, map(str.encode, terms)))
    return np.frombuffer(packed, _HASH).astype(np.uint64, copy=False)


def distinct_terms(text: str) -> list[int]:
    """Return a number for each distinct term, in order. It is several times faster than `terms`."""
    return list(dict.fromkeys(memoryview(hash_text(text)).cast("Q")))


class TermCounts(NamedTuple):
    """Term `i`, by its hash, is in the texts `docs[offsets[i]:offsets[i + 1]]`. Hashes rise, as do a term's texts."""

    hashes: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    docs: NDArray[np.uint32]
    # How often, up to 255.
    counts: NDArray[np.uint8]
    # The number of terms in each text.
    lengths: NDArray[np.uint32]


def count_terms(texts: Sequence[str]) -> TermCounts:
    """A few texts are not worth loading numba for."""
    return count_terms_plainly(texts) if len(texts) < _COMPILED_FROM_TEXTS else count_terms_compiled(texts)


class Hashed:
    def __init__(self, packed: bytes) -> None:
        self.packed = packed


_ahead = WeakValueDictionary[str, Hashed]()


def hash_ahead(texts: Sequence[str]) -> list[Hashed]:
    """Do most of what `count_terms` will do for long texts, while no lock is held. It counts while this is kept."""
    size = sum(map(len, texts))
    # Many short texts are counted by the compiled code.
    is_plain = len(texts) < _COMPILED_FROM_TEXTS or size >= len(texts) * _STRETCH_BYTES
    if not is_plain or not _AHEAD_FROM_CHARACTERS <= size <= _AHEAD_CHARACTERS_MAX:
        return []
    return [_ahead.setdefault(text, Hashed(hash_text(text))) for text in sharing_gil(texts)]


def take_hashed(text: str, packed: bytes) -> Hashed:
    """As `hash_ahead`, with what `hash_text` gave in another process."""
    return _ahead.setdefault(text, Hashed(packed))


def count_terms_compiled(texts: Sequence[str]) -> TermCounts:
    from worlddb_kernels.compiled import tokens

    encoded = [text.encode(errors="replace") for text in texts]
    joined = b" ".join([*encoded, b""]).translate(ASCII_FOLD)
    pieces, piece_ends, spans = tokens.split(joined, (np.fromiter(map(len, encoded), np.int64) + 1).cumsum())
    distinct = map(joined.__getitem__, map(slice, *spans.T.tolist()))
    packed = list(map(_piece_hashes.__getitem__, sharing_gil(distinct, LIGHT)))
    hashes, terms = np.unique(np.frombuffer(b"".join(packed), _HASH), return_inverse=True)
    term_ends = np.append(0, np.fromiter(map(len, packed), np.int64).cumsum() // _HASH.itemsize)
    return TermCounts(hashes, *tokens.invert(pieces, piece_ends, term_ends, terms, len(hashes)))


def count_terms_plainly(texts: Sequence[str]) -> TermCounts:
    packed = list(map(hash_text, sharing_gil(texts, _TEXTS_PER_TURN)))
    lengths = np.fromiter(map(len, packed), np.uint32, len(packed)) // _HASH.itemsize
    hashes = np.frombuffer(b"".join(packed), _HASH)
    order = hashes.argsort(kind="stable")
    hashes = hashes[order]
    docs = np.arange(len(packed), dtype=np.uint32).repeat(lengths)[order]
    is_edge = np.ones(len(hashes) + 1, np.bool_)
    is_edge[1:-1] = (hashes[1:] != hashes[:-1]) | (docs[1:] != docs[:-1])
    edges = is_edge.nonzero()[0]
    starts = edges[:-1]
    hashes = hashes[starts]
    is_edge = np.ones(len(hashes) + 1, np.bool_)
    is_edge[1:-1] = hashes[1:] != hashes[:-1]
    offsets, counts = is_edge.nonzero()[0], np.minimum(edges[1:] - starts, 255).astype(np.uint8)
    return TermCounts(hashes[offsets[:-1]], offsets, docs[starts], counts, lengths)


def _hash_piece(piece: bytes) -> bytes:
    """The packed term hashes of a piece of text that lies between ASCII spaces or punctuation."""
    # Letters and digits of ASCII are one word, and already folded.
    own = [stem(piece.decode())] if piece.isalnum() else terms(piece.decode())
    return b"".join([_hash_term(term.encode()) for term in own])


def _hash_term(term: bytes) -> bytes:
    return blake2b(term, digest_size=8).digest()


def hash_text(text: str) -> bytes:
    """Return the hash of each of its terms, in order and packed."""
    if _ahead and (known := _ahead.get(text)) is not None:
        return known.packed
    folded = text.encode(errors="replace").translate(ASCII_FOLD)
    if len(folded) <= _STRETCH_BYTES:
        return _hash_folded(folded)
    return b"".join(map(_hash_folded, sharing_gil(_stretches(folded), 1)))


def _hash_folded(folded: bytes) -> bytes:
    return b"".join(map(_piece_hashes.__getitem__, folded.split()))


def _stretches(folded: bytes) -> Iterator[bytes]:
    start = 0
    while (end := folded.find(b" ", start + _STRETCH_BYTES)) >= 0:
        yield folded[start:end]
        start = end
    yield folded[start:]


_piece_hashes, _term_hashes = Memo(_hash_piece, _CACHED_PIECES), Memo(_hash_term, _CACHED_TERMS)
