"""What two stores tell each other. A node travels as the line that an export would give it.

No node's number is in any of it. A world is named by its path from the world that is synced.
"""

from typing import Annotated

from msgspec import Meta, Struct

from worlddb.requests import Path, Request
from worlddb.upkeep.exports.lines import Count, EndLine, Id, Model, NodeLine, RetractLine, SpaceLine, Token
from worlddb_ledger import InvalidInput

# A parcel ends with the commit that passes the first size. A commit is split only once it passes the second.
PARCEL_LINES, PARCEL_BYTES = (256, 65_536), (4 << 20, 24 << 20)
POSITIONS = 100_000

Inner = tuple[str, ...]
Whole = Annotated[int, Meta(ge=0, le=2**62)]


class Position(Struct, frozen=True):
    """How far a stream has come: the log of one store, as it concerns the world `origin`, on its way to one world."""

    stream: Token
    origin: Id
    tx: Whole = 0
    # Tells that commit from another with its number, in a copy of the store.
    recorded_at: int = 0
    # If only a part of that commit has come: so many of so many entries.
    part: tuple[Whole, Whole] | None = None


Positions = Annotated[list[Position], Meta(max_length=POSITIONS)]


class _Line(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="line"):
    pass


class Arrival(_Line, frozen=True, tag="arrival"):
    """A node that is only `needed` came earlier, and is here for a fact or an alias that follows."""

    world: Inner
    node: NodeLine
    needed: bool = False


class Definition(_Line, frozen=True, tag="definition"):
    """The predicate is single-valued if `flips` is odd."""

    world: Inner
    predicate: str
    flips: Count


class Linkage(_Line, frozen=True, tag="link"):
    """The edge is linked if `flips` is odd. `type` is its name."""

    source: Id | Inner
    type: str
    target: Id | Inner
    flips: Count
    is_registered: bool = False
    # Whether the source amends the target.
    corrects: bool = False
    # The tier and the score that proposed a merge.
    proposal: tuple[str, Annotated[float, Meta(ge=-1, le=2)]] | None = None


class Erasing(_Line, frozen=True, tag="erase"):
    node: Id
    with_world: bool = False


class Tie(_Line, frozen=True, tag="tie"):
    """An erased timeline had the subject and the predicate of another, or an erased fact the value of another."""

    source: Id
    target: Id


class OneTimeline(_Line, frozen=True, tag="one timeline"):
    """Stores began these apart, and the sender holds them as one."""

    timeline: Id
    others: list[Id]


Line = Arrival | Definition | Linkage | Erasing | Tie | OneTimeline | EndLine | RetractLine


class Contents(Struct, frozen=True):
    embedder: Model
    spaces: dict[str, SpaceLine]
    # A commit's last entry may bring a few nodes that it needs.
    lines: Annotated[list[Line], Meta(max_length=PARCEL_LINES[1] + 8)]


class Parcel(Struct, frozen=True):
    """`contents` is the JSON of a `Contents`. `last_tx` is the sender's last commit."""

    reached: Position
    contents: bytes
    last_tx: Whole
    # The world is erased, and all of that has been told.
    ends_stream: bool = False

    @property
    def is_last(self) -> bool:
        return self.reached.tx >= self.last_tx and self.reached.part is None


class Meeting(Struct, frozen=True):
    # Equal only for one open store.
    store: str
    # The streams that lead to this very world, and to those inside it.
    here: list[Position]
    inside: list[Position]
    # Of the streams that it was shown: those that are this store's own.
    own: list[str]
    # Where to go on from, for this world and for each that was shown and is erased.
    starts: list[Position]


class Meet(Request, frozen=True):
    """Shows a store how far the streams have come that another holds."""

    world: Path
    positions: Positions


class Send(Request, frozen=True):
    """`echoes` are the streams that came from the receiver."""

    world: Path
    after: Position
    echoes: Annotated[list[Token], Meta(max_length=POSITIONS)]


class Receive(Request, frozen=True):
    world: Path
    after: Position
    parcel: Parcel
    within: Path = ()


def malformed(cause: str) -> InvalidInput:
    return InvalidInput(f"What arrived cannot be stored: {cause}. Use the same WorldDB at both ends.")


# Decoding checks them all, and the receiver checks what `contents` holds.
CHECKS = dict.fromkeys(
    ("positions", "after", "echoes", "parcel", *Position.__struct_fields__, *Parcel.__struct_fields__),
    lambda value, _: value,
)
