"""Gives a node the tags that follow from its fields. Those that follow from its text are `mentions`."""

from functools import lru_cache

from worlddb import limits
from worlddb.index.tags import Tag
from worlddb.index.traits import Likeness, likeness_of, voice_of
from worlddb.text.names import fold_name, name_key
from worlddb.text.words import terms
from worlddb_ledger import MEMORIES, Content, FactEntry, Kind, Reader, Stored, Worlds, entity_in


class Tagger:
    def __init__(self, reader: Reader, worlds: Worlds) -> None:
        self._reader, self._worlds = reader, worlds

    def tags_of(self, stored: Stored, content: Content) -> set[int]:
        return self.own_tags(stored, content).union(self.shared_tags(likeness_of(stored.entry, content)))

    def shared_tags(self, likeness: Likeness) -> tuple[int, ...]:
        kind, home, type_name, session, speaker, role = likeness
        if type_name is None:
            # An erased event may have been a turn, so it keeps its place between the turns around it.
            return (Tag.TURN_IN.of(home or 0),) if kind is Kind.EVENT else ()
        lineage = () if home is None else self._worlds.at(self._reader, home).lineage
        return _shared_tags(kind, lineage, bool(voice_of(likeness)), type_name, session, speaker, role)

    def own_tags(self, stored: Stored, content: Content) -> set[int]:
        """An event has none."""
        entry, tags = stored.entry, _structure_tags(self._reader, stored, content)
        if content.implied and entry.kind is Kind.SUMMARY:
            home, level = entry.home or 0, content.metadata["level"]
            world = self._worlds.world_of(self._reader, home).number
            slot = 0 if content.metadata["of"] == "facts" else level
            tags.add(Tag.SUMMARY.of(0))
            tags.update((Tag.SUMMARY_OF.of(world << 8 | level), Tag.SUMMARY_IN.of(home << 8 | slot)))
        return tags


def name_in(fact: Content) -> str | None:
    """The fact's value, if it is text that an entity could be named by."""
    form, value = fact.value or (None, None)
    return value if form == "plain" and isinstance(value, str) and len(value) <= limits.NAME_CHARACTERS else None


def value_tag(home: int | None, name: str) -> int:
    return Tag.VALUE.named(f"{home} {fold_name(name)}")


def _structure_tags(reader: Reader, stored: Stored, content: Content) -> set[int]:
    entry = stored.entry
    tags: set[int] = set()
    if isinstance(entry, FactEntry):
        named = (reader.node(entry.timeline).entry.about, entity_in(stored.value_key))
        tags.update([Tag.TIMELINE.of(entry.timeline), *(Tag.ABOUT.of(each) for each in named if each is not None)])
        if name := name_in(content):
            tags.add(value_tag(entry.home, name))
    elif entry.kind is Kind.TIMELINE:
        tags.update([Tag.TIMELINE_OF.of(entry.about or 0), Tag.PREDICATE.named(content.text)])
    elif entry.kind in (Kind.ENTITY, Kind.ALIAS):
        tags.add(Tag.NAME.named(name_key(content.text)))
    return tags


@lru_cache(maxsize=4096)
def _shared_tags(
    kind: Kind,
    lineage: tuple[int, ...],
    is_turn: bool,
    type_name: str,
    session: str | None,
    speaker: str | None,
    role: str | None,
) -> tuple[int, ...]:
    """Those that neighbouring nodes mostly have in common."""
    if kind not in MEMORIES:
        return Tag.KIND.of(kind), *map(Tag.STRUCTURE.of, lineage)
    tags = [Tag.KIND.of(kind), *map(Tag.MEMBER.of, lineage), Tag.TYPE.named(type_name)]
    if is_turn:
        tags += [Tag.TURN.of(0), Tag.TURN_IN.of(lineage[0])]
    if session is not None:
        tags.append(Tag.SESSION.named(session))
    if role is not None:
        tags.append(Tag.ROLE.named(role))
    if speaker is not None:
        tags.append(Tag.SPEAKER.named(speaker))
        tags += [Tag.MENTION.named(name_key(speaker)), *map(Tag.SPEAKER_TERM.named, terms(speaker))]
    return tuple(dict.fromkeys(tags))
