"""Finds the items of LangGraph's store whose time has run out, from what is stored alone, and erases them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Literal

import msgspec
from pyroaring import BitMap

from worlddb.core.store import Store
from worlddb.index.tags import Tag
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.write.documents import active_versions
from worlddb.write.erase.cascade import Erasure
from worlddb.write.writer import Writer
from worlddb_ledger import Cause, Draft, Kind, Stored, slices

# Other writers wait for one commit at a time.
_ITEMS_PER_COMMIT = 256


class _Item(msgspec.Struct, forbid_unknown_fields=True):
    """The whole of the metadata that `WorldDBStore` gives a named value, as every release has written it."""

    langgraph: Literal["item"]
    name: str
    created: float
    updated: float
    indexed: bool
    apart: bool
    ttl: float | None = None
    expires: float | None = None


def has_ttls(store: Store) -> bool:
    return bool(_candidates(store, {"$gt": 0}))


def sweep_ttls(store: Store, commit: Callable[[Callable[[Draft], int]], int]) -> int:
    """Return how many versions were erased. Items are dated by the system's clock, and the store's must agree."""
    due, erased = _candidates(store, {"$lte": min(time.time(), store.ledger.clock_us() / 1e6)}), 0
    for some in slices(due, _ITEMS_PER_COMMIT):
        erased += commit(partial(_erase, store, due, some))
    return erased


def _candidates(store: Store, expires: dict[str, float]) -> BitMap:
    view = store.view()
    if not (documents := view.tagged(Tag.KIND.of(Kind.DOCUMENT))):
        return documents
    wanted = Filter((), where={"langgraph": "item", "expires": expires}, type="document")
    return Reading(store.snapshot_of(view), wanted).eligible().bitmap & documents


def _erase(store: Store, expired: BitMap, due: BitMap, draft: Draft) -> int:
    doomed, writer = list[int](), Writer(store, draft, ())
    for number in due:
        item = _as_item(stored := draft.node(number))
        if item is None or item.ttl is None:
            continue
        marks = store.worlds.at(draft, stored.entry.home or 0).marks
        versions = list(draft.group(mark := marks.document(item.name), newest_first=True))
        latest = next((each for each in versions if not draft.is_retracted(each)), None)
        # It may have been put again, or refreshed, since it was found. Another store's version may have time left.
        if latest == number and all(each in expired for each in active_versions(writer, mark)):
            doomed += (each for each in versions if _as_item(draft.node(each)) is not None)
    return Erasure(writer, Cause.TIDIED).run(doomed) if doomed else 0


def _as_item(stored: Stored) -> _Item | None:
    """None for anything that `WorldDBStore` would not have written just so."""
    if stored.body is None:
        return None
    content = stored.content()
    try:
        item = msgspec.convert(content.metadata, _Item)
    except msgspec.ValidationError:
        return None
    is_named_so = item.name == content.subject and item.name.startswith(":")
    is_held_so = content.value is not None and content.value[0] == ("apart" if item.apart else "json")
    return item if is_named_so and is_held_so and content.key is None else None
