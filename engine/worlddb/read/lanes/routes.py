"""Chooses how the search kernel reaches a scope's vectors. A route is kept, and extended as its scope grows."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from worlddb.index.arrays import Ordinals
from worlddb.index.cache import Caches, Slot
from worlddb.index.vectors.ann import Ann
from worlddb.index.vectors.codes import Codes
from worlddb.index.vectors.space import Space
from worlddb.read.select.eligible import Eligible
from worlddb_kernels import Packed, Route
from worlddb_kernels.routes import mask_of

# Up to this many numbers, a scan of the floats is about as quick as estimating from the codes and rescoring.
_EXACT_SCAN_FLOATS = 384 * 512
# Scattered codes take three times as long to read as a copy, and making one costs about two searches.
_COPIED_FROM_NODES, _COPIED_FROM_SEARCHES = 4096, 3
# A copy is made again once it lacks this share of its scope's saved nodes.
_BEHIND_SHARE = 1 / 8
# Of the cache, so that one scope cannot drive out the others.
_CACHE_SHARE = 1 / 4
# With fewer rows for each list, ranking the centres costs more than it saves.
_ROWS_A_LIST = 12
# A scope with this share of a space searches the space's own copy. So does a smaller one that has no room for one.
_BROAD_SHARE, _BROAD_SHARE_MIN = 1 / 4, 1 / 32


class _Kept(NamedTuple):
    files: Hashable
    # Of the scope's nodes: all, those that are saved, and those that the route's copy or mask has.
    size: int
    saved: int
    covered: int
    # How many nodes the space had saved.
    space_saved: int
    # How often it has been searched while it lacked the copy that it should have.
    searches: int
    route: Route


_ROUTES = Slot[_Kept]()


def route_to(caches: Caches, space: Space, eligible: Eligible, plan: str, k: int) -> Route:
    """What the route leads to has been checked, but for the vectors themselves."""
    plan = "exact" if plan != "codes" and eligible.size <= 8 * k else plan
    kept = caches.get(_ROUTES, key := (eligible.lineage, space.record.name, plan))
    if kept is not None and (
        kept.files != space.files or kept.space_saved > space.spans.sealed_rows or kept.size > eligible.size
    ):
        kept = None
    if kept is None or kept.searches or kept.size < eligible.size or kept.space_saved < space.spans.sealed_rows:
        kept = _extended(kept, space, eligible.nodes, plan, caches.budget_bytes)
        route = kept.route
        # Of a mask, the long stretches between its nodes take no memory.
        weight = 4 * kept.size + min(len(route.mask), 4 * kept.size) + (route.packed.size_bytes if route.packed else 0)
        caches.put(_ROUTES, key, kept, weight)
    return kept.route


def direct_route(space: Space, nodes: Ordinals, plan: str) -> Route:
    """With no copy, for nodes that are searched once."""
    saved = space.count_saved(nodes)
    space.spans.sealed.check_rows(nodes[:saved])
    if space.codes is None or not _uses_codes(space, plan, saved):
        return Route(nodes)
    space.check_rows_of(space.codes.column.sealed, nodes[:saved])
    return Route(nodes[saved:], nodes[:saved])


def _uses_codes(space: Space, plan: str, saved: int) -> bool:
    dimensions = min(space.record.dimensions or 1, 384) if plan == "auto" else 384
    return plan == "codes" or (plan != "exact" and saved > _EXACT_SCAN_FLOATS // dimensions)


def _extended(kept: _Kept | None, space: Space, nodes: Ordinals, plan: str, budget_bytes: int) -> _Kept:
    saved, space_saved, codes = space.count_saved(nodes), space.spans.sealed_rows, space.codes
    if codes is None or not _uses_codes(space, plan, saved):
        space.spans.sealed.check_rows(nodes[kept.saved if kept else 0 : saved])
        return _Kept(space.files, len(nodes), saved, 0, space_saved, 0, Route(nodes))
    if kept is None or not kept.route.needs:
        kept = _Kept(space.files, 0, 0, 0, 0, 0, Route(nodes[:0]))
    covered, packed, mask, searches = kept.covered, kept.route.packed, kept.route.mask, 0
    if (kept.saved < saved or kept.searches) and not len(mask):
        lists = None if plan == "codes" else space.anns.get("ivf")
        listed = int(nodes.searchsorted(np.uint32(min(lists.coverage.nodes, space_saved)))) if lists else 0
        share = listed / lists.coverage.size if lists else 0
        has_room = saved * (codes.codebook.code_bytes + 8) <= _CACHE_SHARE * budget_bytes
        if lists and listed and (plan == "ivf" or listed >= _ROWS_A_LIST * lists.list_count):
            wanted = listed
        else:
            is_scattered = saved >= _COPIED_FROM_NODES and 2 * saved <= nodes[saved - 1] - nodes[0]
            lists, wanted = None, saved if is_scattered else 0
        if share >= (_BROAD_SHARE if has_room else _BROAD_SHARE_MIN):
            covered, packed, mask = listed, None, mask_of(nodes[:listed])
        elif has_room and wanted - covered > _BEHIND_SHARE * wanted:
            searches = kept.searches + 1
            if searches >= _COPIED_FROM_SEARCHES or plan == "ivf":
                searches, packed = 0, _copy(space, codes, lists, nodes[:wanted], int(_CACHE_SHARE * budget_bytes))
                covered = wanted if packed else 0
    unchecked = nodes[max(covered, kept.saved) : saved]
    space.spans.sealed.check_rows(unchecked)
    space.check_rows_of(codes.column.sealed, unchecked)
    route = Route(nodes[saved:], nodes[covered:saved], packed, mask)
    return _Kept(space.files, len(nodes), saved, covered, space_saved, searches, route)


def _copy(space: Space, codes: Codes, lists: Ann | None, nodes: Ordinals, room_bytes: int) -> Packed | None:
    """None if the nodes have so many passages that it would not fit."""
    spans = space.spans.take(nodes)
    if int(spans[:, 1].sum()) * codes.codebook.code_bytes > room_bytes:
        return None
    space.check_rows_of(codes.column.sealed, nodes)
    if lists is None:
        return Packed(codes.column.sealed.data, spans, nodes)
    return Packed(codes.column.sealed.data, spans, nodes, lists.of_rows(), lists.list_count)
