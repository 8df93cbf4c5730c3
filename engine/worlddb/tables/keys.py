"""Gives a key to each row that has none, so that the same table adds nothing a second time."""

import msgspec
import numpy as np
from blake3 import blake3
from msgspec.structs import replace
from numpy.typing import NDArray

from worlddb.requests import Claim, Event, Put
from worlddb.tables.rows import Parsed

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Keys:
    """A key is a digest of the row, and how many equal rows came before it. It keeps eight bytes for each row."""

    def __init__(self) -> None:
        # Sorted, and each under half as long as the one before.
        self._runs: list[NDArray[np.uint64]] = []

    def fill(self, parsed: Parsed) -> None:
        items = parsed.items
        rows = [row for row, item in enumerate(items) if isinstance(item, (Event, Claim, Put)) and not item.key]
        if not rows:
            return
        # Stored keys are made from this. If it changes, a table that was added before is added twice.
        hashes = [blake3(_encode((parsed.worlds[row], items[row]))) for row in rows]
        for _, (matrix, is_given) in sorted(parsed.vectors.items()):
            places, data = np.where(is_given, is_given.cumsum() - 1, -1)[rows].tolist(), matrix.view(np.uint8)
            for digest, place in zip(hashes, places, strict=True):
                if place >= 0:
                    digest.update(data[place].data)
        digests = [each.digest(12) for each in hashes]
        counts = self._count(np.frombuffer(b"".join(digests), [("head", "<u8"), ("", "<u4")])["head"])
        for row, own, count in zip(rows, digests, counts, strict=True):
            items[row] = replace(items[row], key=f"import-{own.hex()}-{count}")  # type: ignore[type-var]

    def _count(self, heads: NDArray[np.uint64]) -> list[int]:
        run = heads[order := heads.argsort(kind="stable")]
        earlier = np.arange(len(run)) - run.searchsorted(run)
        for each in self._runs:
            earlier += each.searchsorted(run, "right") - each.searchsorted(run)
        while self._runs and len(self._runs[-1]) <= 2 * len(run):
            run = np.sort(np.concatenate([self._runs.pop(), run]), kind="stable")
        self._runs.append(run)
        counts: list[int] = earlier[order.argsort()].tolist()
        return counts
