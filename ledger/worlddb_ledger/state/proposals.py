"""Finds the proposal to merge two entities."""

from worlddb_ledger.log.reader import Reader
from worlddb_ledger.state.worlds import Worlds


def proposal_mark(reader: Reader, worlds: Worlds, source: int, target: int) -> bytes | None:
    """It is of the innermost world that is home to both. None if that is erased."""
    ends = [reader.node(end).entry for end in (source, target)]
    first, second = (worlds.at(reader, end.home or 0).lineage for end in ends)
    home = worlds.at(reader, next(number for number in first if number in second))
    return home.marks.proposal(end.id for end in ends) if home.salt else None
