"""Gives a node its tags. This is also the built-in extractor of speakers, names and dates: no model, no commit."""

from collections.abc import Iterator
from datetime import date
from functools import lru_cache

from worlddb.index.tags import Tag
from worlddb.index.traits import voice_of
from worlddb.text.dates import DateRange, date_ranges
from worlddb.text.names import mentions, name_key
from worlddb.text.words import terms
from worlddb_ledger.entries import MEMORIES, FactEntry, Kind
from worlddb_ledger.reader import Reader
from worlddb_ledger.records import Content, Stored
from worlddb_ledger.values import entity_in
from worlddb_ledger.worlds import Worlds

_DAYS_MAX = 14
_MONTHS_MAX = 13
_DATES_MAX = 32
_WRITTEN = MEMORIES - {Kind.FACT, Kind.ENTITY}

_mention_tag = lru_cache(maxsize=16_384)(Tag.MENTION.named)


class Tagger:
    """Serves one run of nodes, and remembers the tags that they have in common."""

    def __init__(self, reader: Reader, worlds: Worlds) -> None:
        self._reader, self._worlds = reader, worlds
        self._shared: dict[tuple[object, ...], tuple[int, ...]] = {}

    def tags_of(self, stored: Stored, content: Content) -> set[int]:
        entry = stored.entry
        likeness = (entry.kind, entry.home, content.type, content.session, content.speaker, content.role)
        if (shared := self._shared.get(likeness)) is None:
            lineage = () if entry.home is None else self._worlds.at(self._reader, entry.home).lineage
            is_turn = bool(voice_of(entry, content))
            shared = _shared_tags(entry.kind, lineage, is_turn, *likeness[2:])
            self._shared[likeness] = shared
        tags = _text_tags(content) if entry.kind in _WRITTEN else _structure_tags(self._reader, stored, content)
        tags.update(shared)
        if content.implied and entry.kind is Kind.SUMMARY:
            home, level = self._worlds.at(self._reader, entry.home or 0), content.metadata["level"]
            world, slot = home.lineage[content.session is not None], 0 if content.metadata["of"] == "facts" else level
            tags.add(Tag.SUMMARY.of(0))
            tags.update((Tag.SUMMARY_OF.of(world << 8 | level), Tag.SUMMARY_IN.of(home.number << 8 | slot)))
        return tags


def _structure_tags(reader: Reader, stored: Stored, content: Content) -> set[int]:
    entry = stored.entry
    tags: set[int] = set()
    if isinstance(entry, FactEntry):
        named = (reader.node(entry.timeline).entry.about, entity_in(stored.value_key))
        tags.update([Tag.TIMELINE.of(entry.timeline), *(Tag.ABOUT.of(each) for each in named if each is not None)])
    elif entry.kind is Kind.TIMELINE:
        tags.update([Tag.TIMELINE_OF.of(entry.about or 0), Tag.PREDICATE.named(content.text)])
    elif entry.kind in (Kind.ENTITY, Kind.ALIAS):
        tags.add(Tag.NAME.named(name_key(content.text)))
    return tags


def _text_tags(content: Content) -> set[int]:
    tags = set(map(_mention_tag, mentions(content.text)))
    for mentioned in date_ranges(content.text, content.at)[:_DATES_MAX]:
        tags.add(Tag.DATED.of(0))
        is_short = mentioned.last_day - mentioned.first_day < _DAYS_MAX
        tags.update(day_tags(mentioned) if is_short else list(month_tags(mentioned))[:_MONTHS_MAX])
    return tags


def day_tags(days: DateRange) -> Iterator[int]:
    return map(Tag.DAY.of, range(days.first_day, days.last_day + 1))


def month_tags(days: DateRange) -> Iterator[int]:
    first, last = date.fromordinal(days.first_day), date.fromordinal(days.last_day)
    return map(Tag.MONTH.of, range(12 * first.year + first.month, 12 * last.year + last.month + 1))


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
    return tuple(tags)
