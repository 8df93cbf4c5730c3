"""LangGraph's filters, which differ from `where`: they match nested objects and whole lists."""

import operator
from typing import Any

from langgraph.store.base import MatchCondition

from worlddb_ledger.errors import InvalidInput

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def check_filter(wanted: object) -> None:
    """Raises whether or not there is anything to filter."""
    if isinstance(wanted, dict):
        names = {name for name in wanted if str(name).startswith("$")}
        if unknown := (wanted.keys() if names else names) - {"$eq", "$ne", *_ORDERINGS}:
            raise InvalidInput(f"The filter operator {min(unknown)!r} is unknown. Use $eq $ne {' '.join(_ORDERINGS)}.")
        for inner in () if names else wanted.values():
            check_filter(inner)


def passes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(passes, value, wanted))
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    if any(str(name).startswith("$") for name in wanted):
        return all(_compares(value, name, operand) for name, operand in wanted.items())
    return isinstance(value, dict) and all(passes(value.get(name), inner) for name, inner in wanted.items())


def fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(
        wanted in ("*", label) for label, wanted in zip(part, condition.path, strict=True)
    )


def _compares(value: Any, name: str, operand: Any) -> bool:
    if name not in _ORDERINGS:
        return bool(value == operand) == (name == "$eq")
    try:
        return bool(_ORDERINGS[name](float(value), float(operand)))
    except (TypeError, ValueError):
        return isinstance(value, str) and isinstance(operand, str) and _ORDERINGS[name](value, operand)
