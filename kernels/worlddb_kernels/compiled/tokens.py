"""Splits a batch of texts into pieces, and turns their terms into postings. `count_terms` has the plain twin."""

import numpy as np

from worlddb_kernels.arrays import Bytes, Integers, Ordinals
from worlddb_kernels.compiled.jit import kernel, reads, writes

_SPACE = 32


def split(text: bytes, ends: Integers) -> tuple[Integers, Integers, Integers]:
    """`text` is the texts end to end, with a space after each, and spaces alone part the pieces.

    Return which distinct piece each one is, where each text's pieces end, and the span of each distinct piece.
    """
    data = np.frombuffer(text, np.uint8)
    most = len(data) // 2 + 1
    # Pages that are never written take no memory.
    pieces, piece_ends, spans = np.empty(most, np.int64), np.empty(len(ends), np.int64), np.empty((most, 2), np.int64)
    count = _split(data, ends, pieces, piece_ends, spans)
    return pieces[: piece_ends[-1]], piece_ends, spans[:count]


def invert(
    pieces: Integers, piece_ends: Integers, term_ends: Integers, terms: Integers, term_count: int
) -> tuple[Integers, Ordinals, Bytes, Ordinals]:
    """Distinct piece `p` has `terms[term_ends[p]:term_ends[p + 1]]`, which number the distinct terms.

    Return where each term's postings start, their texts and counts, and each text's length in terms.
    """
    most = int(np.diff(term_ends).take(pieces).sum())
    offsets, lengths = np.zeros(term_count + 1, np.int64), np.zeros(len(piece_ends), np.uint32)
    docs, counts = np.empty(most, np.uint32), np.empty(most, np.uint8)
    _invert(pieces, piece_ends, term_ends, terms, offsets, docs, counts, lengths)
    return offsets, docs[: offsets[-1]].copy(), counts[: offsets[-1]].copy(), lengths


@kernel(reads("uint8"), reads("int64"), writes("int64"), writes("int64"), writes("int64", 2), allocates=True)
def _split(data: Bytes, ends: Integers, pieces: Integers, piece_ends: Integers, spans: Integers) -> int:
    table, digests = np.full(1 << 12, -1, np.int64), np.empty(len(spans), np.uint64)
    at = found = count = 0
    for text in range(len(ends)):
        while at < ends[text]:
            start, digest = at, np.uint64(0xCBF29CE484222325)
            while data[at] != _SPACE:
                digest = (digest ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
                at += 1
            size, at = at - start, at + 1
            if not size:
                continue
            digest ^= digest >> np.uint64(29)
            slot = np.int64(digest & np.uint64(len(table) - 1))
            piece = table[slot]
            while piece >= 0:
                other = spans[piece, 0]
                if digests[piece] == digest and spans[piece, 1] - other == size:
                    same = 0
                    while same < size and data[other + same] == data[start + same]:
                        same += 1
                    if same == size:
                        break
                slot = (slot + 1) & (len(table) - 1)
                piece = table[slot]
            if piece < 0:
                piece, table[slot] = count, count
                spans[piece, 0], spans[piece, 1], digests[piece] = start, start + size, digest
                count += 1
                if 2 * count > len(table):
                    table = np.full(4 * len(table), -1, np.int64)
                    for each in range(count):
                        slot = np.int64(digests[each] & np.uint64(len(table) - 1))
                        while table[slot] >= 0:
                            slot = (slot + 1) & (len(table) - 1)
                        table[slot] = each
            pieces[found] = piece
            found += 1
        piece_ends[text] = found
    return count


@kernel(*[reads("int64")] * 4, writes("int64"), writes("uint32"), writes("uint8"), writes("uint32"), allocates=True)
def _invert(
    pieces: Integers,
    piece_ends: Integers,
    term_ends: Integers,
    terms: Integers,
    offsets: Integers,
    docs: Ordinals,
    counts: Bytes,
    lengths: Ordinals,
) -> None:
    """The first pass counts each term's texts, and the second fills them in."""
    places = offsets[:-1].copy()
    for is_filling in (False, True):
        last_text, first = np.full(len(places), -1, np.int64), 0
        for text in range(len(piece_ends)):
            for piece in pieces[first : piece_ends[text]]:
                for term in terms[term_ends[piece] : term_ends[piece + 1]]:
                    is_new, last_text[term] = last_text[term] != text, text
                    if not is_filling:
                        offsets[term + 1] += is_new
                        lengths[text] += 1
                    elif is_new:
                        docs[places[term]], counts[places[term]] = text, 1
                        places[term] += 1
                    elif counts[places[term] - 1] < 255:
                        counts[places[term] - 1] += 1
            first = piece_ends[text]
        if not is_filling:
            offsets[:] = offsets.cumsum()
            places[:] = offsets[:-1]
