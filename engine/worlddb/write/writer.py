"""What every write works through inside a commit: the draft, seen from the world that the call was made on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from worlddb.core.store import Store
from worlddb.models.spaces import in_type_of
from worlddb.requests import EraseAll, Path
from worlddb.results import Receipt
from worlddb_ledger import MEMORIES, Draft, DraftGraph, Kind, NotFound, Place, Rejected, SpaceRecord, Stored, containers

# For each item: the id of the node that was stored, or the node that it matched.
Outcome = list[bytes | Stored]
# What a transaction's earlier writes expect to store, so that a later one with the same key or name gets the same id.
Expected = dict[tuple[Any, ...], Any]


def will_be_erased(expected: Expected, path: Path) -> bool:
    """Whether an earlier write of the transaction erases the world, so that nothing stored there will match."""
    return any((path[:depth], EraseAll) in expected for depth in range(len(path) + 1))


class Unprepared(Exception):
    """Vectors are missing: an item's match has been erased, or the model has changed. Prepare again and retry."""


class Expired(NotFound):
    """Retention erased the node, and an earlier write of this commit passed over its key."""


@dataclass
class Notes:
    """What the writes of one commit leave for those after them."""

    # From an id that a transaction promised, to that of the node that it turned out to match.
    aliases: dict[bytes, bytes] = field(default_factory=dict)
    # The ids of what retention erased and this commit would have written again, and of what is drawn from those.
    expired: set[bytes] = field(default_factory=set)
    # The items that were stored without their vectors, for another attempt. With None, they are embedded at once.
    unembedded: list[Any] | None = None


class Writer:
    def __init__(self, store: Store, draft: Draft, path: Path, notes: Notes | None = None, depth: int = 0) -> None:
        self.store, self.draft, self.path, self.notes = store, draft, path, notes or Notes()
        self.graph = DraftGraph(draft)
        # How many registered handlers are running, one inside another.
        self.depth = depth
        # Set if the call was made under an earlier model. The commit is then prepared again.
        self.is_outdated = False
        # The space that vectors of each size have been entered under.
        self._spaces: dict[int | None, SpaceRecord] = {}

    @cached_property
    def world(self) -> Place:
        return self.store.worlds.ensure(self.draft, self.path)

    def resolve(self, node_id: str) -> bytes:
        promised = bytes.fromhex(node_id)
        return self.notes.aliases.get(promised, promised)

    def locate(self, node_id: str, what: str = "node", *, anywhere: bool = False) -> tuple[int, Stored]:
        """Return a memory that this world holds. A foreign one is `NotFound`, just as a missing one is."""
        if (wanted := self.resolve(node_id)) in self.notes.expired:
            raise Expired(f"Retention has erased the {what} {node_id}.")
        number = self.draft.number_of(wanted)
        if number is not None:
            stored = self.draft.node(number)
            if stored.entry.kind in MEMORIES and stored.body is not None and (anywhere or self.holds(number, stored)):
                return number, stored
        raise NotFound(f"There is no {what} {node_id} in this world. Check the id and the world's path.")

    def locate_own(self, node_id: str) -> tuple[int, Stored]:
        """Return a memory that this world may change."""
        number, stored = self.locate(node_id)
        self.check_owns(number)
        return number, stored

    def check_owns(self, *numbers: int) -> None:
        """Raise unless one of the nodes is this world, or has its home inside it."""
        for number in numbers:
            entry = self.draft.node(number).entry
            place = number if entry.kind is Kind.WORLD else entry.home or 0
            if self.store.worlds.is_within(self.draft, place, self.world.number):
                return
        raise Rejected(
            f"The node {entry.id.hex()} belongs to another world, and a contains edge only shows it here. Change it "
            "through its own world or one around that. To stop seeing it here, unlink it."
        )

    def at_home(self, node_ids: Iterable[str]) -> dict[str, int]:
        """Return the numbers of the memories whose home is inside this world. `locate` must judge the others."""
        wanted = sorted(node_ids)
        memories = self.draft.memories(list(map(bytes.fromhex, wanted)))
        world, homes = self.world.number, {memory[1] for memory in memories if memory}
        inside = {home for home in homes if self.store.worlds.is_within(self.draft, home, world)}
        return {node_id: at[0] for node_id, at in zip(wanted, memories, strict=True) if at and at[1] in inside}

    def holds(self, number: int, stored: Stored) -> bool:
        world, home = self.world.number, stored.entry.home
        if home == world or (home is not None and self.store.worlds.is_within(self.draft, home, world)):
            return True
        return world in self.containers(number, stored)

    def containers(self, number: int, stored: Stored) -> Iterator[int]:
        return containers(self.draft, self.graph, self.store.worlds, number, stored)

    def attach(self, number: int, attachment: bytes, dimensions: int | None) -> None:
        """For the embedder's vectors, which come as float32."""
        if (space := self._spaces.get(dimensions)) is None:
            space = self._spaces[dimensions] = self.store.embedding.enter(self.draft, dimensions)
        self.draft.attach_vectors(space.number, number, in_type_of(space, attachment))


class Write(ABC):
    """One call's write. All that is slow happens before `apply`, which alone runs inside the commit."""

    # Items that gave no node: those left out before the call, and those that `apply` passed over.
    skipped = passed_over = 0
    # Items that were already stored, other than nodes: `apply` returns those.
    duplicates = 0
    erased = 0

    def __init__(self, store: Store, world: Path) -> None:
        self.store, self.world = store, world
        self.begun_with = store.embedding

    @property
    def parts(self) -> list["Write"]:
        """The writes that are committed for it."""
        return [self]

    def prepare(self) -> None:  # noqa: B027 (most writes have nothing to embed)
        """Embed what is not stored yet. It may be called again."""

    @abstractmethod
    def expect(self, expected: Expected) -> list[str]:
        """Return the ids that `apply` will give, unless another commit stores a match first."""

    @abstractmethod
    def apply(self, writer: Writer) -> Outcome: ...

    def result(self, receipt: Receipt) -> object:
        return receipt
