"""A note that is imported again: an unchanged paragraph stays, an edited one is superseded, a deleted one retired."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import Any

from blake3 import blake3
from msgspec.structs import replace

from worlddb.importers.records import Note, Record
from worlddb.importers.storing import Destination
from worlddb.requests import Event
from worlddb.results import Node, NodeStatus

_PREFIX = "note-"
_ENDED = (NodeStatus.SUPERSEDED, NodeStatus.RETIRED)
_WORD = re.compile(r"\w+")
# The share of their words that an edited paragraph and its successor have in common.
_ALIKE = 0.3
# Past this many pairs in a note, the old paragraphs are retired and not matched with the new.
_PAIRS = 250_000


class Notes:
    def __init__(self, to: Destination) -> None:
        self._to = to
        self._open: list[_Edition] = []
        # The texts of the notes that are new, so that one which was only moved can be told.
        self._arrivals: dict[Note, dict[bytes, str]] = {}

    def prepare(self, record: Record) -> Record:
        if record.note is None:
            return record
        if not self._open or self._open[-1].note != record.note:
            stored = self._stored(record.note) if self._has_notes else []
            self._open.append(_Edition(record.note, stored))
        edition = self._open[-1]
        events = [edition.keyed(event, self._unnamed(event)) for event in record.events]
        self._to.duplicates += events.count(None)
        return replace(record, events=list(filter(None, events)))

    def settle(self, is_last: bool) -> None:
        """Call it once the prepared records are stored. More of the last note may follow."""
        while len(self._open) > (not is_last):
            edition = self._open.pop(0)
            self._to.end(edition.ended(self._to))
            if self._has_notes and not edition.keys_before:
                self._arrivals[edition.note] = edition.arrived

    def finish(self, folders: Iterable[str]) -> None:
        """End the notes whose files are gone from the folders, and those that were moved here from elsewhere."""
        if not self._has_notes:
            return
        inside = [{"path": {"$gte": each.rstrip("/") + "/", "$lt": each.rstrip("/") + "0"}} for each in folders]
        deleted = {path: nodes for where in inside for path, nodes in self._gone(where).items()}
        elsewhere = self._gone({"file": {"$in": [each.file for each in self._arrivals]}}) if self._arrivals else {}
        holders = defaultdict[bytes, list[Note]](list)
        for note, arrived in self._arrivals.items():
            for text in arrived:
                holders[text].append(note)
        for path, nodes in (elsewhere | deleted).items():
            texts = {_digest(node.text) for node in nodes}
            rarest = min(filter(None, map(holders.get, texts)), key=len, default=list[Note]())
            heirs = (
                self._arrivals[each] for each in rarest if path in deleted or each.file == nodes[0].metadata["file"]
            )
            heir = max(heirs, key=lambda each: len(texts & each.keys()), default={})
            is_moved = 2 * len(texts & heir.keys()) > len(texts)
            if is_moved or path in deleted:
                self._to.end([(node, heir.get(_digest(node.text)) if is_moved else None) for node in nodes])

    @cached_property
    def _has_notes(self) -> bool:
        return self._to.count(where={"path": {"$gte": "/"}}, include_superseded=True) > 0

    @cached_property
    def _has_others(self) -> bool:
        return self._to.count(where={"$not": {"path": {"$gte": "/"}}}) > 0

    def _unnamed(self, event: Event) -> Node | None:
        """The same paragraph, as it was imported with no file's name."""
        node = self._to.by_key(event.key) if self._has_others and event.key else None
        return node if node and node.status is NodeStatus.HOLDS and node.key else None

    def _stored(self, note: Note) -> list[Node]:
        nodes = self._to.nodes(where={"path": note.path}, include_superseded=True)
        return [node for node in nodes if (node.key or "").startswith(_PREFIX)]

    def _gone(self, where: dict[str, Any]) -> dict[str, list[Node]]:
        found, is_gone = defaultdict[str, list[Node]](list), dict[str, bool]()
        for node in self._to.nodes(where=where):
            if (node.key or "").startswith(_PREFIX) and isinstance(path := node.metadata.get("path"), str):
                if path not in is_gone:
                    is_gone[path] = not _exists(path)
                if is_gone[path]:
                    found[path].append(node)
        return found


class _Edition:
    """One note as it is now, beside the nodes that it has had."""

    def __init__(self, note: Note, stored: list[Node]) -> None:
        self.note, self.keys_before = note, {node.key for node in stored}
        # With what was retracted or amended by hand, which an import does not undo.
        self._standing = defaultdict[str, list[Node]](list)
        for node in stored:
            if node.status not in _ENDED:
                self._standing[node.text].append(node)
        self._numbers = defaultdict[bytes, Iterator[int]](count)
        self._replaced: list[tuple[Node, str | None]] = []
        self.added: dict[str, str] = {}
        # For a note that is new: the keys, by a digest of the text.
        self.arrived: dict[bytes, str] = {}

    def keyed(self, event: Event, unnamed: Node | None) -> Event | None:
        """None if it is stored. The key is of the path and the text alone, so what was erased stays so."""
        same = self._standing.get(event.text) or []
        for place, node in enumerate(same):
            if node.status is not NodeStatus.HOLDS or _says_the_same(node, event):
                del same[place]
                return None
        digest = _digest(f"{self.note.path}\0{event.text}")
        keys = (f"{_PREFIX}{digest.hex()}-{number}" for number in self._numbers[digest])
        key = next(each for each in keys if each not in self.keys_before)
        if old := (same.pop(0) if same else unnamed):
            self._replaced.append((old, key))
        elif self.keys_before:
            self.added[key] = event.text
        else:
            self.arrived[_digest(event.text)] = key
        return replace(event, key=key, occurrence=None)

    def ended(self, to: Destination) -> list[tuple[Node, str | None]]:
        """Each node that no longer holds, and the key of its successor if it has one."""
        standing = (node for nodes in self._standing.values() for node in nodes)
        current = (to.by_key(node.key or "") if node.status is NodeStatus.AMENDED else node for node in standing)
        old = [node for node in current if node and node.status is NodeStatus.HOLDS]
        heirs, taken = dict[int, str](), set[str]()
        if 0 < len(old) * len(self.added) <= _PAIRS:
            words = {key: _words(text) for key, text in self.added.items()}
            pairs = [
                (len(theirs & ours) / (len(theirs | ours) or 1), place, key)
                for place, theirs in enumerate(_words(node.text) for node in old)
                for key, ours in words.items()
            ]
            for share, place, key in sorted(pairs, reverse=True):
                if (share >= _ALIKE or len(pairs) == 1) and place not in heirs and key not in taken:
                    heirs[place] = key
                    taken.add(key)
        return self._replaced + [(node, heirs.get(place)) for place, node in enumerate(old)]


def _says_the_same(node: Node, event: Event) -> bool:
    """`file` depends on which folder around it was imported."""
    stored = (node.type, node.speaker, node.session, node.at, node.metadata | {"file": None})
    at = event.at and event.at.to_datetime()
    return stored == (event.type, event.speaker, event.session, at, event.metadata | {"file": None})


def _exists(path: str) -> bool:
    """One that cannot be looked for, such as a name that was not UTF-8, is taken to be there."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return "\\x" in path
    except OSError:
        pass
    return True


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _digest(text: str) -> bytes:
    return blake3(text.encode()).digest(12)
