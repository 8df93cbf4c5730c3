"""JSON Schemas of the bodies and the replies, in the form that generators of clients read well."""

import json
from datetime import date, datetime
from functools import cache, reduce
from itertools import chain, islice
from operator import or_
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from worlddb.api.methods import members
from worlddb.results import Page

Schema = dict[str, Any]

_REF = "#/components/schemas/{name}"
_OBJECT = "JsonObject"
_SENT_AS: dict[Any, Any] = {
    datetime: Annotated[datetime, Meta(tz=True)],
    NDArray[np.float32]: list[float | list[float]],
}


def schemas_of(bodies: list[Any], replies: list[Any]) -> tuple[list[Schema], list[Schema], dict[str, Schema]]:
    """Return one for each body, one for each reply, and those that they refer to by name."""
    # One by one, since msgspec takes no union of objects that have no tag.
    choices = [members(_as_sent(reply)) for reply in replies]
    found, named = msgspec.json.schema_components([*bodies, *chain(*choices)], ref_template=_REF)
    tidied = map(_tidy, found)
    sent, groups = list(islice(tidied, len(bodies))), [list(islice(tidied, len(each))) for each in choices]
    received = [each[0] if len(each) == 1 else {"anyOf": each} for each in groups]
    free = {_OBJECT: {"type": "object", "additionalProperties": True}}
    return sent, received, {name: _tidy(each) for name, each in named.items()} | free


@cache
def _as_sent(kind: Any) -> Any:
    """A result's type as JSON has it."""
    if kind in _SENT_AS:
        return _SENT_AS[kind]
    if len(kinds := members(kind)) > 1:
        # Nothing tells a time from a text that looks like one.
        return reduce(or_, (_as_sent(each) for each in kinds if str not in kinds or each not in (date, datetime)))
    if (origin := get_origin(kind)) in (list, dict, tuple):
        return origin[tuple(map(_as_sent, get_args(kind)))]
    # A page goes as an object, where other named tuples are lists.
    if kind is Page or (
        isinstance(kind, type) and issubclass(kind, Struct) and not kind.__struct_config__.omit_defaults
    ):
        hints = get_type_hints(kind, include_extras=True)
        # With no defaults, since every field is sent.
        fields = {name: _as_sent(each) for name, each in hints.items()}
        if kind is Page or fields != hints or _has_defaults(kind):
            return msgspec.defstruct(kind.__name__, list(fields.items()), namespace={"__doc__": kind.__doc__})
    return kind


def _has_defaults(kind: Any) -> bool:
    return not all(each.required for each in msgspec.structs.fields(kind))


def _tidy(given: Schema) -> Schema:
    # A generator names a class for its title, which two may share.
    schema = {key: value for key, value in given.items() if key != "title"}
    # One takes a field with a default for required, and another sends the default. So it is only told.
    if (default := schema.pop("default", None)) not in (None, [], ()):
        schema["description"] = f"{schema.get('description', '')} By default, {json.dumps(default)}.".strip()
    if schema.get("type") == "object" and not schema.keys() & {"properties", "additionalProperties"}:
        del schema["type"]
        schema["$ref"] = _REF.format(name=_OBJECT)
    if "pattern" in schema:
        schema["pattern"] = schema["pattern"].replace(r"\A", "^").replace(r"\Z", "$")
    if "enum" in schema and all(isinstance(each, str) for each in schema["enum"]):
        schema["type"] = "string"
        # Or a tag would get a class of its own.
        if len(schema["enum"]) == 1:
            schema["const"] = schema.pop("enum")[0]
    # `maxItems` says the same.
    if schema.get("items") is False:
        del schema["items"]
    if schema.get("type") == "array" and "prefixItems" not in schema:
        schema.setdefault("items", {})
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _tidy(schema[key])
    if "properties" in schema:
        schema["properties"] = {name: _tidy(each) for name, each in schema["properties"].items()}
    if "prefixItems" in schema:
        schema["prefixItems"] = list(map(_tidy, schema["prefixItems"]))
    if "anyOf" in schema:
        schema["anyOf"] = list(map(_tidy, schema["anyOf"]))
    return schema
