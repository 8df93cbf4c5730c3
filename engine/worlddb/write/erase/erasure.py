"""`erase` and `erase_all`: finds the nodes that a caller names."""

from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.requests import Erase, EraseAll
from worlddb.write.erase.cascade import Erasure
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import MEMORIES, ROOT, Cause, NotFound, Stored


class EraseNodes(Write):
    def __init__(self, store: Store, request: Erase) -> None:
        super().__init__(store, request.world)
        self._ids = request.ids

    def prepare(self) -> None:
        self.store.view()

    def expect(self, expected: Expected) -> list[str]:
        return self._ids

    def apply(self, writer: Writer) -> Outcome:
        found = [self._locate(writer, node_id) for node_id in self._ids]
        self.erased = Erasure(writer, Cause.ASKED).run(number for number, _ in found)
        return [stored if stored.body is None else stored.entry.id for _, stored in found]

    def _locate(self, writer: Writer, node_id: str) -> tuple[int, Stored]:
        """Erasing twice succeeds, as a retry must."""
        try:
            return writer.locate_own(node_id)
        except NotFound:
            number = writer.draft.number_of(writer.resolve(node_id))
            if number is None or (stored := writer.draft.node(number)).body is not None:
                raise
            if stored.entry.kind not in MEMORIES or not writer.holds(number, stored):
                raise
            return number, stored


class EraseWorld(Write):
    def __init__(self, store: Store, request: EraseAll) -> None:
        super().__init__(store, request.world)

    def prepare(self) -> None:
        self.store.view()

    def expect(self, expected: Expected) -> list[str]:
        # Each key begins with a world's path.
        for key in [key for key in expected if key[0][: len(self.world)] == self.world]:
            del expected[key]
        expected[self.world, EraseAll] = True
        return []

    def apply(self, writer: Writer) -> Outcome:
        world = self.store.worlds.find(writer.draft, self.world, writer.draft.node_count)
        if world is None:
            return []
        # Another world's keys go with its salt. The root keeps its own, so its keys are told that they are free.
        erasure = Erasure(writer, Cause.ASKED if self.world else Cause.WHOLE_WORLD)
        memories = erasure.standing(Tag.MEMBER.of(world.number))
        # The root has no name to erase, and every other world needs it.
        own = [] if world.number == ROOT else [world.number]
        self.erased = erasure.run([*memories, *erasure.standing(Tag.STRUCTURE.of(world.number)), *own])
        return [writer.draft.node(number).entry.id for number in memories]
