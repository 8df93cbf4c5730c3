"""The values of facts: how one is kept in a body, and when two are the same."""

import re
import unicodedata
from datetime import date, datetime
from itertools import groupby
from typing import Any, NamedTuple

from blake3 import blake3

from worlddb_ledger.log.moments import Moment
from worlddb_ledger.state.tables import pack, unpack

Scalar = str | int | float | bool | datetime | date

# Every character that decomposes into combining marks alone is in this class.
_MANY_MARKS = re.compile(r"[^\w\0-\x7f]{32,}")


class Value(NamedTuple):
    """`data` is JSON: the literal itself, a time as ISO 8601 text, or an entity's id."""

    # "plain", "datetime", "date" or "entity".
    form: str
    data: Any

    @classmethod
    def of(cls, literal: Scalar) -> "Value":
        if isinstance(literal, date):
            return cls("datetime" if isinstance(literal, datetime) else "date", literal.isoformat())
        return cls("plain", literal)

    def literal(self) -> Scalar:
        parse = {"datetime": datetime.fromisoformat, "date": date.fromisoformat}.get(self.form)
        literal: Scalar = parse(self.data) if parse else self.data
        return literal

    def key(self) -> bytes:
        """Equal for equal literals: 1 is 1.0, but neither True nor "1"."""
        data = self.data
        if self.form != "plain":
            text = f"time {Moment.of(datetime.fromisoformat(data)).us}"
        elif isinstance(data, str):
            text = "text " + unicodedata.normalize("NFC", _MANY_MARKS.sub(_in_canonical_order, data))
        else:
            text = repr(int(data) if isinstance(data, float) and data.is_integer() else data)
        return blake3(text.encode()).digest(16)


def _in_canonical_order(run: re.Match[str]) -> str:
    """Return the run in NFD. `unicodedata` sorts marks by insertion, which is quadratic unless they come sorted."""
    decomposed = "".join([unicodedata.normalize("NFD", character) for character in run[0]])
    stacks = groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
    return "".join(["".join(sorted(stack, key=unicodedata.combining)) for _, stack in stacks])


def entity_key(entity: int) -> bytes:
    return pack(entity)


def entity_in(value_key: bytes | None) -> int | None:
    """The entity that a value key stands for, or None for a literal."""
    return unpack(value_key) if value_key is not None and len(value_key) == 8 else None
