"""Says which field each column of a table fills."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from worlddb.importers.headers import check_spare, fold
from worlddb.tables.cells import is_numbers
from worlddb.tables.schema import COLUMNS, space_of
from worlddb_ledger import InvalidInput

_SHARED = ("world", "key", "metadata")
_OF_MESSAGES = ("content", "speaker", "role", "at", "session", "type")
_OF_FACTS = ("subject", "predicate", "value", "valid_from", "valid_to", "sources")
# Where pandas puts the labels of its rows, if they have no name.
_INDEX = re.compile(r"__index_level_\d+__")


class Layout(NamedTuple):
    # The column of each field, and of each vector space.
    fields: dict[str, str]
    spaces: dict[str, str]
    metadata: list[str]
    has_facts: bool
    # Whether `to_arrow` made the table. Its rows may then be of any kind.
    is_own: bool
    # That of every row, if no column has it.
    predicate: str | None = None
    # Whether each column of `metadata` holds the values of a predicate instead.
    is_wide: bool = False

    def readings(self) -> list["Layout"]:
        """A wide table is read once for each predicate."""
        if not self.is_wide:
            return [self]
        return [
            self._replace(fields=self.fields | {"value": name}, metadata=[], predicate=name) for name in self.metadata
        ]


def as_columns(columns: object) -> dict[str, str]:
    """An empty name says that the field has no column."""
    if not isinstance(columns, Mapping | None):
        raise InvalidInput('columns must be a dict from a field to its column, such as {"content": "body"}.')
    mapped = {}
    for given, column in (columns or {}).items():
        field = str(given) if space_of(str(given)) else fold(str(given))
        if field not in (fields := (*_OF_MESSAGES, *_OF_FACTS, *_SHARED)) and not space_of(field):
            raise InvalidInput(
                f"There is no field {given!r} to give a column. The fields are {', '.join(fields)}, vector, "
                "and vector_NAME for a named space."
            )
        mapped[field] = "" if column is None else str(column)
    return mapped


def find_layout(schema: Any, columns: dict[str, str], predicate: str | None, is_file: bool) -> Layout:
    names = [name for name in schema.names if not _INDEX.fullmatch(name)]
    listed = ", ".join(names)[:300]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"The table has two columns named {twice[0][:80]!r}. Rename one.")

    def column_named(wanted: str, among: list[str]) -> str | None:
        alike = [wanted] if wanted in among else [name for name in among if fold(name) == fold(wanted)]
        if len(alike) > 1:
            raise InvalidInput(f"The columns {alike[0]!r} and {alike[1]!r} could both be {wanted}. Rename one.")
        return alike[0] if alike else None

    found = {}
    for field, wanted in columns.items():
        if wanted and (column := column_named(wanted, names)) is None:
            raise InvalidInput(f"The table has no column {wanted!r}. Its columns are {listed}.")
        if wanted and column:
            found[field] = column
    free = [name for name in names if name not in found.values()]
    is_own = {"id", "recorded_at", "status", "value_type", "details"} <= {*names}
    for field in (*COLUMNS,) if is_own else (*_OF_MESSAGES, *_OF_FACTS, *_SHARED):
        if field not in columns and (column := column_named(field, free)):
            found[field] = column
    for name in free:
        field = "vector" if fold(name) == "vector" else name
        if field not in columns and space_of(field) and (field == "vector" or is_numbers(schema.field(name).type)):
            found.setdefault(field, name)

    if predicate is not None and "value" not in found and (column := column_named(predicate, free)):
        found["value"] = column
    if predicate is not None and ("predicate" in found or not {"subject", "value"} <= found.keys()):
        raise InvalidInput(f"--predicate is for a table with a subject, a value and no predicate. This has {listed}.")
    is_wide = bool(columns.get("subject")) and not {"predicate", "value"} & found.keys()
    has_facts = is_wide or predicate is not None or {"subject", "predicate", "value"} <= found.keys()
    spaces = {space: column for field, column in found.items() if (space := space_of(field))}
    usable = COLUMNS if is_own else (*_SHARED, *(_OF_FACTS if has_facts else _OF_MESSAGES))
    if stray := [field for field, name in columns.items() if name and field not in usable and not space_of(field)]:
        kind = "facts" if has_facts else "messages, since it lacks a subject, a predicate or a value"
        raise InvalidInput(f"{stray[0]} cannot have a column: this table is read as {kind}.")
    fields = {field: column for field, column in found.items() if field in usable}
    rest = [name for name in names if name not in (*fields.values(), *spaces.values())]
    if has_facts and spaces and not is_own:
        raise InvalidInput(f"A fact takes no vector. Leave out the column {min(spaces.values())!r}.")
    doubted = {*(_OF_FACTS if has_facts else (*_OF_MESSAGES, "vector"))}
    if not is_file:
        # A program's other columns are metadata, unless that would leave a row with nothing to be found by.
        doubted &= {"content", "vector"}
    unfilled = doubted - {*found, *columns}
    check_spare(rest, unfilled, lambda name: is_numbers(schema.field(name).type))
    if not has_facts and "content" not in fields and not spaces:
        raise InvalidInput(
            f"This table's columns are {listed}. Messages need content or a vector, and facts need subject, predicate "
            "and value. Say which is which with columns={'content': NAME} or --column content=NAME, and so on."
        )
    return Layout(fields, spaces, rest, has_facts, is_own, predicate, is_wide)
