"""Reads data frames, series and arrays as plain rows, without importing the libraries that make them."""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from typing import Any

import numpy as np

from worlddb_ledger import InvalidInput


def is_missing(value: object) -> bool:
    """Whether this is how a table marks an empty cell: NaN, NaT or pandas' NA."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    if isinstance(value, date | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return type(value).__name__ == "NAType"


def is_array(value: object) -> bool:
    """A table or a column of any library. NumPy's scalars have the same methods, and are neither."""
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def plain_rows(items: Iterable[Any]) -> Iterable[object]:
    """A table gives a dict for each row, where iterating over it would give its columns. An empty cell is None."""
    if not is_array(items) and not hasattr(items, "columns"):
        return items
    given: Any = items
    if isinstance(given, np.ndarray):
        if given.ndim == 0:
            raise InvalidInput("The array has no dimensions. Pass its item(), or a list.")
        if given.dtype.names:
            return _as_dicts(given.dtype.names, given)
        return map(list if given.ndim > 1 else _cell, given)
    if hasattr(given, "to_pylist"):
        if not hasattr(given, "columns"):
            return map(_cell, given.to_pylist())
        return _as_dicts(given.column_names, map(dict.values, given.to_pylist()))
    if not hasattr(given, "columns"):
        return map(_cell, given)
    if hasattr(given, "itertuples"):
        return _as_dicts(list(given.columns), given.itertuples(index=False, name=None))
    if hasattr(given, "iter_rows"):
        return _as_dicts(given.columns, given.iter_rows())
    raise InvalidInput(f"This {type(items).__name__} cannot be read by rows. Pass a list of dicts.")


def plain_row(item: Any, fields: Collection[str]) -> object:
    """One row of a pandas frame is a series too. Its labels tell it from a column."""
    if is_array(item) and getattr(item, "ndim", 0) == 1 and hasattr(item, "keys"):
        labels = list(item.keys())
        if any(isinstance(label, str) and label in fields for label in labels):
            return next(_as_dicts(labels, [item]))
    return item


def _as_dicts(names: Collection[Any], rows: Iterable[Iterable[object]]) -> Iterator[dict[Any, object]]:
    if len(set(names)) < len(names):
        raise InvalidInput("Two columns of the table have the same name. Rename one.")
    return (dict(zip(names, map(_cell, row), strict=True)) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return str.__str__(value)
    return None if is_missing(value) else value
