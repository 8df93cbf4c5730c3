"""Lists merge proposals, each with the status that its pair's edges give it."""

from worlddb.core.snapshot import Snapshot
from worlddb.index.tags import Tag
from worlddb.read.facts.identities import load_entity
from worlddb.read.nodes import locate_cursor
from worlddb.read.select.selection import Reading
from worlddb.requests import ListMerges
from worlddb.results import Merge, MergeStatus
from worlddb_ledger import Graph, Kind, Link


def list_merges(snapshot: Snapshot, request: ListMerges) -> list[Merge]:
    reading = Reading(snapshot, request.filter)
    numbers = reading.known_only(reading.view.tagged(Tag.KIND.of(Kind.PROPOSAL)) & reading.scope.structure)
    if (last := locate_cursor(reading, request.cursor, numbers.__contains__)) is not None:
        numbers = numbers[numbers.rank(last) :]
    merges: list[Merge] = []
    for stored in snapshot.ledger.each_node(numbers):
        if len(merges) == request.limit:
            break
        if stored.body is None:
            continue
        about = stored.content().metadata
        source, target = (snapshot.ledger.number_of(bytes.fromhex(about[end])) or 0 for end in ("source", "target"))
        status = _status(reading.graph, source, target)
        if request.status in (None, status) and reading.believes(source) and reading.believes(target):
            ends = load_entity(reading, source), load_entity(reading, target)
            merges.append(Merge(stored.entry.id.hex(), *ends, about["tier"], about["score"], status))
    return merges


def _status(graph: Graph, source: int, target: int) -> MergeStatus:
    merged = graph.state(source, Link.MERGED, target)
    if graph.state(source, Link.SAME_AS, target):
        return MergeStatus.ACCEPTED if merged else MergeStatus.PENDING
    return MergeStatus.REJECTED if merged is None else MergeStatus.UNDONE
