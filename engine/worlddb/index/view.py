"""The projections as of one commit. A view never changes, so reads take no lock."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from pyroaring import BitMap

from worlddb.index.arrays import expand_ranges, to_bitmap, to_ordinals
from worlddb.index.cache import Cache
from worlddb.index.columns import Column
from worlddb.index.flags import Flags
from worlddb.index.mentions import Mentions, SavedMentions
from worlddb.index.recent_tags import RecentTags
from worlddb.index.segments import Segment
from worlddb.index.tags import Tag
from worlddb.index.vectors.spaces import Spaces
from worlddb_kernels.lexicon import Lexicon
from worlddb_kernels.turns import TRAITS
from worlddb_ledger import Tip

# A fact's stored timeline, a number that equal values share there, and its stated end. Other nodes have zeros.
FACT = np.dtype([("timeline", "<u4"), ("value", "<u4"), ("end", "<i8")])
ENDING = np.dtype([("tx", "<u8"), ("at", "<i8"), ("node", "<u4"), ("by", "<u4"), ("kind", "u1")])
PLACEMENT = np.dtype([("tx", "<u8"), ("container", "<u4"), ("child", "<u4"), ("linked", "?")])

COLUMNS: dict[str, DTypeLike] = {
    # A row for each node.
    "traits": TRAITS,
    "times": np.int64,
    # As "times", with the time of recording for an undated node.
    "starts": np.int64,
    "lengths": np.float32,
    "facts": FACT,
    # The bytes of its body.
    "sizes": np.uint32,
    # A row for each change of that sort, in the order of the log. The first endings may be zeros, and are none.
    "endings": ENDING,
    "placements": PLACEMENT,
}

OF_NODES = ("traits", "times", "starts", "lengths", "facts", "sizes")


@dataclass(frozen=True)
class View:
    tip: Tip = field(default_factory=Tip)
    columns: dict[str, Column] = field(default_factory=lambda: {k: Column.empty(v) for k, v in COLUMNS.items()})
    segments: tuple[Segment, ...] = ()
    # Which model's vectors the default space has.
    generation: int = 0
    spaces: Spaces = field(default_factory=Spaces)
    # No commit after this one has done more than add memories and their sources.
    revised_tx: int = 0
    mentions: Mentions = field(default_factory=Mentions)
    saved_mentions: SavedMentions = field(default_factory=SavedMentions)
    erasures: BitMap = field(default_factory=BitMap)
    flags: Flags = field(default_factory=Flags)
    # The erased nodes of which these projections have only what the log tells, and those of which not even that.
    purged: BitMap = field(default_factory=BitMap)
    forgotten: BitMap = field(default_factory=BitMap)
    # Each tag's nodes, and the node count that they reach. Later views share it, since a tag's nodes only grow.
    bitmaps: Cache[tuple[BitMap, int]] = field(default_factory=lambda: Cache(32 << 20))
    # It begins again with each save, which bounds it.
    recent_tags: RecentTags | None = None

    @cached_property
    def lexicon(self) -> Lexicon:
        """The words of all the segments, as the kernels take them."""
        return Lexicon([segment.word_table for segment in self.segments])

    def prepare_like(self, earlier: "View") -> None:
        """Make now what the reads of an earlier view have made."""
        if "lexicon" in vars(earlier):
            _ = self.lexicon

    def rows_until(self, name: str, tx: int) -> int:
        """Return how many rows of a column of changes were known after `tx`."""
        column = self.columns[name]
        if tx >= self.tip.tx:
            return len(column)
        return bisect_right(range(len(column)), tx, key=lambda row: int(column.row(row)["tx"]))

    def erased(self) -> BitMap:
        """The erased nodes. Their tags and postings stay until the next purge. Never change it."""
        return self.erasures

    def tags_in_use(self, tags: list[int]) -> set[int]:
        """Return those of the tags that any node has, without reading their nodes."""
        keys, nearest = np.array(tags, np.uint64), set[int]()
        for segment in self.segments:
            if len(known := segment.tags.keys.whole()):
                nearest.update(known.take(known.searchsorted(keys), mode="clip").tolist())
        return nearest.intersection(tags)

    def tagged_with_any(self, tag: Tag, numbers: BitMap) -> BitMap:
        """Return the nodes that have the tag of any of these numbers."""
        keys, found = to_ordinals(numbers).astype(np.uint64) | np.uint64(tag.of(0)), BitMap()
        for segment in self.segments if numbers else ():
            starts, ends = segment.tags.locate(keys)
            found |= to_bitmap(segment.tags.docs.data[expand_ranges(starts, ends - starts)])
        return found

    def tagged(self, tag: int) -> BitMap:
        """Return the nodes with this tag: the same object until there are more. Never change it."""
        count = self.tip.node_count
        nodes, reached = self.bitmaps.get(tag) or (_NOTHING, 0)
        if reached == count:
            return nodes
        if reached > count:
            return nodes & BitMap(range(count))
        if self.recent_tags and reached >= self.recent_tags.since:
            earlier, nodes = nodes, self.recent_tags.added_to(nodes, tag, reached, count)
            if nodes is earlier:
                return nodes
        else:
            key = np.uint64(tag)
            for segment in self.segments:
                if segment.end > reached and len(docs := segment.tags.between(key, key)) and docs[-1] >= reached:
                    nodes = nodes | to_bitmap(docs[docs.searchsorted(np.uint32(reached)) :])
        self.bitmaps.put(tag, (nodes, count), min(2 * len(nodes), count // 8))
        return nodes


_NOTHING = BitMap()
