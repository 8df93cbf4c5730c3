"""Joins rows that `to_arrow` gave to their entities and sources again, though each has a new id."""

from typing import Any

from msgspec.structs import replace

from worlddb.inputs.values import as_name
from worlddb.requests import Claim, Define, EnsureEntity, Path, Run
from worlddb.results import Entity
from worlddb.tables.rows import Parsed


class Links:
    def __init__(self) -> None:
        # If it is known which ids the facts cite, no others are remembered.
        self.cited: set[str] | None = None
        # By a row's id in the table: its id here, and its world.
        self._ids: dict[str | None, tuple[str, Path]] = {}
        self._entities: dict[str | None, Entity] = {}
        self._single: set[tuple[Path, str]] = set()

    def note(self, parsed: Parsed, rows: list[int], ids: list[str]) -> None:
        for row, id in zip(rows, ids, strict=True) if parsed.ids else ():
            if self.cited is None or parsed.ids[row] in self.cited:
                self._ids[parsed.ids[row]] = id, parsed.worlds[row]

    def note_entity(self, parsed: Parsed, row: int, entity: Entity) -> None:
        if (old := parsed.ids[row]) is not None:
            self._ids[old], self._entities[old] = (entity.id, parsed.worlds[row]), entity

    def relinked(self, run: Run, world: Path, parsed: Parsed, row: int) -> Claim:
        """A source outside the table or the fact's world is dropped. Such an entity goes by name."""
        claim: Any = parsed.items[row]
        details, inside = parsed.details[row], parsed.worlds[row]

        def is_in_sight(old: str | None) -> bool:
            return old in self._ids and self._ids[old][1][: len(inside)] == inside

        def entity(old: str | None) -> Entity | None:
            return self._entities.get(old) if is_in_sight(old) else None

        if details.is_single and (world, claim.predicate) not in self._single:
            self._single.add((world, claim.predicate))
            run(Define(world, claim.predicate, True))
        if details.value_id is not None:
            value = entity(details.value_id) or run(EnsureEntity(world, as_name(claim.value.data, "value")))
            claim = replace(claim, value=value)
        if subject := entity(details.subject_id):
            claim = replace(claim, subject=replace(subject, name=claim.subject))
        relinked: Claim = replace(claim, sources=[self._ids[old][0] for old in claim.sources if is_in_sight(old)])
        return relinked
