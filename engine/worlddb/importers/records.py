"""What a format is given, and what it hands to the driver."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from worlddb.importers.fields import bare
from worlddb.inputs.messages import read_items
from worlddb.requests import Claim, Event, Path
from worlddb.results import Entity
from worlddb_ledger import InvalidInput

T = TypeVar("T", bound=Struct)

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
    # For a table that has no column for it.
    predicate: str | None = None


class Note(NamedTuple):
    """A note is known by its whole `path`. `file` is the part of that inside the folder that is imported."""

    path: str
    file: str


class Abandoned(NamedTuple):
    """The keys of a session's messages that were edited away. An earlier import may have stored them."""

    session: str
    keys: set[str]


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
    # The fields that were neither used nor kept.
    unread: Counter[str] = field(default_factory=Counter)
    # Names in the metadata that do not tell one message from another.
    incidental: set[str] = set()
    # Whether it is a conversation whose session is yet to be chosen.
    is_unnamed: bool = False
    abandoned: Abandoned | None = None
    note: Note | None = None
    # A folder that was read to its end, so that the notes which it lacks were deleted.
    folder: str | None = None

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
    """Names may be in snake or camel case. The caller accounts for the `others`, which the shape lacks."""
    if isinstance(value, dict):
        names, fields = _names_of(shape), dict[str, Any]()
        for given, each in folded(value).items():
            if (name := names.get(bare(given))) and each is not None and fields.get(name) not in (None, each):
                raise InvalidInput(f"The field {name!r} is given twice, in two spellings. Keep one.")
            if name and fields.get(name) is None:
                fields[name] = each
        value = fields
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"This is not as {source} writes it: {error}. Correct or remove it.") from None


@cache
def _names_of(shape: type[Struct]) -> dict[str, str]:
    return {bare(name): name for name in shape.__struct_encode_fields__}


def literal_of(fact: Claim) -> object:
    """A relation's is the name of its entity."""
    return fact.value.name if isinstance(fact.value, Entity) else fact.value.data
