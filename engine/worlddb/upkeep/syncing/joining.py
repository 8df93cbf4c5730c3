"""Relates what different stores wrote under one name: entities are merged, and differing documents are in conflict.

Each store's entity stays a node of its own. So its facts keep their ids, and a join can be undone as any merge can.
"""

from collections import defaultdict
from itertools import combinations

from worlddb.text.names import fold_name
from worlddb.upkeep.syncing.flips import edge_flips
from worlddb.write.graph.programs import link, stage_proposal, unlink
from worlddb.write.identity.proposals import JOINED, proposal_of
from worlddb.write.stand_ins import first_id
from worlddb.write.writer import Writer
from worlddb_ledger import Kind, Link, Place, kind_of


def join_entities(writer: Writer, world: Place, name: str) -> None:
    """The outcome depends only on which entities bear the name now. No kind joins a kind if there is but one."""
    draft, graph = writer.draft, writer.graph
    bearers = [each for each in draft.group(world.marks.name(fold_name(name))) if not draft.is_retracted(each)]
    kinds = {each: kind_of(draft, world, each) for each in bearers if draft.node(each).entry.kind is Kind.ENTITY}
    if len(set(kinds.values()) - {None}) < 2:
        kinds = dict.fromkeys(kinds)
    groups: dict[str | None, list[int]] = defaultdict(list)
    for entity, kind in kinds.items():
        groups[kind].append(entity)
        for other in [each for each in graph.targets(entity, Link.MERGED) if kinds.get(each, kind) != kind]:
            if proposal_of(draft, writer.store.worlds, entity, other) == JOINED:
                # It is a proposal again.
                unlink(writer, entity, Link.MERGED, other)
    for entities in groups.values():
        _join(writer, entities)


def undo_joins_between(writer: Writer, one: int, other: int) -> list[int]:
    """For a pair that a caller has parted. Return the entities that have to be joined afresh."""
    draft, graph = writer.draft, writer.graph
    if other not in (entities := _identity(writer, one)):
        return [one]
    # One that the caller's store had not seen still holds them together.
    for source, target in [(each, target) for each in entities for target in graph.targets(each, Link.MERGED)]:
        is_automatic = edge_flips(draft, source, Link.SAME_AS, target).count < 2
        if is_automatic and proposal_of(draft, writer.store.worlds, source, target) == JOINED:
            unlink(writer, source, Link.MERGED, target)
    return entities


def _join(writer: Writer, entities: list[int]) -> None:
    """Each joins the first that no caller has parted it from, in an order that all stores share."""
    draft, graph, joined = writer.draft, writer.graph, dict[int, set[int]]()
    for entity in sorted(entities, key=lambda each: first_id(draft, draft.node(each).entry.id)):
        if any(entity in each for each in joined.values()):
            continue
        ours = _identity(writer, entity)
        pairs = ((a, b) for a in ours for b in graph.neighbours(a, Link.SAME_AS, past=True))
        parted = {b for a, b in pairs if False in (graph.state(a, Link.SAME_AS, b), graph.state(b, Link.SAME_AS, a))}
        first = next((each for each in joined if parted.isdisjoint(joined[each])), entity)
        joined.setdefault(first, set()).update(ours)
        if first != entity:
            source, target = (first, entity) if graph.state(first, Link.SAME_AS, entity) else (entity, first)
            stage_proposal(writer, source, target, *JOINED)
            link(writer, source, Link.SAME_AS, target)
            link(writer, source, Link.MERGED, target)


def oppose_documents(writer: Writer, world: Place, name: str) -> None:
    draft, graph = writer.draft, writer.graph
    standing = (each for each in draft.group(world.marks.document(name)) if not draft.is_retracted(each))
    active = [each for each in standing if next(graph.sources(each, Link.SUPERSEDES), None) is None]
    values = {each: ((content := draft.node(each).content()).text, content.value) for each in active}
    for old, new in combinations(active, 2):
        if values[old] != values[new] and new not in graph.neighbours(old, Link.CONTRADICTS, past=True):
            link(writer, new, Link.CONTRADICTS, old)


def _identity(writer: Writer, entity: int) -> list[int]:
    return writer.graph.identity(entity, lambda each: not writer.draft.is_retracted(each))
