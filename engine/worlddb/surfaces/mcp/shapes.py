"""What the tools return. Every list and every text is bounded, and says so when it was cut."""

from datetime import date, datetime
from typing import Any

from pydantic import BaseModel

from worlddb import results
from worlddb.inputs.scopes import SCOPES
from worlddb.results import Entity, FactValue, Node, Receipt

SHOWN_CHARACTERS = 500


class Hinted(BaseModel):
    # Set when no scope was given, and the store has some.
    hint: str | None = None


class Memory(BaseModel):
    id: str
    type: str
    status: str
    text: str
    # Of the whole text. memory_read gives the rest.
    characters: int
    speaker: str | None
    at: str | None
    recorded_at: str
    scopes: dict[str, str]

    @classmethod
    def of(cls, node: Node, start: int = 0, length: int = SHOWN_CHARACTERS) -> "Memory":
        return cls(
            id=node.id,
            type=node.type,
            status=node.status,
            text=node.text[start : start + length],
            characters=len(node.text),
            speaker=node.speaker,
            at=show_time(node.at),
            recorded_at=node.recorded_at.isoformat(),
            scopes={name: str(node.metadata[name]) for name in SCOPES if name in node.metadata},
        )


class Read(Hinted):
    memory: Memory
    metadata: dict[str, Any]
    next_offset: int | None


class Written(Hinted):
    id: str
    tx: int | None
    recorded_at: str | None
    was_stored_already: bool

    @classmethod
    def of(cls, receipt: Receipt) -> "Written":
        return cls(
            id=receipt.ids[0],
            tx=receipt.tx,
            recorded_at=show_time(receipt.recorded_at),
            was_stored_already=receipt.duplicates > 0,
        )


class Counted(BaseModel):
    count: int
    done: bool


class Listed(Hinted):
    memories: list[Memory]
    cursor: str | None


class Cited(BaseModel):
    citation: int
    id: str


class Recalled(Hinted):
    status: str
    reason: str | None
    text: str
    citations: list[Cited]
    omitted: int
    unmatched: list[str]
    conflicts: list[Memory]


class Held(Hinted):
    status: str
    reason: str | None
    values: list[str | int | float | bool]
    evidence: list[Memory]
    conflicts: list[Memory]
    truncated: bool


class Fact(BaseModel):
    id: str
    subject: str
    predicate: str
    value: str | int | float | bool
    valid_from: str | None
    valid_to: str | None

    @classmethod
    def of(cls, id: str, fact: results.Fact) -> "Fact":
        return cls(
            id=id,
            subject=fact.subject,
            predicate=fact.predicate,
            value=show_value(fact.value),
            valid_from=show_time(fact.valid_from),
            valid_to=show_time(fact.valid_to),
        )


class Facts(Hinted):
    facts: list[Fact]
    cursor: str | None


class Period(BaseModel):
    value: str | int | float | bool
    valid_from: str | None
    valid_to: str | None
    ids: list[str]


class History(Hinted):
    periods: list[Period]
    next_offset: int | None


class Scope(BaseModel):
    id: str
    count: int


class Scopes(BaseModel):
    scopes: list[Scope]
    cursor: str | None


class Proposal(BaseModel):
    id: str
    names: list[str]
    tier: str
    score: float


class Proposals(Hinted):
    proposals: list[Proposal]
    next_offset: int | None


def show_time(time: datetime | None) -> str | None:
    return None if time is None else time.isoformat()


def show_value(value: FactValue) -> str | int | float | bool:
    if isinstance(value, Entity | date):
        return value.name if isinstance(value, Entity) else value.isoformat()
    return value[:SHOWN_CHARACTERS] if isinstance(value, str) else value
