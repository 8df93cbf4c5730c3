"""The commands that read: search, recall, get, list and stats."""

from typing import Annotated, Any, cast

import msgspec
from typer import Argument, Option

import worlddb
from worlddb.surfaces.cli import options, views
from worlddb.surfaces.cli.explaining import show_trace
from worlddb.surfaces.cli.output import console, hint, print_json
from worlddb.surfaces.cli.stores import open_beside, open_to_read
from worlddb.surfaces.model_names import load_verifier

OfType = Annotated[str | None, Option("--type", metavar="NAME", help="Only nodes of this kind.")]
Superseded = Annotated[bool, Option("--include-superseded", help="Also what no longer holds.")]


def search(
    store: options.Store,
    query: Annotated[str, Argument(metavar="QUERY", help="Plain text; nothing in it is syntax.", show_default=False)],
    world: options.WorldName = "",
    k: Annotated[int, Option("-k", metavar="N", help="How many hits.")] = 10,
    node_type: OfType = None,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    speaker: options.Speakers = None,
    role: options.Roles = None,
    session: options.Sessions = None,
    valid_at: options.ValidAt = None,
    known_at: options.KnownAt = None,
    asked_at: options.AskedAt = None,
    lanes: options.Lanes = None,
    fusion: options.Fusion = "context",
    half_life: options.HalfLife = None,
    reranker: options.Reranker = None,
    exact: Annotated[bool, Option("--exact", help="Compare every vector in full.")] = False,
    superseded: Superseded = False,
    as_json: options.AsJson = False,
) -> None:
    """Rank memories by words and by meaning. Unlike recall, it never refuses."""
    keywords = options.read_filter(where, valid_at, known_at)
    keywords |= {"since": since, "until": until, "speaker": speaker, "role": role, "session": session}
    keywords |= {"lanes": options.read_lanes(lanes), "half_life": options.read_half_life(half_life)}
    keywords |= {"type": node_type, "include_superseded": superseded}
    with open_to_read(store, world, reranker) as scope:
        hits = scope.search(query, k=k, asked_at=asked_at, exact=exact, fusion=fusion, **keywords)
        if as_json:
            print_json(hits)
        elif hits:
            views.show_nodes(console(), hits, world)
        else:
            hint("Nothing matches.")


def recall(
    store: options.Store,
    question: Annotated[str, Argument(metavar="QUESTION", help="What to find evidence for.", show_default=False)],
    world: options.WorldName = "",
    max_tokens: options.MaxTokens = 2000,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    speaker: options.Speakers = None,
    role: options.Roles = None,
    session: options.Sessions = None,
    valid_at: options.ValidAt = None,
    known_at: options.KnownAt = None,
    asked_at: options.AskedAt = None,
    strictness: options.Strictness = 0.5,
    half_life: options.HalfLife = None,
    reranker: options.Reranker = None,
    verifier: options.Verifier = None,
    base_url: options.BaseUrl = None,
    explain: Annotated[bool, Option("--explain", help="Show the lanes, what was left out, and the gate.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Answer a question with cited evidence, or refuse."""
    keywords = options.read_filter(where, valid_at, known_at)
    keywords |= {"since": since, "until": until, "speaker": speaker, "role": role, "session": session}
    keywords |= {"strictness": strictness, "half_life": options.read_half_life(half_life)}
    with open_to_read(store, world, reranker, load_verifier(verifier, base_url)) as scope:
        result = scope.recall(question, max_tokens=max_tokens, asked_at=asked_at, **keywords)
        if as_json:
            print_json(result)
        else:
            views.show_recall(console(), result, world)
            if explain:
                show_trace(console(), scope, result.trace)


def get(
    store: options.Store,
    node: options.Id,
    world: options.WorldName = "",
    by_key: Annotated[bool, Option("--key", help="ID is the key that it was stored with.")] = False,
    by_name: Annotated[bool, Option("--name", help="ID is the name that it was put under.")] = False,
    vectors: Annotated[bool, Option("--vectors", help="With --json, give its vectors too.")] = False,
    known_at: options.KnownAt = None,
    as_json: options.AsJson = False,
) -> None:
    """Show one memory in full."""
    if by_key and by_name:
        raise worlddb.InvalidInput("Give --key or --name, and not both.")
    wanted: dict[str, Any] = {"key" if by_key else "name" if by_name else "prefix": node, "vectors": vectors}
    with open_to_read(store, world) as scope:
        found = scope.get(**wanted, known_at=options.read_known_at(known_at))
    if as_json:
        print_json(found)
    else:
        views.show_nodes(console(), [found], world, len(found.text))


def list_nodes(
    store: options.Store,
    world: options.WorldName = "",
    node_type: OfType = None,
    where: options.Where = None,
    since: options.Since = None,
    until: options.Until = None,
    speaker: options.Speakers = None,
    role: options.Roles = None,
    session: options.Sessions = None,
    valid_at: options.ValidAt = None,
    known_at: options.KnownAt = None,
    limit: options.Limit = 100,
    cursor: options.Cursor = None,
    order_by: Annotated[str, Option("--order-by", metavar="stored|at", help="at: by when it happened.")] = "stored",
    newest_first: Annotated[bool, Option("--newest-first", help="Start from the last one.")] = False,
    superseded: Superseded = False,
    as_json: options.AsJson = False,
) -> None:
    """List memories in the order that they were stored or happened, a page at a time."""
    keywords = options.read_filter(where, valid_at, known_at)
    keywords |= {"since": since, "until": until, "speaker": speaker, "role": role, "session": session}
    keywords["include_superseded"] = superseded
    with open_to_read(store, world) as scope:
        page = scope.list(
            type=node_type,
            order_by=cast(Any, order_by),
            limit=limit,
            cursor=cursor,
            newest_first=newest_first,
            **keywords,
        )
        if as_json:
            print_json(page._asdict())
            return
        views.show_nodes(console(), page.nodes, world)
        if page.cursor is not None:
            hint(f"\nThere are more. For the next page, add: --cursor {page.cursor}")
        elif not page.nodes:
            hint("Nothing matches.")


def stats(store: options.Store, world: options.WorldName = "", as_json: options.AsJson = False) -> None:
    """Show what a store holds."""
    # Only the server knows a standby's lag, and how the jobs fare.
    with open_beside(store) as database:
        figures, world_nodes = database.stats(), None
        try:
            world_nodes = database.world(world).count()
        except worlddb.Unavailable:
            # A standby that is catching up answers no read.
            if figures.standby is None:
                raise
    if as_json:
        print_json(msgspec.structs.asdict(figures) | {"world_nodes": world_nodes})
    else:
        views.show_stats(console(), figures, world, world_nodes)
