"""A transaction as a list of writes, in which a later one may cite the ids of an earlier one."""

import re
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from worlddb import limits, requests
from worlddb.api.world import World
from worlddb.inputs.values import as_path
from worlddb.remote.gateway import WholeTransaction
from worlddb.results import Entity, Receipt
from worlddb.surfaces.http.bodies import Field, arguments_in, one_of, tag_of
from worlddb.surfaces.http.routes import Caller
from worlddb_ledger import Error, InvalidInput

ABOUT = (
    "Store `writes` in one commit, all or none. Each names a route that writes, and holds its body. In place of an id, "
    '"$0" cites what the first write stored, and "$0.1" the second of its ids.'
)

_CITATION = re.compile(r"\$([0-9]{1,9})(?:\.([0-9]{1,9}))?")
# The arguments that hold ids, and so no text that a citation could be taken for.
_IDS = {"id", "ids", "sources", "source", "target"}


def writes_field(writes: dict[str, list[Field]]) -> Field:
    write = one_of("write", writes)
    return "writes", Annotated[list[write], Meta(min_length=1, max_length=limits.BATCH_ITEMS)]  # type: ignore[valid-type]


def run(caller: Caller, arguments: dict[str, Any]) -> Receipt:
    receipt: Receipt = caller.run(WholeTransaction(partial(_buffer, arguments["writes"], arguments["world"])))
    return receipt


def _buffer(writes: list[Struct], world: Any, add: requests.Run) -> None:
    earlier = _Earlier()
    for place, write in enumerate(writes):
        try:
            arguments = earlier.filled_in(arguments_in(write, world))
            result = getattr(World(add, as_path(arguments.pop("world"))), tag_of(write))(**arguments)
        except Error as error:
            error.args = (f"Write {place}: {error}",)
            raise
        earlier.ids.append([result.id] if isinstance(result, Entity) else result.ids)


class _Earlier:
    """The ids that each write so far will give."""

    def __init__(self) -> None:
        self.ids: list[list[str]] = []
        self._cited = 0

    def filled_in(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: self._argument(name, value) for name, value in arguments.items()}

    def _argument(self, name: str, value: Any) -> Any:
        if isinstance(value, Entity):
            return replace(value, id=self._one(value.id))
        if name == "rows":
            return list(map(self.filled_in, value))
        if name == "triples":
            return [(self._one(source), kind, self._one(target)) for source, kind, target in value]
        if name not in _IDS or value is None:
            return value
        if isinstance(value, str):
            return self._all(value) if name == "ids" else self._one(value)
        return [each for given in value for each in self._all(given)]

    def _one(self, given: Any) -> Any:
        if len(ids := self._all(given)) != 1:
            raise InvalidInput(f"{given} stands for {len(ids)} ids, where one is needed. Cite one, as {given}.0 does.")
        return ids[0]

    def _all(self, given: Any) -> list[Any]:
        if isinstance(given, Entity):
            return [self._one(given.id)]
        if (cited := _CITATION.fullmatch(given)) is None:
            return [given]
        if int(cited[1]) >= len(self.ids):
            raise InvalidInput(f"{given} cites no earlier write. They are counted from 0.")
        ids = self.ids[int(cited[1])]
        if cited[2] is not None:
            if int(cited[2]) >= len(ids):
                raise InvalidInput(f"{given} is past the {len(ids)} ids of that write. They are counted from 0.")
            ids = [ids[int(cited[2])]]
        # A few bytes of a body could otherwise stand for any amount of work.
        self._cited += len(ids)
        limits.check_limit(self._cited, limits.TRANSACTION_ITEMS, "Ids cited in the transaction", "Split it.")
        return ids
