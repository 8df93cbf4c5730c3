"""The resolver's inexact tiers. They find entities that may be the same as a new one, and only ever propose."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from worlddb.core.store import Store
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.text.similarity import (
    blocking_keys,
    differ_in_number,
    fuzzy_score,
    parse_name,
    phonetic_score,
    spelling_score,
)
from worlddb.write.graph.programs import link, stage_proposal
from worlddb.write.identity.blocks import Vector, band_marks, key_marks, members
from worlddb.write.writer import Writer
from worlddb_ledger import Link, Place, Reader, kind_of, read_attachments

PROPOSALS_MAX = 3
# From tools/calibrate_names.py. Some models put any two names above 0.9, so an unknown one is held to more.
DEFAULT_MODEL_COSINE_MIN = 0.88
OTHER_MODEL_COSINE_MIN = 0.96

_TIERS = ("fuzzy", "phonetic", "embedding", "tiebreaker")


class Match(NamedTuple):
    entity: int
    tier: str
    score: float


class Probe:
    """A name to find matches for, and the marks that will let later names find it."""

    def __init__(self, store: Store, world: Place, name: str, vector: Vector | None = None) -> None:
        self._world, self._name, self._vector, self._model = world, parse_name(name), vector, store.embedding.record
        self._keys, self._bands = blocking_keys(self._name), band_marks(world, vector)

    def marks(self) -> list[bytes]:
        return key_marks(self._world, self._keys.filed) + self._bands

    def matches(self, reader: Reader, node_count: int, *, wide: bool = False) -> list[Match]:
        """Best first. With `wide`, the near misses follow, under the tier that may still choose one."""
        keys = self._keys.sought + self._keys.wider if wide else self._keys.sought
        by_name = members(reader, key_marks(self._world, keys), node_count)
        cosines = self._cosines(reader, members(reader, self._bands, node_count) if self._bands else [])
        least = DEFAULT_MODEL_COSINE_MIN if self._model.name == DEFAULT_MODEL else OTHER_MODEL_COSINE_MIN
        # A near miss is up to three times as far off as a match.
        nearest = 1 - 3 * (1 - least) if wide else least
        numbers = list(dict.fromkeys([*by_name, *(number for number in cosines if cosines[number] >= nearest)]))
        found = []
        for number, stored in zip(numbers, reader.nodes(numbers), strict=True):
            if stored.body is None or differ_in_number(self._name, other := parse_name(stored.content().text)):
                continue
            entity = stored.entry.about or number
            if score := fuzzy_score(self._name, other):
                found.append(Match(entity, "fuzzy", score))
            elif score := phonetic_score(self._name, other):
                found.append(Match(entity, "phonetic", score))
            elif (cosine := cosines.get(number, 0.0)) >= least:
                found.append(Match(entity, "embedding", min(cosine, 1.0)))
            elif wide:
                found.append(Match(entity, "tiebreaker", max(cosine, spelling_score(self._name, other))))
        return sorted(found, key=lambda match: (_TIERS.index(match.tier), -match.score, match.entity))

    def _cosines(self, reader: Reader, numbers: list[int]) -> dict[int, float]:
        if self._vector is None:
            return {}
        return {
            number: float(attachment.vectors[0] @ self._vector)
            for number, attachment in zip(numbers, read_attachments(reader, self._model.space, numbers), strict=True)
            if attachment is not None
        }


def compatible(reader: Reader, world: Place, name: str, kind: str | None, matches: Iterable[Match]) -> Iterator[Match]:
    """Yield each entity's first match, unless its kind or the number in its own name sets it apart."""
    own, seen = parse_name(name), set()
    for match in matches:
        if match.entity in seen or (stored := reader.node(match.entity)).body is None:
            continue
        seen.add(match.entity)
        # The match may be between aliases, and two pallets are not one for both being called "the blue one".
        other = parse_name(stored.content().text)
        is_apart = own.is_numbered and other.is_numbered and differ_in_number(own, other)
        if not is_apart and (kind is None or kind_of(reader, world, match.entity) in (None, kind)):
            yield match


def propose(writer: Writer, world: Place, entity: int, matches: list[Match]) -> int:
    """Stage a proposal for the first few matches that are open to one, and return how many."""
    if not matches:
        return 0
    draft, graph, staged = writer.draft, writer.graph, 0
    name, kind = draft.node(entity).content().text, kind_of(draft, world, entity)
    ours = graph.identity(entity)
    for match in compatible(draft, world, name, kind, matches):
        theirs = graph.identity(match.entity)
        # What is proposed or decided for one member of an identity stands for them all.
        pairs = (pair for a in ours for b in theirs for pair in ((a, b), (b, a)))
        if entity in theirs or any(graph.state(a, Link.SAME_AS, b) is not None for a, b in pairs):
            continue
        if stage_proposal(writer, entity, match.entity, match.tier, round(match.score, 4)):
            link(writer, entity, Link.SAME_AS, match.entity)
            staged += 1
        if staged == PROPOSALS_MAX:
            break
    return staged
