"""The lines of the log. They hold ids, kinds, times and numbers but no text, so they stay when text is erased."""

from enum import IntEnum

from msgspec import Struct


class Kind(IntEnum):
    """All that the log tells of a node's type. The type's name is the user's text, so it lives in the body."""

    WORLD = 0
    SESSION = 1
    EVENT = 2
    FACT = 3
    ENTITY = 4
    SUMMARY = 5
    DOCUMENT = 6
    # Bookkeeping, kept as nodes so that its text can be erased like any other.
    DEFINITION = 16
    TIMELINE = 17
    ALIAS = 18
    PROPOSAL = 19
    EDGE_TYPE = 20
    RETENTION = 21


# The nodes that callers search, list and count. The rest are structure.
MEMORIES = frozenset({Kind.EVENT, Kind.FACT, Kind.ENTITY, Kind.SUMMARY, Kind.DOCUMENT})
PLACES = frozenset({Kind.WORLD, Kind.SESSION})


class Link(IntEnum):
    """The built-in edge types. A registered one is `REGISTERED_LINKS` plus the number of the node that names it."""

    CONTAINS = 0
    REFERS_TO = 1
    SUPERSEDES = 2
    CONTRADICTS = 3
    SAME_AS = 4
    DERIVED_FROM = 5
    IMPLIES = 6
    INSTANCE_OF = 7
    SUBTYPE_OF = 8
    CAUSES = 9
    PRECEDES = 10
    # An accepted `same_as`. Callers cannot name it.
    MERGED = 11
    # What follows from a chain of stated edges. Callers can read these, and only consolidation links them.
    INFERRED_CAUSES = 12
    INFERRED_SUBTYPE_OF = 13
    # From an erased timeline to one with its predicate, or from an erased fact to one with its value. It lets what
    # was erased go on ending others. Callers cannot name it.
    TWIN = 14


INFERRED = {Link.CAUSES: Link.INFERRED_CAUSES, Link.SUBTYPE_OF: Link.INFERRED_SUBTYPE_OF}
HIDDEN_LINKS = frozenset({Link.MERGED, Link.TWIN})
REGISTERED_LINKS = 64


class Task(IntEnum):
    EXTRACT = 0


class Progress(IntEnum):
    PENDING = 0
    FAILED = 1
    DONE = 2


class Cause(IntEnum):
    """Why a node was erased."""

    # Retention took it, or nothing used it any more. The first release gave no cause, so its erasures have this one.
    TIDIED = 0
    ASKED = 1
    # With all in the root, whose keys are then free.
    WHOLE_WORLD = 2


class _Entry(Struct, frozen=True, array_like=True, gc=False, tag_field="tag"):
    pass


class NodeEntry(_Entry, frozen=True, tag=0):
    """A node arrives. Nodes are numbered from 0 in the order of these entries, and entries name them by number."""

    id: bytes
    kind: Kind
    home: int | None
    at: int | None = None
    # Kept in the log, so that a key whose node was erased still writes nothing.
    key: bytes | None = None
    # The entity that a timeline or an alias belongs to.
    about: int | None = None


class FactEntry(NodeEntry, frozen=True, tag=1):
    """An assertion arrives, valid from `at`. `value` is equal for equal values on one timeline, and says no more."""

    timeline: int = 0
    value: int = 0
    valid_to: int | None = None


class EdgeEntry(_Entry, frozen=True, tag=2):
    source: int
    type: int
    target: int
    linked: bool = True


class EndEntry(_Entry, frozen=True, tag=3):
    """A node stops holding at `at`: retired, or superseded `by` another. Unlinking that one withdraws the end."""

    node: int
    at: int
    by: int | None = None
    withdrawn: bool = False
    offset_s: int = 0


class RetractEntry(_Entry, frozen=True, tag=4):
    node: int


class TaskEntry(_Entry, frozen=True, tag=5):
    """Work owed for a node, so that a crash does not forget it. `dropped` counts the proposals that were unusable."""

    task: Task
    node: int
    progress: Progress
    dropped: int = 0


class EraseEntry(_Entry, frozen=True, tag=6):
    node: int
    cause: Cause = Cause.TIDIED


Change = EdgeEntry | EndEntry | RetractEntry | TaskEntry | EraseEntry
Entry = NodeEntry | FactEntry | Change


def nodes_named(entry: Entry) -> list[int]:
    named: list[int | None]
    if isinstance(entry, NodeEntry):
        named = [entry.home, entry.about, entry.timeline if isinstance(entry, FactEntry) else None]
    elif isinstance(entry, EdgeEntry):
        named = [entry.source, entry.target]
    else:
        named = [entry.node, entry.by if isinstance(entry, EndEntry) else None]
    return [number for number in named if number is not None]
