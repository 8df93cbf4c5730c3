"""Shows a recall's trace: each lane's candidates, what was taken out, and why the gate decided."""

from collections import Counter
from typing import Any

from rich.console import Console
from rich.text import Text

import worlddb
from worlddb.surfaces.cli.output import counted, label

_SHOWN = 5
_EXCERPT_CHARACTERS = 70


def show_trace(console: Console, world: worlddb.World, trace: dict[str, Any]) -> None:
    def show(title: str, items: list[dict[str, Any]]) -> None:
        console.print(Text(f"\n{title}", "bold"))
        for item in items[:_SHOWN]:
            node = world.get(item["id"], known_at=trace["tx"])
            note = f"{item['score']:7.3f}" if "score" in item else item["reason"]
            name, text = label(node.key or node.id[:8], "magenta"), label(node.text[:_EXCERPT_CHARACTERS])
            console.print(Text.assemble("  ", (note, "dim"), "  ", name, "  ", text))
        if len(items) > _SHOWN:
            console.print(f"  and {len(items) - _SHOWN:,} more: see --json", style="dim")

    withdrawn = f"; {trace['withdrawn']:,} ended or retracted" if trace["withdrawn"] else ""
    console.print(f"\nAs of tx {trace['tx']}, {counted(trace['eligible'], 'node')} passed the filter{withdrawn}.")
    for lane, candidates in trace["lanes"].items():
        show(f"Lane: {lane}", candidates)
    if trace["candidates"]:
        show("Fused", trace["candidates"])
    if "ambiguous" in trace:
        show("The name fits", [{"id": entity, "reason": "entity"} for entity in trace["ambiguous"]])
    if trace["removed"]:
        show("Removed by the ledger", trace["removed"])
    for reason, count in Counter(item["reason"] for item in trace["dropped"]).items():
        show(f"Left out of the pack ({count:,})", [item for item in trace["dropped"] if item["reason"] == reason])
    if gate := trace.get("gate"):
        console.print(Text(f"\nGate: {'passed' if gate['supported'] else 'refused'}", "bold"))
        if gate["stated"]:
            console.print(f"  The question names the subject and predicate of {counted(gate['stated'], 'fact')}.")
        if gate["verbatim"]:
            console.print("  A memory has the question word for word.")
        console.print(f"  score {gate['score']:.2f}, threshold {gate['threshold']:.2f}")
        signals = [f"{name} {value:.2f}" for name, value in gate["signals"].items() if name != "bias"]
        console.print(f"  {', '.join(signals) or 'no candidates'}", style="dim")
    if "verified" in trace:
        console.print(Text(f"\nVerifier: {'passed' if trace['verified'] else 'refused'}", "bold"))
