"""Shares what erasure would leave known to one store alone: an erased fact's timeline, and which facts had its value.

Stores match both by their text, which erasure destroys. So a store that saw two together tells the others its `twin`
edges. These are only ever added, which is why stores come to the same ones in any order.
"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from worlddb.upkeep.exports.nodes import add_stub
from worlddb.upkeep.syncing.messages import OneTimeline, Tie, malformed
from worlddb.write.graph.programs import link
from worlddb.write.stand_ins import find_node, first_id
from worlddb.write.writer import Writer
from worlddb_ledger import EdgeEntry, Graph, Kind, Link, Reader, closure


def ties_of_edge(reader: Reader, edge: EdgeEntry, tx: int) -> Iterator[Tie | OneTimeline]:
    source, target = (each.entry for each in reader.nodes([edge.source, edge.target]))
    tie = Tie(first_id(reader, source.id), first_id(reader, target.id))
    if source.kind is Kind.FACT and reader.was_erased_on_request(edge.source):
        yield tie
    elif source.kind is Kind.TIMELINE and tie.source != tie.target:
        graph, subject, other = Graph(reader, tx), source.about or 0, target.about or 0
        if subject == other and reader.was_erased_on_request(edge.source):
            yield OneTimeline(tie.target, [tie.source])
        # A merge that was undone leaves these edges too.
        elif graph.state(subject, Link.TWIN, other) or other in graph.identity(subject):
            yield tie


def take_tie(writer: Writer, line: Tie | OneTimeline) -> None:
    draft = writer.draft
    find = partial(find_node, draft, writer.store.worlds, writer.world)
    names, other = ([line.source], line.target) if isinstance(line, Tie) else (line.others, line.timeline)
    if (target := find(other)) is None:
        return
    entry = draft.node(target).entry
    may_add = isinstance(line, OneTimeline) and entry.kind is Kind.TIMELINE
    for name in names:
        if (source := find(name)) is None and may_add and draft.number_of(bytes.fromhex(name)) is None:
            # Its facts came under the other name, but a third store may know them by this one.
            source = add_stub(draft, replace(entry, id=bytes.fromhex(name)), was_asked=True)
        if source is not None and entry.kind is draft.node(source).entry.kind is Kind.TIMELINE:
            tie_timelines(writer, source, target)
        elif source is not None:
            _tie_facts(writer, source, target)


def tie_arrival(writer: Writer, fact: int, twin: int) -> None:
    """The sender says that the two have one value. Where one is erased, their tokens here may not."""
    tokens = {getattr(each.entry, "value", None) for each in writer.draft.nodes([fact, twin])}
    if not _stands(writer.draft, fact):
        _tie_facts(writer, fact, twin)
    elif len(tokens) > 1 and next(writer.graph.targets(twin, Link.TWIN), None) is None:
        _tie_facts(writer, twin, fact)


def tie_timelines(writer: Writer, one: int, other: int) -> None:
    """Have the erased facts of each, and of those tied to it already, end values on the other."""
    stands, tied_to = partial(_stands, writer.draft), partial(_tied_to, writer)
    # An edge leads from what is erased: the timeline and, if one of the subjects is, that too.
    one, other = sorted((one, other), key=lambda part: (stands(part), stands(_subject(writer, part))))
    if stands(one) or other in closure([one], tied_to):
        return
    _link_timelines(writer, one, other)
    # A read follows the edges one way, so each chain of them must end at every timeline that stands.
    tied = list(closure([one], tied_to))
    for part in (each for each in tied if not stands(each)):
        if all(stands(each) or each == part for each in writer.graph.targets(part, Link.TWIN)):
            for standing in filter(stands, tied):
                _link_timelines(writer, part, standing)


def _tie_facts(writer: Writer, erased: int, twin: int) -> None:
    if any(each.entry.kind is not Kind.FACT for each in writer.draft.nodes([erased, twin])):
        raise malformed("a tie is not of two facts or two timelines")
    # Retention's work does not travel, and two of its stubs that were tied to each other could never be pruned.
    if writer.draft.was_erased_on_request(erased):
        link(writer, erased, Link.TWIN, twin)


def _link_timelines(writer: Writer, erased: int, other: int) -> None:
    link(writer, erased, Link.TWIN, other)
    ours, theirs = _subject(writer, erased), _subject(writer, other)
    if not _stands(writer.draft, ours) and _is_inside(writer, ours) and theirs not in writer.graph.identity(ours):
        # Not a merge: that would join all that it is tied to, beyond the reach of `undo_merge`.
        link(writer, ours, Link.TWIN, theirs)


def _tied_to(writer: Writer, timeline: int) -> list[int]:
    others = [] if _stands(writer.draft, timeline) else writer.graph.neighbours(timeline, Link.TWIN)
    return [each for each in others if _is_inside(writer, each)]


def _subject(writer: Writer, timeline: int) -> int:
    return writer.draft.node(timeline).entry.about or 0


def _is_inside(writer: Writer, node: int) -> bool:
    """A sync changes nothing outside the world that it leads to."""
    return writer.store.worlds.is_within(writer.draft, writer.draft.node(node).entry.home or 0, writer.world.number)


def _stands(reader: Reader, node: int) -> bool:
    return reader.node(node).body is not None
