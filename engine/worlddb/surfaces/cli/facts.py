"""The commands on facts: define, assert, state, history, retire, retract, amend and merges."""

import json
import re
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

import worlddb
from worlddb.results import Receipt
from worlddb.surfaces.cli import options, views
from worlddb.surfaces.cli.output import console, hint, label, print_json
from worlddb.surfaces.cli.stores import open_to_change, open_to_read, open_to_write
from worlddb.surfaces.cli.timeline import show_history, show_state, show_value
from worlddb_ledger import InvalidInput

Subject = Annotated[str, Argument(metavar="SUBJECT", help="An entity's name or id.", show_default=False)]
Predicate = Annotated[str, Argument(metavar="PREDICATE", help="Such as lives_in.", show_default=False)]
Kind = Annotated[str | None, Option("--kind", metavar="KIND", help="The subject's kind, where names are shared.")]


class ValueType(StrEnum):
    TEXT = "text"
    JSON = "json"
    ENTITY = "entity"


def define(
    store: options.Store,
    predicate: Predicate,
    single: Annotated[bool, Option("--single/--many", help="One value at a time, or several.", show_default=False)],
    world: options.WorldName = "",
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether a new value of a predicate ends the one before."""
    with open_to_write(store, embedder) as database:
        _report("Defined", database.world(world).define(predicate, single=single), as_json)


def assert_fact(
    store: options.Store,
    subject: Subject,
    predicate: Predicate,
    value: Annotated[
        str, Argument(metavar="VALUE", help="Put -- before one that begins with a minus.", show_default=False)
    ],
    world: options.WorldName = "",
    valid_from: Annotated[str | None, Option("--valid-from", metavar="TIME", help="When it began.")] = None,
    valid_to: Annotated[str | None, Option("--valid-to", metavar="TIME", help="When it no longer held.")] = None,
    sources: Annotated[list[str] | None, Option("--source", metavar="ID", help="What says so. Repeatable.")] = None,
    value_type: Annotated[ValueType, Option("--as", help="json reads a number or a boolean.")] = ValueType.TEXT,
    kind: Kind = None,
    key: options.Key = None,
    embedder: options.Embedder = None,
    as_json: options.AsJson = False,
) -> None:
    """State a fact."""
    literal = _read_literal(value) if value_type is ValueType.JSON else value
    with open_to_write(store, embedder) as database, database.transaction() as transaction:
        scope = transaction.world(world)
        scope.assert_fact(
            read_subject(database.world(world), subject) if kind is None else scope.entity(subject, kind=kind),
            predicate,
            scope.entity(value) if value_type is ValueType.ENTITY else literal,
            valid_from=valid_from,
            valid_to=valid_to,
            sources=sources,
            key=key,
        )
    receipt = transaction.receipt
    _report("Asserted", Receipt(receipt.ids[-1:], receipt.tx, receipt.recorded_at), as_json)


def state(
    store: options.Store,
    subject: Subject,
    predicate: Predicate,
    world: options.WorldName = "",
    valid_at: options.When = None,
    known_at: options.KnownAt = None,
    as_json: options.AsJson = False,
) -> None:
    """Say what holds, with its evidence, or refuse."""
    known = options.read_known_at(known_at)
    with open_to_read(store, world) as scope:
        result = scope.state(read_subject(scope, subject), predicate, valid_at=valid_at, known_at=known)
    if as_json:
        print_json(result)
        return
    out = console()
    show_state(out, result)
    if nodes := result.evidence or result.conflicts:
        out.print()
        views.show_nodes(out, nodes, world)


def history(
    store: options.Store,
    subject: Subject,
    predicate: Predicate,
    world: options.WorldName = "",
    known_at: options.KnownAt = None,
    as_json: options.AsJson = False,
) -> None:
    """Draw when each value held."""
    with open_to_read(store, world) as scope:
        periods = scope.history(read_subject(scope, subject), predicate, known_at=options.read_known_at(known_at))
    if as_json:
        print_json(periods)
    elif periods:
        show_history(console(), periods)
    else:
        hint("No such fact is known. Check the subject and the predicate.")


def retire(
    store: options.Store,
    node: options.Id,
    world: options.WorldName = "",
    at: Annotated[str | None, Option("--at", metavar="TIME", help="When it ended. Left out, now.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Record that a memory stopped being true."""
    with open_to_change(store) as database:
        scope = database.world(world)
        _report("Retired", scope.retire(scope.get(prefix=node).id, at=at), as_json)


def retract(
    store: options.Store, node: options.Id, world: options.WorldName = "", as_json: options.AsJson = False
) -> None:
    """Record that a memory never was true."""
    with open_to_change(store) as database:
        scope = database.world(world)
        _report("Retracted", scope.retract(scope.get(prefix=node).id), as_json)


def amend(
    store: options.Store,
    node: options.Id,
    text: Annotated[str | None, Argument(metavar="TEXT", help="The right text, or a fact's right value.")] = None,
    world: options.WorldName = "",
    metadata: options.Metadata = None,
    vector: Annotated[
        str | None, Option("--vector", metavar="JSON", help="Its new vector: a list, or lists by space.")
    ] = None,
    value_type: Annotated[
        ValueType | None, Option("--as", metavar="text|json", help="Left out, as the old value.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Replace a memory with a corrected one."""
    with open_to_change(store) as database:
        scope = database.world(world)
        old = scope.get(prefix=node)
        value = None if text is None else _amended(old.fact and old.fact.value, text, value_type)
        fields = options.read_object(metadata, "--metadata")
        _report("Amended as", scope.amend(old.id, value, metadata=fields, vector=options.read_vector(vector)), as_json)


def merges(
    store: options.Store,
    world: options.WorldName = "",
    every: Annotated[bool, Option("--all", help="List the decided ones too.")] = False,
    accept: Annotated[str | None, Option("--accept", metavar="ID", help="Make the two entities one.")] = None,
    reject: Annotated[str | None, Option("--reject", metavar="ID", help="Keep them apart.")] = None,
    undo: Annotated[str | None, Option("--undo", metavar="ID", help="Split an accepted merge.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List the proposals that two entities are one, or decide one."""
    choices: list[tuple[str, str | None, Callable[[worlddb.World, str], Receipt]]] = [
        ("Accepted", accept, worlddb.World.accept_merge),
        ("Rejected", reject, worlddb.World.reject_merge),
        ("Undid", undo, worlddb.World.undo_merge),
    ]
    chosen = [(verb, proposal, decide) for verb, proposal, decide in choices if proposal is not None]
    if len(chosen) > 1:
        raise InvalidInput("Give one of --accept, --reject and --undo.")
    for verb, proposal, decide in chosen:
        with open_to_change(store) as database:
            _report(verb, decide(database.world(world), proposal), as_json)
        return
    with open_to_read(store, world) as scope:
        proposals = scope.merges(None if every else "PENDING")
    if as_json:
        print_json(proposals)
        return
    for merge in proposals:
        names = label(f"{show_value(merge.source)} = {show_value(merge.target)}", "bold")
        console().print(Text.assemble(names, f"  {merge.status}, {merge.tier} {merge.score:.2f}\n    id {merge.id}"))
    if not proposals:
        hint("There are no proposals.")


def read_subject(scope: worlddb.World, subject: str) -> str | worlddb.Entity:
    """An entity's id says which is meant where a name is shared."""
    return worlddb.Entity(subject, scope.get(subject).text, None) if re.fullmatch("[0-9a-f]{64}", subject) else subject


def _amended(old: object, text: str, value_type: ValueType | None) -> Any:
    """All that a shell passes is text, so a value keeps its type unless --as gives another."""
    if value_type is ValueType.JSON or (value_type is None and isinstance(old, int | float)):
        return _read_literal(text)
    if value_type is ValueType.ENTITY or (value_type is None and not isinstance(old, str | None)):
        raise InvalidInput("amend cannot give an entity or a time. Retract the fact and assert it, or pass --as text.")
    return text


def _read_literal(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidInput(f"{text!r} is not a JSON number or boolean. To store text, pass --as text.") from None


def _report(verb: str, receipt: Receipt, as_json: bool) -> None:
    if as_json:
        print_json(receipt)
    else:
        console().print(Text.assemble((f"{verb} ", "bold green"), *receipt.ids, (f"\ntx {receipt.tx}", "dim")))
