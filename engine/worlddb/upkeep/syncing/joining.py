"""Relates what different stores wrote under one name: entities are merged, and differing documents are in conflict.

Each store's entity stays a node of its own. So its facts keep their ids, and a join can be undone as any merge can.
"""

from collections import defaultdict
from itertools import combinations

from worlddb.text.names import fold_name
from worlddb.write.graph.programs import link, stage_proposal, unlink
from worlddb.write.identity.proposals import JOINED, proposal_of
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
    for first, *others in groups.values():
        joined = set(_identity(writer, first))
        for entity in (each for each in others if each not in joined):
            ours = _identity(writer, entity)
            refused = (graph.neighbours(each, Link.SAME_AS, past=True) for each in ours)
            pairs = ((a, b) for a, bs in zip(ours, refused, strict=True) for b in bs if b in joined)
            if not any(False in (graph.state(a, Link.SAME_AS, b), graph.state(b, Link.SAME_AS, a)) for a, b in pairs):
                source, target = (first, entity) if graph.state(first, Link.SAME_AS, entity) else (entity, first)
                stage_proposal(writer, source, target, *JOINED)
                link(writer, source, Link.SAME_AS, target)
                link(writer, source, Link.MERGED, target)
                joined.update(ours)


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
