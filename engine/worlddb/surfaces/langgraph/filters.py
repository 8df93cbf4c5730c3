"""LangGraph's filters: those of `where`, which may also nest objects and compare whole lists."""

from collections.abc import Callable, Iterator
from typing import Any

from langgraph.store.base import MatchCondition

from worlddb import limits
from worlddb.inputs.values import as_json
from worlddb.read.select.where import parse_where, passes

Test = Callable[[Any], bool]


def parse_filter(wanted: object) -> Test:
    """Raises whether or not there is anything to filter."""
    return _all_of(as_json(wanted, "filter", 2 * limits.FILTER_DEPTH), "")


def fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(
        wanted in ("*", label) for label, wanted in zip(part, condition.path, strict=True)
    )


def _all_of(wanted: Any, prefix: str) -> Test:
    if not isinstance(wanted, dict):
        return _as_where(wanted)
    tests = [_clause(name if name.startswith("$") else prefix + name, operand) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _clause(name: str, operand: Any) -> Test:
    if name in ("$and", "$or") and isinstance(operand, list) and operand:
        tests, join = [_all_of(each, "") for each in operand], all if name == "$and" else any
        return lambda value: join(test(value) for test in tests)
    if name == "$not":
        negated = _all_of(operand, "")
        return lambda value: not negated(value)
    if name.startswith("$"):
        return _as_where({name: operand})
    if isinstance(operand, dict) and not any(each.startswith("$") for each in operand):
        return _all_of(operand, f"{name}.")
    operators = operand if isinstance(operand, dict) else {"$eq": operand}
    whole = {k: v for k, v in operators.items() if k in ("$eq", "$ne") and isinstance(v, list | dict | None)}
    others = {k: v for k, v in operators.items() if k not in whole}
    rest = _as_where({name: others} if others else {})

    def test(value: Any) -> bool:
        # To LangGraph, a field that is missing is None.
        found = list(_values_at(value, name)) or [None]
        return rest(value) and all((each in found) == (operator == "$eq") for operator, each in whole.items())

    return test


def _as_where(where: Any) -> Test:
    condition = parse_where(where)
    return lambda value: passes(condition, value)


def _values_at(value: Any, field: str) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, field)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name == field:
                yield inner
            elif field.startswith(f"{name}."):
                yield from _values_at(inner, field[len(name) + 1 :])
