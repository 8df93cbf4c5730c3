"""Parses a `where` filter, and finds the nodes of a scope that pass it."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from pyroaring import BitMap

from worlddb import limits
from worlddb.index.arrays import Array, to_bitmap, to_ordinals
from worlddb.index.fields import (
    FIELD_KEY,
    KEY_BYTES,
    ORDERED_BYTES,
    TYPED_FIELD_BYTES,
    Scalar,
    field_key,
    is_point,
    metadata_keys,
    point_key,
    points_of,
    scalars,
    time_key,
)
from worlddb.index.view import View
from worlddb.limits import check_limit
from worlddb_ledger import InvalidInput, Reader

KeyRange = tuple[bytes, bytes]


class Source(Protocol):
    """What a filter is run against."""

    def within(self, ranges: list[KeyRange], scope: BitMap) -> BitMap:
        """The nodes that have a key in any of the ranges, both ends included."""

    def chosen(self, keys: KeyRange, choose: Callable[[Array], Array], scope: BitMap) -> BitMap:
        """The nodes that have a key in the range which `choose` marks."""

    def metadata(self, nodes: BitMap) -> Iterator[dict[str, Any]]: ...


Condition = Callable[[Source, BitMap], BitMap]

_OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $within $not on a field, and $and $or $not around conditions"
_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_YEAR = re.compile("[0-9]{4}")
_DAY_CHARACTERS = 10
_PREFIX_BYTES = TYPED_FIELD_BYTES + ORDERED_BYTES


def parse_where(where: Any) -> Condition:
    """Raises `InvalidInput` for a wrong filter, whether or not there is anything to filter."""
    if not isinstance(where, dict):
        raise InvalidInput(f"A filter is a dict such as {{'floor': {{'$gte': 5}}}}, not {where!r}.")
    return partial(_all, [_parse_clause(name, operand) for name, operand in where.items()])


def passes(condition: Condition, metadata: dict[str, Any]) -> bool:
    """For metadata that is in no index."""
    return bool(condition(_Unindexed(metadata), BitMap([0])))


def _parse_clause(name: str, operand: Any) -> Condition:
    if name in ("$and", "$or"):
        if not isinstance(operand, list) or not operand:
            raise InvalidInput(f"{name} takes a list of one or more filters, not {operand!r}.")
        return partial(_all if name == "$and" else _any, [parse_where(each) for each in operand])
    if name == "$not":
        return partial(_not, parse_where(operand))
    if name.startswith("$"):
        raise InvalidInput(f"The filter operator {name!r} is unknown here. Use {_OPERATORS}.")
    return _parse_field(name, operand)


def _parse_field(field: str, operand: Any) -> Condition:
    if not isinstance(operand, dict):
        operand = {"$eq": operand}
    if not operand:
        raise InvalidInput(f"The filter on {field!r} is empty. Give it a value or an operator.")
    conditions = [_parse_operator(field, name, value) for name, value in operand.items() if name not in _COMPARISONS]
    # Bounds form one range, so that a list passes only if a single item of it lies within them all.
    if bounds := {name: value for name, value in operand.items() if name in _COMPARISONS}:
        conditions.append(_parse_bounds(field, bounds))
    return partial(_all, conditions)


def _parse_operator(field: str, name: str, operand: Any) -> Condition:
    if name == "$not":
        return partial(_not, _parse_field(field, operand))
    if name == "$within":
        return _parse_ball(field, operand)
    if name in ("$in", "$nin"):
        if not isinstance(operand, list):
            raise InvalidInput(f"{name} on {field!r} takes a list, not {operand!r}.")
        check_limit(len(operand), limits.FILTER_VALUES, f"Values in {name}", "Split the query.")
    elif name in ("$eq", "$ne"):
        operand = [operand]
    elif name.startswith("$"):
        raise InvalidInput(f"The filter operator {name!r} on {field!r} is unknown. Use {_OPERATORS}.")
    else:
        raise InvalidInput(f"{name!r} is no operator. Use {_OPERATORS}, or name a nested field as '{field}.{name}'.")
    keys = {_instant(field, value) or field_key(field, _scalar(field, value)) for value in operand}
    condition = partial(_within, [(key, key) for key in keys])
    return partial(_not, condition) if name in ("$ne", "$nin") else condition


def _parse_ball(field: str, ball: Any) -> Condition:
    shape = "{'center': [x, y] or [x, y, z], 'radius': r}"
    if not isinstance(ball, dict) or ball.keys() != {"center", "radius"} or not is_point(ball["center"]):
        raise InvalidInput(f"$within on {field!r} takes {shape}, not {ball!r}.")
    if type(radius := ball["radius"]) not in (int, float) or radius < 0:
        raise InvalidInput(f"The radius of $within on {field!r} is {radius!r}. Use a number of 0 or more.")
    centre = np.array(ball["center"], np.float64)

    def is_inside(keys: Array) -> Array:
        with np.errstate(over="ignore"):
            inside: Array = np.hypot.reduce(points_of(keys)[:, : len(centre)] - centre, axis=1) <= radius
        return inside

    # The index orders points by their first coordinate, so only a slab of it is read. Rounding must not narrow that.
    x, reach = float(centre[0]), radius * (1 + 1e-12)
    low, high = (point_key(field, [math.nextafter(x + side * reach, side * math.inf), 0]) for side in (-1, 1))
    slab = low[: TYPED_FIELD_BYTES + 8], _last(high[: TYPED_FIELD_BYTES + 8])
    return lambda source, scope: source.chosen(slab, is_inside, scope)


def _scalar(field: str, value: Any) -> Scalar:
    if isinstance(value, list | dict):
        raise InvalidInput(f"The filter compares {field!r} with {value!r}. Use single values, or $in for several.")
    scalar: Scalar = value
    return scalar


def _instant(field: str, value: Any) -> bytes | None:
    """Text such as 2026-02 is as often a code or a prefix, so it takes a whole date to ask about times."""
    return time_key(field, value) if isinstance(value, str) and len(value) >= _DAY_CHARACTERS else None


def _parse_bounds(field: str, bounds: dict[str, Any]) -> Condition:
    for name, bound in bounds.items():
        if isinstance(bound, bool) or not isinstance(bound, int | float | str):
            raise InvalidInput(f"{name} on {field!r} takes a time, a number or a string, not {bound!r}.")
    if any(_instant(field, bound) for bound in bounds.values()):
        times = [f"{each}-01" if isinstance(each, str) and _YEAR.fullmatch(each) else each for each in bounds.values()]
        if len(keys := [key for time in times if (key := time_key(field, time))]) == len(bounds):
            return partial(_within, [_overlap(map(_key_range, bounds, keys))])
    keys = [field_key(field, bound) for bound in bounds.values()]
    ranges = list(map(_key_range, bounds, keys))
    # Keys order only the start of a long string, so those that begin as a long bound does are read in full.
    if doubtful := [(key[:_PREFIX_BYTES], _last(key[:_PREFIX_BYTES])) for key in keys if len(key) > _PREFIX_BYTES]:
        return partial(_within_long, field, bounds, _overlap(ranges), doubtful)
    return partial(_within, [_overlap(ranges)])


def _key_range(name: str, bound: bytes) -> KeyRange:
    key = (int.from_bytes(bound.ljust(KEY_BYTES, b"\0")) + {"$gt": 1, "$lt": -1}.get(name, 0)).to_bytes(KEY_BYTES)
    return (key, _last(bound[:TYPED_FIELD_BYTES])) if name in ("$gt", "$gte") else (bound[:TYPED_FIELD_BYTES], key)


def _overlap(ranges: Iterable[KeyRange]) -> KeyRange:
    lows, highs = zip(*ranges, strict=True)
    return max(lows), min(highs)


def _last(prefix: bytes) -> bytes:
    return prefix.ljust(KEY_BYTES, b"\xff")


def _all(conditions: Iterable[Condition], source: Source, scope: BitMap) -> BitMap:
    return reduce(lambda passed, condition: condition(source, passed), conditions, scope)


def _any(conditions: Iterable[Condition], source: Source, scope: BitMap) -> BitMap:
    return BitMap.union(BitMap(), *(condition(source, scope) for condition in conditions))


def _not(condition: Condition, source: Source, scope: BitMap) -> BitMap:
    return scope - condition(source, scope)


def _within(ranges: list[KeyRange], source: Source, scope: BitMap) -> BitMap:
    return source.within(ranges, scope)


def _within_long(
    field: str, bounds: dict[str, Any], keys: KeyRange, doubtful: list[KeyRange], source: Source, scope: BitMap
) -> BitMap:
    def is_within(text: str) -> bool:
        return all(isinstance(bound, str) and _COMPARISONS[name](text, bound) for name, bound in bounds.items())

    unsure = source.within(doubtful, scope)
    return source.within([keys], scope - unsure) | BitMap(
        node
        for node, metadata in zip(unsure, source.metadata(unsure), strict=True)
        if any(name == field and isinstance(value, str) and is_within(value) for name, value in scalars(metadata))
    )


class Indexed(NamedTuple):
    """A store's nodes."""

    ledger: Reader
    view: View

    def within(self, ranges: list[KeyRange], scope: BitMap) -> BitMap:
        passed = BitMap()
        for segment in self.view.segments:
            if not (members := scope.range_cardinality(segment.first, segment.end)):
                continue
            for low, high in ranges:
                docs = segment.fields.between(*np.array([low, high], FIELD_KEY))
                if low == high and len(docs) > 32 * members:
                    # A small tenant does not pay for a value that is common among the others.
                    nodes = to_ordinals(scope & BitMap(range(segment.first, segment.end)))
                    docs = docs.take(docs.searchsorted(nodes), mode="clip")
                if len(docs):
                    passed |= to_bitmap(docs)
        return passed & scope

    def chosen(self, keys: KeyRange, choose: Callable[[Array], Array], scope: BitMap) -> BitMap:
        low, high = np.array(keys, FIELD_KEY)
        own = (each for each in self.view.segments if scope.range_cardinality(each.first, each.end))
        return BitMap().union(*(to_bitmap(each.fields.chosen(low, high, choose)) for each in own)) & scope

    def metadata(self, nodes: BitMap) -> Iterator[dict[str, Any]]:
        return ({} if each.body is None else each.content().metadata for each in self.ledger.each_node(list(nodes)))


class _Unindexed:
    def __init__(self, metadata: dict[str, Any]) -> None:
        self._metadata = metadata

    @cached_property
    def _keys(self) -> list[bytes]:
        return [key.ljust(KEY_BYTES, b"\0") for key in metadata_keys(self._metadata)]

    def within(self, ranges: list[KeyRange], scope: BitMap) -> BitMap:
        is_in = any(low <= key <= high.ljust(KEY_BYTES, b"\0") for low, high in ranges for key in self._keys)
        return scope if is_in else BitMap()

    def chosen(self, keys: KeyRange, choose: Callable[[Array], Array], scope: BitMap) -> BitMap:
        own = np.array([key for key in self._keys if keys[0] <= key <= keys[1]], FIELD_KEY)
        return scope if choose(own).any() else BitMap()

    def metadata(self, nodes: BitMap) -> Iterator[dict[str, Any]]:
        return (self._metadata for _ in nodes)
