"""The bytes of a call and of its reply, in MessagePack."""

from collections.abc import Iterator
from datetime import date, datetime
from enum import Enum
from functools import reduce
from operator import or_
from typing import Any, Literal, get_args

import msgspec
import numpy as np
from msgspec import Struct

import worlddb_ledger
from worlddb import requests, results
from worlddb.dispatch.verbs import VERBS, Sender
from worlddb_ledger import Error, InvalidInput

# Raised when a client and a server of different releases could misread one another.
PROTOCOL = 2

SENT = [verb for verb in VERBS.values() if verb.sender is not Sender.THIS_PROCESS]


def classes_in(kind: Any) -> Iterator[Any]:
    """The structs, named tuples and enumerations that a type is made of."""
    is_class = isinstance(kind, type) and issubclass(kind, Struct | Enum | tuple)
    if is_class:
        yield kind
    for inner in getattr(kind, "__annotations__", {}).values() if is_class else get_args(kind):
        yield from classes_in(inner)


# A reply may hold a subclass of the result that it declares.
_RESULTS = {
    kind.__name__: kind
    for reply in (*vars(results).values(), *(verb.reply for verb in SENT))
    for kind in classes_in(reply)
}
_ERRORS = {
    name: kind for name, kind in vars(worlddb_ledger).items() if isinstance(kind, type) and kind.__base__ is Error
} | {"Error": Error}


class Call(Struct, frozen=True, omit_defaults=True):
    """`once` names a write, or the transaction that has had `step` writes so far, so that a retry can be told."""

    protocol: int
    action: Literal["run", "buffer", "commit", "discard", "leave"]
    request: msgspec.Raw = msgspec.Raw(b"\xc0")
    once: bytes = b""
    step: int = 0


def encode_call(action: Any, request: requests.Request | None = None, once: bytes = b"", step: int = 0) -> bytes:
    if hasattr(request, "progress"):
        request = msgspec.structs.replace(request, progress=None)  # type: ignore[type-var]
    return _ENCODER.encode(Call(PROTOCOL, action, msgspec.Raw(_ENCODER.encode(request)), once, step))


def decode_call(data: bytes) -> tuple[Call, requests.Request | None]:
    """The request has the right shape. Its values are yet to be checked."""
    try:
        call = _CALL.decode(data)
        if call.protocol != PROTOCOL:
            raise InvalidInput("The client and the server have different versions of WorldDB. Upgrade the older.")
        return call, _REQUEST.decode(call.request)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidInput(f"The server cannot read the call ({error}). Use the same WorldDB at both ends.") from None


def encode_result(result: object) -> bytes:
    return _ENCODER.encode([None, _tagged(result)])


def encode_error(error: Error) -> bytes:
    return _ENCODER.encode([kind_of(error), str(error).encode(errors="replace").decode()])


def decode_reply(data: bytes) -> Any:
    kind, value = msgspec.msgpack.decode(data)
    if kind is not None:
        raise _ERRORS.get(kind, Error)(value)
    return _untagged(value)


def kind_of(error: Error) -> str:
    """The name of its public class."""
    return next(kind.__name__ for kind in type(error).__mro__ if _ERRORS.get(kind.__name__) is kind)


def _tagged(value: Any) -> Any:
    """Every list begins with what it stands for, since a fact's value may be text or a time, and a path a tuple."""
    if isinstance(value, Enum):
        return [type(value).__name__, value.value]
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if isinstance(value, Struct) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or value.__struct_fields__
        return [type(value).__name__, {name: _tagged(getattr(value, name)) for name in names}]
    if isinstance(value, dict):
        return {name: _tagged(item) for name, item in value.items()}
    if isinstance(value, date):
        return ["datetime" if isinstance(value, datetime) else "date", value.isoformat()]
    if isinstance(value, np.ndarray):
        return ["array", [value.shape, value.astype("<f4", copy=False).tobytes()]]
    if isinstance(value, np.generic):
        return value.item()
    return ["tuple" if isinstance(value, tuple) else "list", list(map(_tagged, value))]


def _untagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _untagged(item) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    kind, inner = value
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_untagged, inner))
    if kind in ("datetime", "date"):
        return (datetime if kind == "datetime" else date).fromisoformat(inner)
    if kind == "array":
        return np.frombuffer(inner[1], "<f4").reshape(inner[0]).copy()
    made: Any = _RESULTS[kind]
    if not isinstance(inner, dict):
        return made(inner)
    # A later server may send more fields.
    names = getattr(made, "_fields", None) or made.__struct_fields__
    return made(**{name: _untagged(inner[name]) for name in names if name in inner})


def _encode_other(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [value.shape[1], value.astype("<f4", copy=False).tobytes()]
    raise InvalidInput(
        f"A {type(value).__name__} cannot be sent to a server. Name a model instead, or open the store in this process."
    )


def _decode_other(kind: Any, value: Any) -> Any:
    if getattr(kind, "__origin__", kind) is np.ndarray:
        return (
            np.frombuffer(value[1], "<f4").reshape(-1, value[0])
            if isinstance(value, list) and len(value) == 2
            else None
        )
    if kind is object:
        return value
    raise TypeError("a function cannot be sent")


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_other)
_CALL = msgspec.msgpack.Decoder(Call)
_REQUEST: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(
    reduce(or_, (verb.request for verb in SENT), None), dec_hook=_decode_other
)
