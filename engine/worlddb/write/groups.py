"""One commit of events and facts for several worlds, as a batch of a table's rows has them."""

from worlddb import limits
from worlddb.core.store import Store
from worlddb.requests import Add, AddGroups, AssertFacts
from worlddb.write.events import AddEvents
from worlddb.write.facts import AssertClaims
from worlddb.write.writer import Expected, Outcome, Write, Writer


class AddGroupsWrite(Write):
    """Its ids are those of each group's events and then its facts. An erased key is passed over, as in any import."""

    def __init__(self, store: Store, request: AddGroups) -> None:
        super().__init__(store, request.world)
        items = sum(len(group.events) + len(group.claims) for group in request.groups)
        limits.check_limit(items, limits.BATCH_ITEMS, "Items in one call", "Add them in several calls.")
        self._parts: list[Write] = []
        for group in request.groups:
            if group.events:
                self._parts.append(
                    AddEvents(store, Add(group.world, group.events, group.vectors, 0, True, request.within))
                )
            if group.claims:
                self._parts.append(AssertClaims(store, AssertFacts(group.world, group.claims, True)))

    @property
    def parts(self) -> list[Write]:
        return self._parts

    def prepare(self) -> None:
        for part in self._parts:
            part.prepare()

    def expect(self, expected: Expected) -> list[str]:
        return [id for part in self._parts for id in part.expect(expected)]

    def apply(self, writer: Writer) -> Outcome:
        raise TypeError("Commit its parts, since each needs a writer for its own world.")
