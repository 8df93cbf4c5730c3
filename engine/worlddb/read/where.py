"""Parses a `where` filter, and finds the nodes of a scope that pass it."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
from pyroaring import BitMap

from worlddb import limits
from worlddb.index.fields import FIELD_KEY, KEY_BYTES, ORDERED_BYTES, TYPED_FIELD_BYTES, Scalar, field_key
from worlddb.index.view import View, to_bitmap, to_ordinals
from worlddb.limits import check_limit
from worlddb_ledger.errors import InvalidInput

Condition = Callable[[View, BitMap], BitMap]
KeyRange = tuple[bytes, bytes]

_OPERATORS = "$eq $ne $gt $gte $lt $lte $in $nin $not on a field, and $and $or $not around conditions"
_COMPARISONS = {"$gt", "$gte", "$lt", "$lte"}


def parse_where(where: Any) -> Condition:
    """Raises `InvalidInput` for a wrong filter, whether or not there is anything to filter."""
    if not isinstance(where, dict):
        raise InvalidInput(f"A filter is a dict such as {{'floor': {{'$gte': 5}}}}, not {where!r}.")
    return partial(_all, [_parse_clause(name, operand) for name, operand in where.items()])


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
    if bounds := [_key_range(field, name, value) for name, value in operand.items() if name in _COMPARISONS]:
        conditions.append(partial(_within, [(max(low for low, _ in bounds), min(high for _, high in bounds))]))
    return partial(_all, conditions)


def _parse_operator(field: str, name: str, operand: Any) -> Condition:
    if name == "$not":
        return partial(_not, _parse_field(field, operand))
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
    keys = {field_key(field, _scalar(field, value)) for value in operand}
    condition = partial(_within, [(key, key) for key in keys])
    return partial(_not, condition) if name in ("$ne", "$nin") else condition


def _scalar(field: str, value: Any) -> Scalar:
    if isinstance(value, list | dict):
        raise InvalidInput(f"The filter compares {field!r} with {value!r}. Use single values, or $in for several.")
    scalar: Scalar = value
    return scalar


def _key_range(field: str, name: str, bound: Any) -> KeyRange:
    if isinstance(bound, bool) or not isinstance(bound, int | float | str):
        raise InvalidInput(f"{name} on {field!r} takes a number or a string, not {bound!r}.")
    if isinstance(bound, str):
        check_limit(len(bound.encode()), ORDERED_BYTES, f"Bytes in the bound of {name}", "Compare a shorter prefix.")
    key = field_key(field, bound).ljust(KEY_BYTES, b"\0")
    key = (int.from_bytes(key) + {"$gt": 1, "$lt": -1}.get(name, 0)).to_bytes(KEY_BYTES)
    typed_field = field_key(field, bound)[:TYPED_FIELD_BYTES]
    if name in ("$gt", "$gte"):
        return key, typed_field.ljust(KEY_BYTES, b"\xff")
    return typed_field, key


def _all(conditions: Iterable[Condition], view: View, scope: BitMap) -> BitMap:
    return reduce(lambda passed, condition: condition(view, passed), conditions, scope)


def _any(conditions: Iterable[Condition], view: View, scope: BitMap) -> BitMap:
    return BitMap.union(BitMap(), *(condition(view, scope) for condition in conditions))


def _not(condition: Condition, view: View, scope: BitMap) -> BitMap:
    return scope - condition(view, scope)


def _within(ranges: list[KeyRange], view: View, scope: BitMap) -> BitMap:
    passed = BitMap()
    for segment in view.segments:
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
