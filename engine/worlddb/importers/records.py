"""What a format is given, and what it hands to the driver."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from worlddb.inputs.messages import read_items
from worlddb.requests import Claim, Event, Path
from worlddb.results import Entity
from worlddb_ledger import InvalidInput

T = TypeVar("T")

NO_TEXT = "system prompts, thinking or empty"
TITLE = "title lines"


class Settings(Struct, frozen=True):
    format: str | None = None
    skip_bad: bool = False
    # A field's column, by its name or number.
    columns: dict[str, str] = {}
    date_order: str | None = None
    inclusive_end: bool | None = None
    # Keywords of `add`, for the messages that lack them.
    defaults: dict[str, Any] = {}
    # For a recording. No topics means all, and an empty `pose_topic` means no poses.
    topics: tuple[str, ...] = ()
    pose_topic: str | None = None
    rate: float | None = None


class NeedsOption(InvalidInput):
    """The whole file may mean something else, so the record is not one to skip."""


class Changed(Enum):
    """What it means when a key comes back with other content."""

    MISTAKE = auto()
    # Only what is said about the message, such as its conversation's title, can change.
    SAME_MESSAGE = auto()
    NEW_VERSION = auto()


class Record(Struct):
    """What one line, row or conversation holds, which is committed together. `place` names it: "Line 7"."""

    place: str = ""
    events: list[Event] = []
    facts: list[Claim] = []
    # Facts whose value is an entity's name.
    relations: list[Claim] = []
    # Names and kinds.
    entities: list[tuple[str, str | None]] = []
    # How many things were left out, by reason.
    skipped: dict[str, int] = {}
    # The world that it goes in, and any that it is also placed in, from the one that is imported into.
    inside: Path = ()
    placed: list[Path] = []
    is_conversation: bool = False
    changed: Changed = Changed.MISTAKE
    # Why it could not be read.
    problem: str | None = None
    # Whether the file stops short after it.
    is_cut_off: bool = False

    @property
    def size(self) -> int:
        return len(self.events) + len(self.facts) + len(self.relations)


def attempt(place: str, read: Callable[..., Record], *arguments: object) -> Record:
    try:
        record = read(*arguments)
    except NeedsOption as error:
        raise InvalidInput(f"{place}: {error}") from None
    except InvalidInput as error:
        record = Record(problem=str(error))
    record.place = place
    return record


def of_messages(messages: Iterable[object] | object, settings: Settings, **own: Any) -> Record:
    """`own` are keywords of `add` that the file gives, and None where it does not."""
    keywords = settings.defaults | {name: value for name, value in own.items() if value is not None}
    if isinstance(own.get("metadata"), dict):
        keywords["metadata"] = (settings.defaults.get("metadata") or {}) | own["metadata"]
    parsed = read_items(messages, **keywords)
    return Record(events=parsed.events, skipped={NO_TEXT: parsed.skipped}, is_conversation=isinstance(messages, list))


def folded(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same fields, named in lower case."""
    found = {}
    for given, value in fields.items():
        if (name := given.strip().lower()) in found:
            raise InvalidInput(f"The field {name[:80]!r} is given twice, in different letter case. Keep one.")
        found[name] = value
    return found


def shaped(value: object, shape: type[T], source: str) -> T:
    """Fields that the shape lacks are passed over, since exports gain new ones."""
    try:
        return msgspec.convert(folded(value) if isinstance(value, dict) else value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"This is not as {source} writes it: {error}. Correct or remove it.") from None


def literal_of(fact: Claim) -> object:
    """A relation's is the name of its entity."""
    return fact.value.name if isinstance(fact.value, Entity) else fact.value.data
