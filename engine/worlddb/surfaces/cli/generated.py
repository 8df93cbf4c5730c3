"""Makes a command from a public method: its required arguments in order, and a flag for each of the others."""

import inspect
import json
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from typer import Argument, Option

from worlddb.api.methods import Method, members
from worlddb.api.world import Addressed, World
from worlddb.dispatch.verbs import Effect
from worlddb.results import Entity, Head
from worlddb.surfaces.cli import options, views
from worlddb.surfaces.cli.facts import read_subject
from worlddb.surfaces.cli.output import console, print_json
from worlddb.surfaces.cli.stores import open_beside, open_to_change, open_to_write
from worlddb.upkeep.tenants import messages as tenancy
from worlddb_ledger import InvalidInput

# Makes the library's value from what was typed. The world resolves the start of an id.
_Reader = Callable[[Any, World], Any]

_OF_FILTERS = {
    "where": options.Where,
    "since": options.Since,
    "until": options.Until,
    "speaker": options.Speakers,
    "role": options.Roles,
    "session": options.Sessions,
    "valid_at": options.ValidAt,
}
_Parse = Annotated[bool, Option("--parse", help="Read VALUE as JSON, and not as text.")]


def command_for(method: Method) -> Callable[..., None] | None:
    """None if the method cannot be called with data alone."""
    if (arguments := method.arguments()) is None:
        return None
    effect, readers = method.verb.effect, dict[str, _Reader]()
    parameters = [_parameter("store", options.Store)]
    for each, kind in arguments:
        typed, metavar, readers[each.name] = _form(each, kind)
        is_filter = each.name in _OF_FILTERS and any(other.name == "until" for other, _ in arguments)
        annotation = _OF_FILTERS[each.name] if is_filter else _annotation(each, typed, metavar)
        parameters.append(_parameter(each.name, annotation, None if each.default == () else each.default))
    free = [each.name for each, kind in arguments if kind is Any]
    creates = effect in (Effect.ADD, Effect.REPLACE)
    place = options.WorldName if method.owner is World else options.WholeStore
    if refuses_world := method.verb.request in tenancy.REQUESTS:
        place = options.NoWorld
    parameters += [
        *[_parameter("is_json", _Parse, False)] * bool(free),
        _parameter("world", options.AffectedWorlds, None) if effect is Effect.ERASE else _parameter("world", place, ""),
        *[_parameter("embedder", options.Embedder, None)] * creates,
        _parameter("as_json", options.AsJson, False),
    ]

    def command(
        store: Path, world: str | None, as_json: bool, embedder: str | None = None, is_json: bool = False, **given: Any
    ) -> None:
        if refuses_world:
            options.check_no_world(world)
        world = options.read_reach(world) if effect is Effect.ERASE else world or ""
        given |= {name: _read_json(given[name], name) for name in free if is_json}
        opening = open_beside if effect is Effect.READ else open_to_change
        with open_to_write(store, embedder) if creates else opening(store) as database:
            scope = database.world(world)
            values = {name: None if value is None else readers[name](value, scope) for name, value in given.items()}
            result = method.call(database, world, values)
            for part in result if isinstance(result, Iterator) else [result]:
                if as_json:
                    print_json(part)
                else:
                    views.show_result(console(), part, world)

    command.__doc__ = inspect.getdoc(method.function)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _annotation(each: inspect.Parameter, typed: Any, metavar: str) -> Any:
    flag = each.name.replace("_", "-")
    if each.name == "known_at":
        return options.KnownAt
    if typed is bool:
        return Annotated[bool, Option(f"--{flag}" if each.default is False else f"--{flag}/--no-{flag}")]
    if each.default is each.empty or each.name == "query":
        about = "" if metavar == "TEXT" else metavar
        return Annotated[typed | None, Argument(metavar=each.name.upper(), help=about, show_default=False)]
    return Annotated[typed | None, Option("-" * min(len(flag), 2) + flag, metavar=metavar)]


def _form(each: inspect.Parameter, json_type: Any) -> tuple[Any, str, _Reader]:
    """The type that is typed, its name in the help, and its reader."""
    name, kinds = each.name, set(members(json_type)) - {NoneType}
    if name == "known_at":
        return str, "", lambda text, _: options.read_known_at(text)
    if Addressed in members(each.annotation):
        return str, "An id, or world:PATH", _read_end
    if name == "id":
        return str, "An id, or its first four or more digits", _read_id
    if kinds == {str, Entity}:
        return str, "An entity's name or id", lambda text, scope: read_subject(scope, text)
    if kinds == {Head}:
        return str, "TX:ROOT", lambda text, _: options.read_head(text, name)
    if kinds == {timedelta}:
        return str, "DAYS|none", lambda text, _: _read_days(text, name)
    if list[str] in kinds:
        return list[str], "TEXT", _as_it_is
    if all(get_origin(kind) is Literal for kind in kinds):
        return str, "|".join(str(choice) for kind in kinds for choice in get_args(kind)), _as_it_is
    if str in kinds or Any in kinds:
        return str, "TEXT", _as_it_is
    for number in (float, int, bool):
        if number in kinds:
            return number, "N", _as_it_is
    return str, "JSON", lambda text, _: _read_json(text, name, json_type)


def _as_it_is(value: Any, _: World) -> Any:
    return value


def _read_id(text: str, scope: World) -> str:
    return text if len(text) == 64 else scope.get(prefix=text).id


def _read_end(text: str, scope: World) -> str | World:
    return scope.world(text.removeprefix("world:")) if text.startswith("world:") else _read_id(text, scope)


def _read_days(text: str, name: str) -> timedelta | None:
    try:
        return None if text.lower() == "none" else timedelta(float(text))
    except (ValueError, OverflowError):
        raise InvalidInput(f"{name} is {text!r}. Give a number of days, or none.") from None


def _read_json(text: str, name: str, kind: Any = Any) -> Any:
    try:
        return msgspec.convert(json.loads(text), kind)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InvalidInput(f"{name} is not the JSON that it should be ({error}). Quote it for the shell.") from None
