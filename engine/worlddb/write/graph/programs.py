"""The built-in edge types' handlers for insert and delete."""

from collections.abc import Iterable

from worlddb.write.graph.inferred_edges import unfounded
from worlddb.write.writer import Writer
from worlddb_ledger import (
    HIDDEN_LINKS,
    INFERRED,
    Body,
    Content,
    EdgeEntry,
    EndEntry,
    InvalidInput,
    Kind,
    Link,
    NodeEntry,
    Rejected,
    Setting,
)


class Program:
    """A handler runs inside the commit, before its edge is written or removed. It may add writes, or raise."""

    def __init__(self, code: int) -> None:
        self.code = code

    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        pass

    def on_delete(self, writer: Writer, source: int, target: int) -> None:
        pass

    def on_changed(self, writer: Writer, source: int, target: int, linked: bool) -> None:
        """Runs after the change, so that a handler that links the way back finds its own edge there, and stops."""


def link(writer: Writer, source: int, edge_type: Program | Link, target: int) -> bool:
    """Return False, and do nothing, if the edge is there already."""
    program = edge_type if isinstance(edge_type, Program) else BUILT_IN[edge_type]
    if writer.graph.state(source, program.code, target):
        return False
    program.on_insert(writer, source, target)
    writer.draft.record(EdgeEntry(source, program.code, target))
    program.on_changed(writer, source, target, True)
    return True


def unlink(writer: Writer, source: int, edge_type: Program | Link, target: int) -> bool:
    """Return False, and do nothing, if there is no such edge."""
    program = edge_type if isinstance(edge_type, Program) else BUILT_IN[edge_type]
    if not writer.graph.state(source, program.code, target):
        return False
    program.on_delete(writer, source, target)
    writer.draft.record(EdgeEntry(source, program.code, target, linked=False))
    program.on_changed(writer, source, target, False)
    return True


def withdraw_inferred(writer: Writer, nodes: Iterable[int]) -> None:
    """Call it once the nodes are erased or retracted, or have lost an edge."""
    for edge in list(unfounded(writer, nodes)):
        unlink(writer, *edge)


class _Acyclic(Program):
    def __init__(self, code: Link, *together_with: Link) -> None:
        super().__init__(code)
        self._family = (code, *together_with)

    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        if writer.graph.reaches(target, source, self._family):
            raise _cycle(self.code)

    def on_changed(self, writer: Writer, source: int, target: int, linked: bool) -> None:
        if not linked and self.code in INFERRED:
            withdraw_inferred(writer, [source])


class _Inferred(Program):
    """Its premises were checked for cycles when they were linked."""

    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        if source == target:
            raise _cycle(self.code)
        writer.draft.set_setting(Setting.HAS_INFERRED, b"")


class _Ordered(_Acyclic):
    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        first, second = writer.draft.node(source).entry.at, writer.draft.node(target).entry.at
        if first is not None and second is not None and first > second:
            name = Link(self.code).name.lower()
            raise Rejected(f"The source of a {name} edge is dated after its target. Swap them, or correct a date.")
        super().on_insert(writer, source, target)


class _Contains(Program):
    """The edge itself is what scopes are made from."""

    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        if source == target or target in writer.containers(source, writer.draft.node(source)):
            raise _cycle(self.code)


class _Supersedes(_Acyclic):
    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        super().on_insert(writer, source, target)
        if writer.draft.is_retracted(source):
            raise Rejected("A retracted node cannot supersede another. Name one that stands.")
        writer.draft.record(EndEntry(target, writer.draft.node(source).start, by=source))

    def on_delete(self, writer: Writer, source: int, target: int) -> None:
        writer.draft.record(EndEntry(target, writer.draft.node(source).start, by=source, withdrawn=True))


class _Contradicts(Program):
    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        if source == target:
            raise Rejected("A node cannot contradict itself. Name two nodes.")


class _SameAs(Program):
    def on_insert(self, writer: Writer, source: int, target: int) -> None:
        if source == target or any(writer.draft.node(end).entry.kind is not Kind.ENTITY for end in (source, target)):
            raise InvalidInput("same_as joins two different entities. Get them from world.entity.")
        stage_proposal(writer, source, target, "link", 1.0)

    def on_delete(self, writer: Writer, source: int, target: int) -> None:
        unlink(writer, source, Link.MERGED, target)


def stage_proposal(writer: Writer, source: int, target: int, tier: str, score: float) -> bool:
    """Give a pair of entities its one proposal node, in the innermost world that is home to both.

    Return False if it has one. Its status is read from the pair's `same_as` and `merged` edges.
    """
    draft = writer.draft
    ends = [draft.node(source).entry, draft.node(target).entry]
    first, second = (writer.store.worlds.at(draft, end.home or 0) for end in ends)
    home = writer.store.worlds.at(draft, next(number for number in first.lineage if number in second.lineage))
    mark = home.marks.proposal(end.id for end in ends)
    if draft.find(mark) is not None:
        return False
    facts = {"source": ends[0].id.hex(), "target": ends[1].id.hex(), "tier": tier, "score": score}
    body = Body.of(Content("proposal", "", metadata=facts))
    draft.add_node(NodeEntry(body.id, Kind.PROPOSAL, home.number, about=source), body, [mark])
    return True


def _cycle(code: int) -> Rejected:
    return Rejected(f"This {Link(code).name.lower()} edge would close a cycle. Unlink the way back first.")


BUILT_IN: dict[int, Program] = {
    program.code: program
    for program in (
        _Contains(Link.CONTAINS),
        Program(Link.REFERS_TO),
        _Supersedes(Link.SUPERSEDES),
        _Contradicts(Link.CONTRADICTS),
        _SameAs(Link.SAME_AS),
        # Support is checked by each read, from the edges that are left.
        _Acyclic(Link.DERIVED_FROM),
        _Acyclic(Link.IMPLIES),
        _Acyclic(Link.INSTANCE_OF, Link.SUBTYPE_OF),
        _Acyclic(Link.SUBTYPE_OF, Link.INSTANCE_OF),
        _Ordered(Link.CAUSES, Link.PRECEDES),
        _Ordered(Link.PRECEDES, Link.CAUSES),
        *map(Program, HIDDEN_LINKS),
        *map(_Inferred, INFERRED.values()),
    )
}
