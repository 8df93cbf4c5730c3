"""`link` and `unlink`: finds each edge's ends and its type's handler."""

from blake3 import blake3

from worlddb.requests import ChangeLinks, End
from worlddb.store import Store
from worlddb.write.programs import BUILT_IN, Program, link, unlink
from worlddb.write.writer import Expected, Outcome, Write, Writer
from worlddb_ledger.entries import FactEntry, Link
from worlddb_ledger.errors import InvalidInput, NotFound, Rejected

_BY_NAME = {code.name.lower(): BUILT_IN[code] for code in Link if code is not Link.MERGED}
_SYMMETRIC = (Link.CONTRADICTS, Link.SAME_AS)


class ChangeLinksWrite(Write):
    def __init__(self, store: Store, request: ChangeLinks) -> None:
        super().__init__(store, request.world)
        self._request = request

    def expect(self, expected: Expected) -> list[str]:
        return [_edge_id(*triple).hex() for triple in self._request.triples]

    def apply(self, writer: Writer) -> Outcome:
        self.duplicates = 0
        for source_end, name, target_end in self._request.triples:
            program = _program(name)
            source = _locate(writer, source_end, program, "source")
            target = _locate(writer, target_end, program, "target")
            if program.code in _SYMMETRIC and writer.graph.state(target, program.code, source) is not None:
                source, target = target, source
            if self._request.linked:
                self.duplicates += not link(writer, source, program, target)
            elif not unlink(writer, source, program, target):
                _check_was_linked(writer, source, program, target, name)
                self.duplicates += 1
        return [_edge_id(*triple) for triple in self._request.triples]


def _program(name: str) -> Program:
    if (program := _BY_NAME.get(name)) is None:
        raise InvalidInput(f"The edge type {name!r} is unknown. Register it, or use one of {', '.join(_BY_NAME)}.")
    return program


def _locate(writer: Writer, end: End, program: Program, what: str) -> int:
    if isinstance(end, str):
        return writer.locate(end, what, anywhere=program.code == Link.REFERS_TO and what == "target")[0]
    if program.code != Link.CONTAINS:
        raise InvalidInput("Only a contains edge can have a world as an end. Pass a node's id.")
    if end[: len(writer.path)] != writer.path:
        raise NotFound(f"The {what} world is not inside this one. Link from a world that holds both ends.")
    return writer.store.worlds.ensure(writer.draft, end).number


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
