"""A conversation that is imported again: it may have grown or taken another branch, and it may have no name."""

from collections import Counter, defaultdict
from functools import cached_property

from blake3 import blake3
from msgspec.structs import replace

from worlddb.importers.identity import content_digest
from worlddb.importers.records import Abandoned, Record
from worlddb.importers.storing import Destination
from worlddb.results import Node, NodeStatus

# A conversation with no name is named by its first two turns or, if another has those, by up to this many.
_NAMING_TURNS = 16


class Conversations:
    def __init__(self, to: Destination) -> None:
        self._to = to
        self._taken, self._numbers = set[str](), Counter[str]()
        self._left: list[Node] = []

    def prepare(self, record: Record) -> Record:
        if record.abandoned is not None and self._has_any:
            return self._branched(record, record.abandoned)
        return self._named(record) if record.is_unnamed and record.events else record

    def settle(self) -> None:
        """Call it once the prepared records are stored."""
        self._to.end([(node, None) for node in self._left])
        self._left = []

    @cached_property
    def _has_any(self) -> bool:
        return self._to.count(include_superseded=True) > 0

    def _branched(self, record: Record, abandoned: Abandoned) -> Record:
        versions = defaultdict[str, list[Node]](list)
        for node in self._to.nodes(sessions=(abandoned.session,), include_superseded=True):
            versions[(node.key or "").partition("@")[0]].append(node)
        left = [node for key in abandoned.keys for node in versions[key] if node.status is NodeStatus.HOLDS]
        self._left += left

        def key_now(key: str | None) -> str | None:
            """A branch that was left and is now shown again is stored anew."""
            stored = versions[key or ""]
            is_back = left and stored and all(node.status is NodeStatus.RETIRED for node in stored)
            return f"{key}@{len(stored)}" if is_back else key

        return replace(record, events=[replace(event, key=key_now(event.key)) for event in record.events])

    def _named(self, record: Record) -> Record:
        """Its session is one that holds these very turns, or else the start of them, or else a new one."""
        if self._has_any and all(self._to.has_key(event.key or "") for event in record.events[:2]):
            # Earlier releases keyed each turn by its content, and it goes on that way.
            return record
        digests = [content_digest(replace(event, session=None)) for event in record.events]
        turns = [f"{place}-{digest.hex()[:12]}" for place, digest in enumerate(digests)]
        lengths = dict.fromkeys([*range(2, min(len(turns), _NAMING_TURNS)), len(turns)])
        names = [f"chat-{blake3(b''.join(digests[:length])).hexdigest(8)}" for length in lengths]
        session = self._fitting([*names, self._numbered(names[-1])], set(turns))
        while session is None:
            self._numbers[names[-1]] += 1
            session = self._fitting([self._numbered(names[-1])], set(turns))
        self._taken.add(session)
        events = zip(record.events, turns, strict=True)
        return replace(
            record, events=[replace(each, session=session, key=f"{session}/{turn}") for each, turn in events]
        )

    def _numbered(self, name: str) -> str:
        """For a conversation that is all the same as another."""
        return f"{name}-{self._numbers[name] + 2}"

    def _fitting(self, names: list[str], turns: set[str]) -> str | None:
        held = {name: set[str]() for name in names if name not in self._taken}
        if held and self._has_any:
            for node in self._to.nodes(sessions=tuple(held), include_superseded=True):
                if node.key and node.key.startswith(f"{node.session}/"):
                    held[node.session or ""].add(node.key.partition("/")[2])
        fitting = (name for name, stored in held.items() if stored <= turns or turns <= stored)
        return min(fitting, key=lambda name: (not held[name], len(held[name] ^ turns)), default=None)
