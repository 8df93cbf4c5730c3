"""The tags of the nodes that small commits have added, so that a read finds what changed without a search."""

from pyroaring import BitMap

from worlddb.index.segments import Segment

# A longer run would take longer to note than the reads after it take to search its segment.
_RUN_NODES_MAX = 16


class RecentTags:
    """Each tag's nodes from `since` on. Views that extend one another share it, so it may run ahead of any of them."""

    def __init__(self, since: int) -> None:
        self.since, self._nodes = since, dict[int, BitMap]()

    def added_to(self, nodes: BitMap, tag: int, reached: int, count: int) -> BitMap:
        """`nodes` are the tag's up to `reached`. Return those up to `count`: the same object, if there are no more."""
        if (own := self._nodes.get(tag)) is None or not own.range_cardinality(reached, count):
            return nodes
        nodes = nodes | own
        nodes.remove_range(count, 1 << 32)
        return nodes

    def note(self, segment: Segment) -> None:
        keys, offsets, docs = (part.data.tolist() for part in segment.tags[:3])
        for tag, start, end in zip(keys, offsets, offsets[1:], strict=False):
            self._nodes.setdefault(tag, BitMap()).update(docs[start:end])


def with_run(recent: RecentTags | None, segment: Segment) -> RecentTags | None:
    """Return what a view has once this segment extends it."""
    if segment.end - segment.first > _RUN_NODES_MAX:
        return None
    recent = recent or RecentTags(segment.first)
    recent.note(segment)
    return recent
