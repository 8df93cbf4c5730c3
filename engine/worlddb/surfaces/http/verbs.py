"""The JSON routes, made from the public methods: a body holds a method's arguments, and the reply is its result."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_origin

import msgspec
import numpy as np

from worlddb.api.database import Database
from worlddb.api.methods import METHODS, Method
from worlddb.api.world import World
from worlddb.dispatch.executor import Executor
from worlddb.dispatch.verbs import Effect
from worlddb.results import Page
from worlddb_ledger import InvalidInput


class Route(NamedTuple):
    path: str
    method: Method
    body: Any

    def answer(self, caller: Executor, data: bytes) -> bytes:
        arguments = msgspec.structs.asdict(read_body(self.path, data, self.body))
        return self.encode(self.method.call(Database(caller), arguments.pop("world", ""), arguments))

    def encode(self, result: object) -> bytes:
        return msgspec.json.encode(result._asdict() if isinstance(result, Page) else result, enc_hook=np.ndarray.tolist)


def read_body(path: str, data: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(data or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body does not fit {path}: {error}. See /docs.") from None


def _routes() -> Iterator[Route]:
    for method in METHODS:
        # An iterator's reply would have no bound.
        if (arguments := method.arguments()) is None or get_origin(method.reply) is Iterator:
            continue
        fields: list[Any] = [
            (each.name, kind) if each.default is each.empty else (each.name, kind, each.default)
            for each, kind in arguments
        ]
        if method.owner is World:
            # An empty body must not erase the whole store.
            is_required = method.verb.effect is Effect.ERASE and all(len(field) == 3 for field in fields)
            fields.insert(0, ("world", str | tuple[str, ...], *(() if is_required else ("",))))
        name = method.name if method.owner is World else f"store/{method.name}"
        body = msgspec.defstruct(name.replace("/", "_"), fields, kw_only=True, forbid_unknown_fields=True)
        yield Route(f"/v1/{name}", method, body)


ROUTES = list(_routes())
