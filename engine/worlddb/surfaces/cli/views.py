"""Lays out results for people to read."""

import json
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, structs
from rich.console import Console
from rich.filesize import decimal
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from worlddb.results import Hit, Node, NodeStatus, Recall, SpaceStats, Stats, Status
from worlddb.surfaces.cli.output import counted, hint, label, plain
from worlddb.upkeep.tenants.messages import Tenant, Token

_EXCERPT_CHARACTERS = 600
_GAP = Text("  ")


def show_time(time: datetime) -> str:
    text = time.isoformat(" ", "seconds" if time.second else "minutes")
    return text.removesuffix("+00:00") + "Z" if text.endswith("+00:00") else text


def show_nodes(console: Console, nodes: Sequence[Node], world: str, characters: int = _EXCERPT_CHARACTERS) -> None:
    for number, node in enumerate(nodes, 1):
        if number > 1:
            console.print()
        heading = _heading(node, world)
        if isinstance(node, Hit):
            heading = [Text(f"{number}.", "bold cyan"), *heading, Text(f"score {node.score:.3f}", "dim")]
        console.print(_GAP.join(heading))
        text = plain(node.text[:characters])
        if len(node.text) > characters:
            text.append(f" [{counted(len(node.text) - characters, 'more character')}: see worlddb get]", "dim")
        _print_indented(console, text)
        details = f"recorded {show_time(node.recorded_at)}  id {node.id}"
        if node.metadata:
            details += f"  {json.dumps(node.metadata, ensure_ascii=False)}"
        _print_indented(console, label(details, "dim"))


def show_result(console: Console, result: object, world: str) -> None:
    """Any result: nodes in full, a struct's fields one below another, and a line for each item of a list."""
    if result == []:
        hint("There are none.")
    elif isinstance(result, list) and isinstance(result[0], Node):
        show_nodes(console, result, world)
    elif isinstance(result, list) and isinstance(result[0], Tenant | Token):
        _show_table(console, result)
    elif isinstance(result, list):
        for number, item in enumerate(result, 1):
            if isinstance(item, list):
                console.print(f"{number}:", style="bold")
                show_result(console, item, world)
            else:
                console.print(label(_in_a_line(item)))
    elif isinstance(result, Struct):
        for name, value in structs.asdict(result).items():
            if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
                value = value[0]
            if isinstance(value, list) and value:
                console.print(name, style="bold")
                show_result(console, value, world)
            elif value or name == "tx":
                console.print(Text.assemble((f"{name} ", "bold"), label(_in_a_line(value))))
    else:
        console.print(label("Done." if result is None else result))


def _show_table(console: Console, rows: Sequence[Struct]) -> None:
    """Without the columns that are empty. It is never squeezed, so that a name or an id can be copied."""
    names = [name for name in rows[0].__struct_fields__ if any(getattr(row, name) is not None for row in rows)]
    table = Table(*names, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(label("" if (value := getattr(row, name)) is None else _in_a_line(value)) for name in names))
    table.width = console.measure(table, options=console.options.update_width(1 << 20)).maximum
    console.print(table, crop=False)


def _in_a_line(value: object) -> str:
    if isinstance(value, Node):
        return value.text[:_EXCERPT_CHARACTERS]
    if isinstance(value, Struct | tuple):
        parts = structs.astuple(value) if isinstance(value, Struct) else value
        return "  ".join(_in_a_line(part) for part in parts if part not in (None, "", {}))
    return show_time(value) if isinstance(value, datetime) else str(value)


def show_recall(console: Console, recall: Recall, world: str) -> None:
    text = plain(recall.text)
    if recall.status is not Status.SUPPORTED:
        text.highlight_words([recall.status.value], "bold yellow")
        console.print(text)
        if recall.unmatched:
            console.print(plain(f"Not mentioned: {', '.join(recall.unmatched)}"), style="dim")
        return
    text.highlight_regex(r"(?m)^\[\d+\]", "bold cyan")
    console.print(text)
    console.print()
    summary = f"{counted(len(recall.evidence), 'source')} in {counted(recall.tokens, 'token')}"
    if recall.omitted:
        summary += f"; {recall.omitted:,} more did not fit --max-tokens"
    console.print(Text.assemble((recall.status.value, "bold green"), "  ", (summary, "dim")))
    for item in recall.evidence:
        recorded = Text(f"recorded {show_time(item.recorded_at)}  id {item.id[:12]}", "dim")
        console.print(_GAP.join([Text(f"[{item.citation}]", "cyan"), *_heading(item, world), recorded]))


def _space(name: str, space: SpaceStats) -> str:
    size = f" of {space.dimensions} dimensions" if space.dimensions else ""
    return f"{space.vectors:,}{size}" + ("" if name == "default" else f" in {name}")


def show_stats(console: Console, stats: Stats, world: str, world_nodes: int | None) -> None:
    rows = {"Nodes": f"{stats.nodes:,}"}
    if world and world_nodes is not None:
        rows["Nodes"] += f", with {world_nodes:,} in {world}"
    rows |= {
        "Worlds": f"{stats.worlds:,}",
        "Sessions": f"{stats.sessions:,}",
        "Vectors": "; ".join(_space(name, space) for name, space in stats.spaces.items()),
        "Embedder": stats.embedder or "none",
        "Commits": f"{stats.tx:,}" + (f", the last at {show_time(stats.recorded_at)}" if stats.recorded_at else ""),
        "On disk": f"{decimal(stats.ledger_bytes)} of ledger, {decimal(stats.index_bytes)} of indexes",
        "Format": str(stats.format_version),
    }
    if stats.clock_jumps:
        rows["Clock"] = f"went back {counted(stats.clock_jumps, 'time')}, by up to {stats.clock_behind_s:,.0f} s"
    if stats.extractions_pending or stats.extractions_failed:
        rows["Extractor"] = f"{stats.extractions_pending:,} events waiting, {stats.extractions_failed:,} failed"
    if stats.erased:
        waiting = (
            f", of which {stats.erased_awaiting_optimize:,} await a purge" if stats.erased_awaiting_optimize else ""
        )
        rows["Erased"] = f"{stats.erased:,}{waiting}"
    if stats.horizon_tx:
        rows["Log"] = f"pruned up to commit {stats.horizon_tx:,}"
    if (standby := stats.standby) is not None:
        lag = "lag unknown" if standby.lag_s is None else f"{standby.lag_s:,.1f} s behind"
        why = "It is not being served with --follow, or has yet to catch up." if standby.lag_s is None else ""
        rows["Standby"] = f"{lag}, in epoch {stats.epoch}. {standby.error or why}"
    if stats.index_error:
        rows["Indexes"] = f"not saved: {stats.index_error}"
    if stats.expiry_held:
        rows["Expiry"] = stats.expiry_held
    if failures := [f"{name} failed: {job.error}" for name, job in stats.jobs.items() if job.error]:
        rows["Jobs"] = " ".join(failures)
    for name, value in rows.items():
        console.print(Text.assemble((name.ljust(10), "bold"), label(value)))


def _heading(node: Node, world: str) -> list[Text]:
    who = f"{node.speaker} ({node.role})" if node.speaker and node.role else node.speaker or node.role
    home = node.world if isinstance(node.world, str) else "/".join(node.world)
    parts = [
        (node.key, "magenta"),
        (show_time(node.at) if node.at else "undated", "green"),
        (node.status is not NodeStatus.HOLDS and node.status.value.lower(), "yellow"),
        (who, "bold"),
        (node.type != "event" and f"type {node.type}", "dim"),
        (home != world and f"world {home}", "dim"),
        (node.session and f"session {node.session}", "dim"),
    ]
    return [label(text, style) for text, style in parts if text]


def _print_indented(console: Console, text: Text) -> None:
    if console.soft_wrap:
        console.print(Text("\n").join(Text("    ") + line for line in text.split()))
    else:
        console.print(Padding(text, (0, 0, 0, 4), expand=False))
