"""What is stored of a proposal to merge two entities."""

from worlddb_ledger import Reader, Worlds, proposal_mark

# The tier and the score of the proposal by which a sync joins entities of one name.
JOINED = ("sync", 1.0)


def find_proposal(reader: Reader, worlds: Worlds, source: int, target: int) -> int | None:
    mark = proposal_mark(reader, worlds, source, target)
    return None if mark is None else reader.find(mark)


def proposal_of(reader: Reader, worlds: Worlds, source: int, target: int) -> tuple[str, float] | None:
    if (number := find_proposal(reader, worlds, source, target)) is None:
        return None
    about = reader.node(number).content().metadata
    return about["tier"], about["score"]
