"""What a question names: the entities in it, and the timelines that it asks about."""

from collections.abc import Sequence
from typing import NamedTuple

from pyroaring import BitMap

from worlddb.index.tags import Tag
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import Identity, identities_keyed, load_entity, names_of
from worlddb.read.select.selection import Reading
from worlddb.text.names import mentions, name_key, name_spans
from worlddb.text.words import query_terms, terms
from worlddb_ledger import Kind, Link, Timeline


class Named(NamedTuple):
    """A name in the question. It is ambiguous if it fits several identities, and a mere mention if it fits none."""

    key: str
    identities: list[Identity]
    # Those of that name which the question rules out, by stating another kind.
    namesakes: Sequence[Identity] = ()


def find_named(reading: Reading, text: str) -> list[Named]:
    """Where the names of entities overlap in the text, the longest counts."""
    view, found = reading.view, {}
    if view.tagged(Tag.KIND.of(Kind.ENTITY)).intersect(reading.scope.members):
        spans = name_spans(text)
        stored = view.tags_in_use([Tag.NAME.named(key) for _, _, key in spans])
        taken: set[int] = set()
        for start, end, key in sorted(spans, key=lambda span: span[0] - span[1]):
            is_free = Tag.NAME.named(key) in stored and taken.isdisjoint(range(start, end))
            if is_free and (identities := identities_keyed(reading, key)):
                taken.update(range(start, end))
                meant = _of_stated_kind(reading, identities, text[:start] + " " + text[end:])
                found[key] = Named(key, meant, [each for each in identities if each not in meant])
    covered = {word for key in found for word in (key, *key.split())}
    return [*found.values(), *(Named(key, []) for key in sorted(mentions(text) - covered))]


def referring_to(reading: Reading, named: Named, among: BitMap) -> BitMap:
    """Those that mention the name or another of the same identity, or point to it by a fact or an edge."""
    view, keys, nodes = reading.view, {named.key}, BitMap()
    for entity in (entity for identity in named.identities for entity in identity):
        keys.update(map(name_key, names_of(reading, entity)))
        nodes |= view.tagged(Tag.ABOUT.of(entity)) | BitMap([entity, *reading.graph.sources(entity, Link.REFERS_TO)])
    return (nodes & among) | reading.named_by(keys, among)


def facts_about(reading: Reading, identities: Sequence[Identity]) -> BitMap:
    return BitMap().union(*(reading.view.tagged(Tag.ABOUT.of(entity)) for each in identities for entity in each))


def timelines_asked(authority: Authority, named: list[Named], text: str) -> list[Timeline]:
    """Those whose subject the question names, with every word of the predicate. The fullest match wins."""
    ledger, asked = authority.reading.snapshot.ledger, set(terms(text))
    timelines = []
    for subject in (each.identities[0] for each in named if len(each.identities) == 1):
        stored = ledger.nodes(list(authority.timeline_parts(subject)))
        words = {name: set(query_terms(_spaced(name))) for name in {s.content().text for s in stored if s.body}}
        matched = {name: wanted for name, wanted in words.items() if wanted and wanted <= asked}
        fullest = [name for name in sorted(matched) if not any(matched[name] < other for other in matched.values())]
        timelines += [authority.timeline(subject, name) for name in fullest]
    return timelines


def _of_stated_kind(reading: Reading, identities: list[Identity], rest: str) -> list[Identity]:
    """ "Juniper the cat" is not ambiguous."""
    if len(identities) == 1:
        return identities
    words = set(terms(rest))
    kinds = {identity: terms(load_entity(reading, identity[0]).kind or "") for identity in identities}
    return [identity for identity, kind in kinds.items() if kind and words.issuperset(kind)] or identities


def _spaced(predicate: str) -> str:
    """livesIn is read as lives_in is."""
    pairs = zip(predicate, predicate[1:] + " ", strict=True)
    return "".join(this + " " if this.islower() and following.isupper() else this for this, following in pairs)
