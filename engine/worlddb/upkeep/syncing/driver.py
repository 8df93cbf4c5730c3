"""Carries parcels from one store to another. Either may be in this process, or behind a server."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import astuple

from worlddb.requests import Path, Request
from worlddb.results import Synced
from worlddb.upkeep.syncing.messages import Meet, Meeting, Parcel, Position, Receive, Send
from worlddb_ledger import InvalidInput, OnProgress


class Side(NamedTuple):
    run: Callable[[Request], Any]
    world: Path

    def meet(self, positions: list[Position]) -> Meeting:
        meeting: Meeting = self.run(Meet(self.world, positions))
        return meeting


def sync(sender: Side, receiver: Side, progress: OnProgress | None) -> Synced:
    total = Synced()
    starts, echoes = _agree(sender, receiver)
    while starts:
        parcel: Parcel = sender.run(Send(sender.world, starts[0], echoes))
        if parcel.reached == starts[0] and not parcel.ends_stream:
            del starts[0]
        elif (synced := receiver.run(Receive(receiver.world, starts[0], parcel))) is None:
            starts, echoes = _agree(sender, receiver)
        else:
            total = Synced(*map(sum, zip(astuple(total), astuple(synced), strict=True)))
            starts[:1] = [] if parcel.is_last else [parcel.reached]
            if progress is not None:
                progress("Syncing", parcel.reached.tx, parcel.last_tx)
    return total


def _agree(sender: Side, receiver: Side) -> tuple[list[Position], list[str]]:
    """Return where to go on from, and the streams that the sender has from the receiver."""
    ours = sender.meet([])
    theirs = receiver.meet(ours.here + ours.inside)
    if ours.store == theirs.store:
        raise InvalidInput("Both worlds are in one store. Name a world of another, or link a contains edge.")
    return sender.meet(theirs.here).starts, theirs.own
