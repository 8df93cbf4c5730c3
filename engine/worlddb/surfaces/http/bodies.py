"""The type of a JSON body, made from a function's arguments, and the way back from one to those arguments."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from worlddb import limits
from worlddb.api.methods import Argument, json_arguments, members
from worlddb.api.world import World
from worlddb_ledger import InvalidInput

# A name and a type, and a default if it has one.
Field = tuple[str, Any] | tuple[str, Any, Any]

PATH: Any = str | tuple[str, ...]
OWN_WORLD: Field = ("world", Annotated[PATH | None, Meta(description="By default, the token's own.")], None)

_FLOAT32 = np.dtype("<f4")
_PACKED = Annotated[bytes, Meta(description="Little-endian float32, as base64.")]
# The arguments that are a list of dicts, and the function whose arguments each dict holds.
_ROWS: dict[str, tuple[str, Callable[..., Any], list[Field]]] = {
    "rows": ("FactRow", World.assert_fact, []),
    "searches": ("SearchRow", World.search, [OWN_WORLD]),
}


def body_type(name: str, fields: Iterable[Field], **options: Any) -> Any:
    return msgspec.defstruct(name, list(fields), kw_only=True, forbid_unknown_fields=True, **options)


def fields_of(arguments: Iterable[Argument] | None) -> list[Field]:
    fields: list[Field] = []
    for each, kind in arguments or ():
        kind = _row_list(each.name) if each.name in _ROWS and kind == list[dict[str, Any]] else _with_base64(kind)
        if each.kind is each.VAR_POSITIONAL:
            fields.append((each.name, tuple[kind, ...], ()))  # type: ignore[valid-type]
        else:
            fields.append((each.name, kind) if each.default is each.empty else (each.name, kind, each.default))
    return fields


def one_of(field: str, choices: dict[str, list[Field]]) -> Any:
    """A union of objects, each of which gives its name in that field."""
    kinds = (
        body_type(class_name(f"{name}_{field}"), fields, tag_field=field, tag=name) for name, fields in choices.items()
    )
    return reduce(or_, kinds)


def class_name(name: str) -> str:
    return name.replace("/", "_").title().replace("_", "")


def tag_of(body: Struct) -> str:
    return str(body.__struct_config__.tag)


def read_body(path: str, data: bytes, kind: Any) -> Any:
    try:
        return _decoder(kind)(data or b"{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body does not fit {path}: {error}. See /docs.") from None


def arguments_in(body: Struct, own: Any) -> dict[str, Any]:
    """`own` is the world of a body that names none."""
    arguments = msgspec.structs.asdict(body)
    if arguments.get("world", "") is None:
        arguments["world"] = own
    for name in _to_convert(type(body)):
        if (value := arguments[name]) is not None:
            arguments[name] = [arguments_in(row, own) for row in value] if name in _ROWS else unpacked(value, name)
    return arguments


def call_with(function: Callable[..., Any], owner: object, arguments: dict[str, Any]) -> Any:
    """A list stands for a function's `*arguments`."""
    spread = inspect.getfullargspec(function).varargs
    return function(owner, *(arguments.pop(spread) if spread else ()), **arguments)


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(kind).decode


@cache
def _row_list(argument: str) -> Any:
    name, function, more = _ROWS[argument]
    row = body_type(name, [*more, *fields_of(json_arguments(function))])
    return Annotated[list[row], Meta(max_length=limits.BATCH_ITEMS)]  # type: ignore[valid-type]


@cache
def _to_convert(kind: type[Struct]) -> tuple[str, ...]:
    return tuple(
        each.name
        for each in msgspec.structs.fields(kind)
        if _holds_vectors(each.type) or (each.name in _ROWS and each.type == _row_list(each.name))
    )


def _holds_vectors(kind: Any) -> bool:
    return kind == _PACKED or any(map(_holds_vectors, get_args(kind)))


def _with_base64(kind: Any) -> Any:
    if kind == list[float]:
        return kind | _PACKED
    if len(kinds := members(kind)) > 1:
        return reduce(or_, map(_with_base64, kinds))
    origin = get_origin(kind)
    return origin[tuple(map(_with_base64, get_args(kind)))] if origin in (list, dict) else kind


def unpacked(value: Any, what: str) -> Any:
    """Vectors, with an array in place of each that came as base64."""
    if type(value) is bytes:
        return _from_bytes(value, what)
    if type(value) is dict:
        return {name: unpacked(each, what) for name, each in value.items()}
    if not value or type(value[0]) is float:
        return value
    return [unpacked(row, what) for row in value]


def _from_bytes(data: bytes, what: str) -> NDArray[np.float32]:
    if not data or len(data) % _FLOAT32.itemsize:
        raise InvalidInput(f"The base64 in {what} holds {len(data)} bytes. Send 4 for each number, as float32.")
    return np.frombuffer(data, _FLOAT32)
