"""`link` and `unlink`: finds each edge's ends and its type's handler."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from blake3 import blake3

from worlddb.core.edge_registry import Handler
from worlddb.core.store import Store
from worlddb.requests import ChangeLinks, End, Path
from worlddb.write.graph.programs import BUILT_IN, Program, link, unlink
from worlddb.write.writer import Expected, Expired, Outcome, Write, Writer
from worlddb_ledger import (
    ABOUT,
    INFERRED,
    LIGHT,
    LINKS,
    REGISTERED_LINKS,
    Body,
    Content,
    FactEntry,
    InvalidInput,
    Kind,
    Link,
    NodeEntry,
    NotFound,
    Rejected,
    sharing_gil,
    slices,
)

_STATED = {name: link for name, link in LINKS.items() if link not in INFERRED.values()}
_SYMMETRIC = (Link.CONTRADICTS, Link.SAME_AS)
# The end that an edge changes must be the linking world's own. For other types, either will do.
_CHANGED_END: dict[str, slice] = {"contains": slice(1), "derived_from": slice(1), "supersedes": slice(1, 2)}
# Edges are looked up this many at a time, which bounds the nodes held in memory.
_RUN = 4096
_LOOK_AHEAD_FROM = 16

Triple = tuple[End, str, End]


class ChangeLinksWrite(Write):
    def __init__(self, store: Store, request: ChangeLinks) -> None:
        super().__init__(store, request.world)
        self._request = request

    def expect(self, expected: Expected) -> list[str]:
        return [_edge_id(*triple).hex() for triple in self._request.triples]

    def apply(self, writer: Writer) -> Outcome:
        self.duplicates = 0
        triples = self._request.triples
        for run in slices(triples, _RUN):
            self._apply_run(writer, run)
        return [_edge_id(*triple) for triple in sharing_gil(triples, LIGHT)]

    def _apply_run(self, writer: Writer, triples: list[Triple]) -> None:
        # Adding built-in edges takes nothing out of sight, so an end that was found stays found.
        only_adds = self._request.linked and all(name in LINKS for _, name, _ in triples)
        found = _look_ahead(writer, triples) if only_adds and len(triples) >= _LOOK_AHEAD_FROM else {}
        find = partial(_locate, writer, self._request.within)
        locate = cache(find) if only_adds else find
        for source_end, name, target_end in sharing_gil(triples):
            if name in LINKS and name not in _STATED:
                raise Rejected(f"A {name} edge follows from stated ones. Link or unlink those instead.")
            handler = None if name in LINKS else _handler(writer, name)
            try:
                source = found.get(source_end) or locate(source_end, name, "source")
                target = found.get(target_end) or locate(target_end, name, "target")
            except Expired:
                self.passed_over += 1
                continue
            if source_end not in found or target_end not in found:
                writer.check_owns(*[source, target][_CHANGED_END.get(name) or slice(2)])
            if name in ("derived_from", "supersedes"):
                _check_takes_effect(writer, source, name, target, self._request.linked)
            program = (
                BUILT_IN[LINKS[name]]
                if handler is None
                else _Registered(registered_code(writer, name, source), handler)
            )
            if program.code in _SYMMETRIC and writer.graph.state(target, program.code, source) is not None:
                source, target = target, source
            if self._request.linked:
                self.duplicates += not link(writer, source, program, target)
            elif not unlink(writer, source, program, target):
                _check_was_linked(writer, source, program, target, name)
                self.duplicates += 1


class _Registered(Program):
    def __init__(self, code: int, handler: Handler) -> None:
        super().__init__(code)
        self._handler = handler

    def on_changed(self, writer: Writer, source: int, target: int, linked: bool) -> None:
        self._handler.changed(writer, source, target, linked)


def _look_ahead(writer: Writer, triples: list[Triple]) -> Mapping[Any, int]:
    """Read the ends, and whether the edges are stored, in a few large calls. Return the ends that were found."""
    found = writer.at_home({end for triple in triples for end in triple[::2] if isinstance(end, str)})
    writer.graph.look_ahead(
        (found[source], LINKS[name], found[target])
        for source, name, target in triples
        if source in found and target in found
    )
    return found


def _handler(writer: Writer, name: str) -> Handler:
    if name == ABOUT:
        raise InvalidInput("An about edge follows from a fact's subject and value. Call assert_fact instead.")
    if (handler := writer.store.edge_types.find(writer.path, name)) is None:
        raise InvalidInput(
            f"The edge type {name!r} is unknown. Register it, as each open must, or use one of {', '.join(_STATED)}."
        )
    return handler


def registered_code(writer: Writer, name: str, source: int) -> int:
    """The name is kept in the source's own world: it is erased with that, and is the same whichever world links."""
    draft, worlds = writer.draft, writer.store.worlds
    world = worlds.ensure(draft, worlds.at(draft, draft.node(source).entry.home or 0).path)
    mark = world.marks.edge_type(name)
    if (number := draft.find(mark)) is None:
        body = Body.of(Content("edge_type", name))
        number = draft.add_node(NodeEntry(body.id, Kind.EDGE_TYPE, world.number), body, [mark])
    return REGISTERED_LINKS + number


def _locate(writer: Writer, within: Path, end: End, name: str, what: str) -> int:
    if isinstance(end, str):
        if name != "refers_to" or what != "target":
            return writer.locate(end, what)[0]
        return Writer(writer.store, writer.draft, within, writer.notes).locate(end, what, anywhere=not within)[0]
    if name != "contains":
        raise InvalidInput("Only a contains edge can have a world as an end. Pass a node's id.")
    if end[: len(writer.path)] != writer.path:
        raise NotFound(f"The {what} world is not inside this one. Link from a world that holds both ends.")
    return writer.store.worlds.ensure(writer.draft, end).number


def _check_takes_effect(writer: Writer, source: int, name: str, target: int, linked: bool) -> None:
    if name == "supersedes" and linked and isinstance((old := writer.draft.node(target)).entry, FactEntry):
        if writer.draft.node(source).start <= old.start and not writer.draft.is_retracted(target):
            raise InvalidInput("A fact is superseded only by what starts after it. If it never held, retract it.")
    elif name == "derived_from" and not linked:
        summary = writer.draft.node(source)
        if summary.entry.kind is Kind.SUMMARY and summary.content().implied:
            raise Rejected("Consolidation wrote this summary from that source, and may quote it. Erase it instead.")


def _check_was_linked(writer: Writer, source: int, program: Program, target: int, name: str) -> None:
    """Unlinking twice succeeds, as a retry must."""
    if writer.graph.state(source, program.code, target) is not None:
        return
    are_facts = all(isinstance(writer.draft.node(end).entry, FactEntry) for end in (source, target))
    if are_facts and program.code in (Link.SUPERSEDES, Link.CONTRADICTS):
        raise Rejected(f"A {name} edge that a timeline computes cannot be unlinked. Retire or retract a fact instead.")
    raise NotFound(f"There is no {name} edge between those nodes. Check its type and its direction.")


def _edge_id(source: End, name: str, target: End) -> bytes:
    return blake3(repr((source, name, target)).encode()).digest()
