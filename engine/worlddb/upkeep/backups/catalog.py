"""What a place holds, and how backups are dropped from it while others are being made, with no lock and no clock.

A backup first leaves a marker, which names the backup that it builds on. It then sends pieces under its own name, and
last its manifest. A drop cancels it by taking the manifest's key with an empty object. Only one of the two can win.
"""

import re
import secrets
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from blake3 import blake3
from msgspec import Meta, Struct

from worlddb.results import Backup, Head
from worlddb.upkeep.backups.places import BackupPlace
from worlddb_ledger import FORMAT_VERSION, Family, InvalidInput, NotFound, StoreCorrupt, encode

MANIFESTS, PIECES, MARKERS = "backups", "pieces", "unfinished"

_NAME = r"\d{6,}-\d{8}T\d{6}Z-[0-9a-f]{8}"


class Piece(Struct, frozen=True, array_like=True):
    """The rows of a series from where the piece before it ends."""

    end: bytes
    state: bytes
    # Of its rows, before they are compressed.
    digest: bytes
    size: int
    # It has no object if it has no rows.
    name: Annotated[str, Meta(pattern=rf"^({_NAME}\.\d+)?$")]
    stored_size: int


class Manifest(Struct, frozen=True):
    format: int
    name: str
    made_at: datetime
    # The id of the root world, which every copy of a store shares. Empty before its first write.
    store: bytes
    head: Head
    tip: bytes
    # The family, the first key and the pieces of each.
    series: list[tuple[Family, bytes, list[Piece]]]

    @property
    def pieces(self) -> list[Piece]:
        return [piece for *_, pieces in self.series for piece in pieces if piece.name]

    def summary(self) -> Backup:
        sent = sum(piece.stored_size for piece in self.pieces if piece.name.startswith(self.name))
        return Backup(self.name, self.made_at, self.head, sum(piece.stored_size for piece in self.pieces), sent)

    def pack(self) -> bytes:
        data = encode(self)
        return blake3(data).digest() + data


class _Version(Struct):
    format: int


def names_in(place: BackupPlace) -> list[str]:
    """The finished backups, oldest first."""
    names = (name for name, size in place.sizes(MANIFESTS).items() if size and re.fullmatch(_NAME, name))
    return sorted(names, key=lambda name: (_number(name), name))


def name_after(last: str, made_at: datetime) -> str:
    """It begins with a number, so that a wrong clock cannot make the newest backup look the oldest."""
    return f"{_number(last) + 1:06}-{made_at.astimezone(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def find_name(place: BackupPlace, given: str | None) -> str:
    """That of the newest backup, or of the one with that name or number."""
    if not (names := names_in(place)):
        raise NotFound(f"There is no backup in {place}. Check the place.")
    if given is None:
        return names[-1]
    found = [name for name in names if given.lstrip("0") in (name.lstrip("0"), str(_number(name)))]
    if not found:
        raise NotFound(f"There is no backup {given!r} in {place}. The newest is {names[-1]}.")
    if len(found) > 1:
        raise InvalidInput(f"Several backups have the number {given}. Name one in full: {', '.join(found)}.")
    return found[0]


def read_manifest(place: BackupPlace, name: str) -> Manifest | None:
    """None if it has been dropped."""
    if not (data := place.get(f"{MANIFESTS}/{name}")):
        return None
    if blake3(data[32:]).digest() != data[:32]:
        raise StoreCorrupt(f"The backup {name} in {place} is damaged. Drop it by its name, and use another.")
    if (version := msgspec.msgpack.decode(data[32:], type=_Version).format) != FORMAT_VERSION:
        raise InvalidInput(f"The backup {name} has format {version}. Use the WorldDB that made it.")
    return msgspec.msgpack.decode(data[32:], type=Manifest)


def marker_of(name: str, base: str) -> str:
    return f"{MARKERS}/{name}_{base}"


def keep_newest(place: BackupPlace, count: int) -> list[str]:
    """Drop the others, and return their names."""
    names = names_in(place)
    for name in names[-count:]:
        # A damaged one must not count, at the cost of one that is whole.
        read_manifest(place, name)
    return drop(place, names[:-count])


def drop(place: BackupPlace, names: list[str]) -> list[str]:
    """Then delete every piece that no backup needs, whatever has left it. So it may be repeated after a crash."""
    place.delete([f"{MANIFESTS}/{name}" for name in names])
    # Listed first: whoever made one of these has a marker or a manifest by now, or has given up.
    pieces = place.sizes(PIECES)
    while (needs := _needs(place)) is None:
        pass
    needed, unfinished = needs
    owners = {name: found[1] for name in pieces if (found := re.match(rf"({_NAME})\.\d+", name))}
    unused = [name for name, owner in owners.items() if name not in needed and owner not in unfinished]
    place.delete([f"{PIECES}/{name}" for name in unused])
    return names


def _needs(place: BackupPlace) -> tuple[set[str], set[str]] | None:
    """The pieces of the finished backups, and the names of those that may yet finish. None if it must look again."""
    markers, names = seen = _markers(place), names_in(place)
    # One that builds on any but the newest was cut short or overtaken, and would hold on to what is dropped.
    if overtaken := {name: base for name, base in markers.items() if base != (names or [""])[-1]}:
        for name, base in overtaken.items():
            place.put_new(f"{MANIFESTS}/{name}", b"")
            place.delete([marker_of(name, base)])
        return None
    needed = set[str]()
    for name in names:
        if (manifest := read_manifest(place, name)) is None:
            return None
        needed.update(piece.name for piece in manifest.pieces)
    return (needed, set(markers)) if (_markers(place), names_in(place)) == seen else None


def _markers(place: BackupPlace) -> dict[str, str]:
    found = (re.fullmatch(rf"({_NAME})_({_NAME}|)", name) for name in place.sizes(MARKERS))
    return {each[1]: each[2] for each in found if each}


def _number(name: str) -> int:
    return int(name.partition("-")[0] or 0)
