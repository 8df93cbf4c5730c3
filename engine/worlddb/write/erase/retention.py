"""Stores a world's retention rule."""

from worlddb.core.store import Store
from worlddb.requests import Retain
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger import Body, Content, InvalidInput, Kind, NodeEntry


class SetRetention(Write):
    def __init__(self, store: Store, request: Retain) -> None:
        super().__init__(store, request.world)
        rule = {"max_age_us": request.max_age_us, "events": request.takes_events}
        if request.max_bytes is not None:
            if not request.takes_events:
                raise InvalidInput("max_bytes makes room by erasing the oldest events. Pass events=True to allow that.")
            rule["max_bytes"] = request.max_bytes
        self._content = Content("retention", "", metadata=rule)
        self._body = Body.of(self._content)

    def expect(self, expected: Expected) -> list[str]:
        return [self._body.id.hex()]

    def apply(self, writer: Writer) -> Outcome:
        draft, rules = writer.draft, writer.world.marks.retention()
        latest = next(map(draft.node, draft.group(rules, newest_first=True)), None)
        if latest is not None and latest.content() == self._content:
            return [latest]
        draft.add_node(NodeEntry(self._body.id, Kind.RETENTION, writer.world.number), self._body, groups=[rules])
        return [self._body.id]
