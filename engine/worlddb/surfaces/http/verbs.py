"""The JSON routes, made from the public methods: a body holds a method's arguments, and the reply is its result."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
import numpy as np

from worlddb.api.database import Database
from worlddb.api.world import World
from worlddb.executor import Executor
from worlddb.results import Entity, Head, Page
from worlddb_ledger.errors import InvalidInput

_Scalar = str | int | float | bool
_Object = dict[str, Any]
# Each argument's type in JSON. Times are ISO 8601 text. Arguments that hold code or name files are left out.
_TYPES: dict[str, Any] = {
    "speaker at session key type predicate valid_from valid_to valid_at asked_at id query question plan fusion name "
    "kind cursor source target direction status pooling prefix until order_by space metric dtype": str,
    "k limit max_tokens dimensions": int,
    "strictness temperature": float,
    "single exact include_superseded rerank proofs newest_first events dry_run": bool,
    "metadata where": _Object,
    "items": str | _Object | list[str | _Object | None],
    "rows searches": list[_Object],
    "ids sources lanes aliases queries": list[str],
    "triples": list[tuple[str, str, str]],
    "vector": list[float],
    "vectors": list[list[float]],
    "subject entity": str | Entity,
    "value": _Scalar | Entity,
    "text": _Scalar,
    "known_at": int | str,
    "half_life max_age": timedelta,
    "head earlier since": Head,
}
# A filter's arguments, some of which mean another thing elsewhere.
_OF_FILTERS = {"since": str, **dict.fromkeys(["speaker", "role", "session"], str | list[str])}
# Where an argument's type is one verb's own.
_OF_VERBS: dict[tuple[str, str], Any] = {
    ("put", "value"): Any,
    ("add", "vectors"): list[list[float]] | dict[str, list[list[float]]],
    ("amend", "vector"): list[float] | dict[str, list[float]],
    ("get", "vectors"): bool,
}
_TYPE_OF = {name: kind for names, kind in _TYPES.items() for name in names.split()}
_OF_WORLDS = (
    "add search search_many search_worlds recall get list count worlds define assert_fact assert_facts state history "
    "amend retire retract erase erase_all retain link link_many unlink edges entity identity merges accept_merge "
    "reject_merge undo_merge put versions hash"
)
_OF_THE_STORE = "search_many head prove prove_consistency verify stats consolidate optimize define_space"


class Verb(NamedTuple):
    path: str
    method: Callable[..., Any]
    body: Any

    def answer(self, caller: Executor, data: bytes) -> bytes:
        database, arguments = Database(caller), msgspec.structs.asdict(read_body(self.path, data, self.body))
        result = self.method(database.world(arguments.pop("world")) if "world" in arguments else database, **arguments)
        return msgspec.json.encode(result._asdict() if isinstance(result, Page) else result, enc_hook=np.ndarray.tolist)


def read_body(path: str, data: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(data or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body does not fit {path}: {error}. See /docs.") from None


def _verb(owner: type, name: str) -> Verb:
    member = getattr(owner, name)
    method = getattr(member, "fget", member)
    fields: list[Any] = [("world", str | tuple[str, ...], "")] if owner is World else []
    if name == "erase_all":
        # Or an empty body would erase the whole store.
        fields = [fields[0][:2]]
    parameters = inspect.signature(method).parameters
    types = _TYPE_OF | _OF_FILTERS if "until" in parameters else _TYPE_OF
    for each in parameters.values():
        if each.name in types:
            kind = _OF_VERBS.get((name, each.name), types[each.name])
            kind = kind | None if "None" in str(each.annotation) else kind
            fields.append((each.name, kind) if each.default is each.empty else (each.name, kind, each.default))
    path = f"/v1/{name}" if owner is World else f"/v1/store/{name}"
    title = path.removeprefix("/v1/").replace("/", "_")
    return Verb(path, method, msgspec.defstruct(title, fields, kw_only=True, forbid_unknown_fields=True))


VERBS = [
    *(_verb(World, name) for name in _OF_WORLDS.split()),
    *(_verb(Database, name) for name in _OF_THE_STORE.split()),
]
