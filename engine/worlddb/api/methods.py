"""The public methods as other surfaces see them: each one's verb, and its arguments' types in JSON."""

import inspect
from collections import abc
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from numpy.typing import ArrayLike

from worlddb.api.database import Database
from worlddb.api.query import Query
from worlddb.api.world import Addressed, ArrowReader, World
from worlddb.dispatch.verbs import VERBS, Sender, Verb
from worlddb.results import Entity, Head, Node

# The public members that send no request of their own.
_NOT_VERBS = {World: {"path", "world"}, Database: {"world", "transaction", "close"}}
_AS_THEY_ARE = (str, int, float, bool, NoneType, Any, timedelta, Entity, Head)
# A time goes as ISO 8601, and a node as its id.
_AS_TEXT = (datetime, date, Node, Addressed)
_MESSAGES = str | dict[str, Any] | list[str | dict[str, Any] | None]


class Argument(NamedTuple):
    parameter: inspect.Parameter
    json_type: Any


class Method(NamedTuple):
    owner: type[World] | type[Database]
    name: str
    verb: Verb
    function: Callable[..., Any]

    @property
    def reply(self) -> Any:
        return get_type_hints(self.function)["return"]

    def call(self, database: Database, world: Any, arguments: dict[str, Any]) -> Any:
        return self.function(database.world(world) if self.owner is World else database, **arguments)

    def arguments(self) -> list[Argument] | None:
        """All but functions and those that the table withholds. None if the method cannot be called with data alone."""
        if self.verb.sender in (Sender.THIS_MACHINE, Sender.THIS_PROCESS) or self.reply in (Query, ArrowReader):
            return None
        return json_arguments(self.function, self.verb.withheld)


def json_arguments(function: Callable[..., Any], withheld: str = "") -> list[Argument] | None:
    """Those of a method, as `Method.arguments` gives them."""
    hints, found = get_type_hints(function), []
    for name, each in list(inspect.signature(function).parameters.items())[1:]:
        is_function = any(get_origin(kind) is abc.Callable for kind in members(hints[name]))
        if is_function or name in withheld.split():
            if each.default is each.empty:
                return None
        else:
            found.append(Argument(each.replace(annotation=hints[name]), _json_type(hints[name], name)))
    return found


def members(annotation: Any) -> tuple[Any, ...]:
    """Those of a union, or else the type itself."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _json_type(annotation: Any, name: str) -> Any:
    kinds, arrays = members(annotation), members(ArrayLike)
    if not all(kind in kinds for kind in arrays):
        return reduce(or_, (_json_member(kind, name) for kind in kinds))
    numbers = list[float] if name == "vector" else list[list[float]]
    return reduce(or_, (_json_member(kind, name) for kind in kinds if kind not in arrays), numbers)


def _json_member(kind: Any, name: str) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if kind in _AS_THEY_ARE or origin is Literal:
        return kind
    if kind in _AS_TEXT or (kind, name) == (object, "embedder"):
        return str
    if (kind, name) == (object, "items"):
        return _MESSAGES
    made: Any
    if origin in (abc.Iterable, abc.Sequence, list):
        made = list
    elif origin in (abc.Mapping, dict):
        made = dict
    elif origin is tuple:
        made = tuple
    else:
        raise TypeError(f"JSON has no {kind} for the argument {name!r}. Change its type, or withhold it in verbs.py.")
    return made[tuple(each if each is ... else _json_type(each, name) for each in inner)]


def _methods() -> Iterator[Method]:
    verbs = {name: verb for verb in VERBS.values() for name in verb.methods.split()}
    for owner, prefix in ((World, ""), (Database, "db.")):
        for name, member in vars(owner).items():
            if not name.startswith("_") and name not in _NOT_VERBS[owner]:
                if prefix + name not in verbs:
                    raise TypeError(f"{owner.__name__}.{name} has no verb. Name it in a row of verbs.py.")
                yield Method(owner, name, verbs.pop(prefix + name), getattr(member, "fget", member))
    if verbs:
        raise TypeError(f"verbs.py names the method {min(verbs)}, and there is none. Write it, or drop the name.")


METHODS = list(_methods())
