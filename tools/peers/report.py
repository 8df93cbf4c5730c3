"""Turns the saved results into Markdown tables and a chart."""

import json

from matplotlib.figure import Figure

from .data import FIELDS, SCOPES, WHOLE
from .measuring import RECALL

NAMES = {
    "worlddb": "WorldDB",
    "qdrant": "Qdrant Edge",
    "zvec": "zvec",
    "lancedb": "LanceDB",
    "chroma": "Chroma",
    "pgvector": "pgvector",
    "bm25s": "bm25s",
    "faiss": "bare FAISS",
    "rocksdb": "bare RocksDB",
}
LABELS = {
    **{f: f"{100 / values:g}% {'random' if kind == 'tenant' else 'by topic'}" for f, (kind, values) in FIELDS.items()},
    WHOLE: "whole store",
    "bm25": "BM25",
    "one_hop": "one hop",
}
# What is compared, with whom, and how many times as fast WorldDB must be. Below 1, it may be that much slower.
TARGETS = [
    *((scope, "qdrant", 2.5 if values == 10 else 1) for scope, (_, values) in FIELDS.items()),
    *((scope, "lancedb", 10 if values == 10 else 30) for scope, (_, values) in FIELDS.items()),
    *((scope, peer, times) for scope in FIELDS for peer, times in (("zvec", 1), ("chroma", 10), ("pgvector", 5))),
    *((WHOLE, peer, 1) for peer in ("qdrant", "zvec", "lancedb", "chroma", "pgvector")),
    (WHOLE, "faiss", 1 / 1.5),
    ("bm25", "bm25s", 2),
    ("load_s", "rocksdb", 1 / 10),
    ("load_s", "chroma", 10),
    ("writes", "lancedb", 10),
]


def write_report(out):
    """Write report.md and chart.png from all the results in the folder, and return the Markdown."""
    saved = [json.loads(path.read_bytes()) for path in out.glob("*-*.json")]
    saved.sort(key=lambda run: (-run["rows"], list(NAMES).index(run["system"])))
    runs = {(run["system"], run["rows"]): run for run in saved}
    sections = [
        _table(
            ["Work", "Beside", "Rows", "Measured", "Target", "Met"],
            [*_peer_targets(runs), *_core_targets(runs), *_own_targets(saved)],
        ),
        _table(["Search", "Rows", "System", "p50 ms", "p95 ms", "Recall@10", "Queries", "Setting"], _searches(saved)),
        _table(["System", "Rows", "Load s", "Single writes/s", "MB on disk", "Set up as"], map(_loading, saved)),
        "\n".join(_notes(saved)),
    ]
    text = "\n\n".join(sections) + "\n"
    (out / "report.md").write_text(text, encoding="utf-8")
    _chart(saved, out / "chart.png")
    return text


def _cost(run, work):
    if work == "load_s":
        return run[work]
    return 1 / run[work]["per_s"] if work == "writes" else run[work]["p50_ms"]


def _peer_targets(runs):
    for work, peer, times in TARGETS:
        label = {"load_s": "Loading", "writes": "Single synced writes"}.get(work) or f"Search, {LABELS[work]}"
        target = f"{times}× as fast" if times >= 1 else f"at most {1 / times:g}× the time"
        sizes = [n for (name, n), run in runs.items() if name == peer and work in run]
        if not (sizes := [n for n in sizes if work in runs.get(("worlddb", n), ())]):
            yield label, NAMES[peer], "", "not measured", target, ""
        for rows in sizes:
            ours, theirs = runs["worlddb", rows], runs[peer, rows]
            speedup = _cost(theirs, work) / _cost(ours, work)
            measured = f"{speedup:.2f}× as fast" if times >= 1 else f"{1 / speedup:.2f}× the time"
            low = [run for run in (ours, theirs) if work in SCOPES and run[work]["recall"] < RECALL]
            measured += "".join(f"; {NAMES[run['system']]}'s recall is {run[work]['recall']:.3f}" for run in low)
            if work in SCOPES and ours[work]["setting"]:
                measured += "; WorldDB needed `exact=True`"
            yield label, NAMES[peer], f"{rows:,}", measured, target, _met(speedup >= times and ours not in low)


def _core_targets(runs):
    sizes = sorted(rows for system, rows in runs if system == "worlddb")
    ours, lancedb = (runs.get((system, sizes[-1]), {}) if sizes else {} for system in ("worlddb", "lancedb"))
    smallest = runs["worlddb", sizes[0]] if len(sizes) > 1 else {}
    for label, beside, figure, other, most in (
        ("Loading until searchable", "LanceDB", "add_s", lancedb.get("load_s"), 1),
        ("Loading with `optimize()`", "LanceDB", "load_s", lancedb.get("load_s"), 1.5),
        ("Disk, float32", "LanceDB", "disk_bytes", lancedb.get("disk_bytes"), 1.1),
        ("Disk, float16", "LanceDB", "disk_bytes_float16", lancedb.get("disk_bytes"), 0.75),
        ("Purging one memory", f"{smallest.get('rows', 0):,} rows", "purge_s", smallest.get("purge_s"), 3),
        ("The root's first hash", "1 s", "first_hash_s", 1, 1),
        ("Memory that loading adds", "500 MB", "loading_bytes", 500e6, 1),
        ("The same with `optimize()`", "500 MB", "optimizing_bytes", 500e6, 1),
    ):
        if figure in ours and other:
            ratio = ours[figure] / other
            yield label, beside, f"{sizes[-1]:,}", f"{ratio:.2f}×", f"at most {most}×", _met(ratio <= most)
    if "tenant_1000" in ours and "tenant_100" in smallest and ours["rows"] == 10 * smallest["rows"]:
        ratio = ours["tenant_1000"]["p50_ms"] / smallest["tenant_100"]["p50_ms"]
        label, beside = "A tenant's search", "the same in a tenth of the store"
        yield label, beside, f"{sizes[-1]:,}", f"{ratio:.2f}×", "at most 1.2×", _met(ratio <= 1.2)


def _own_targets(saved):
    run = next((run for run in saved if run["system"] == "worlddb"), {"rows": 0})
    rows = f"{run['rows']:,}"
    if eight := run.get("writes_8_threads"):
        ratio = eight["per_s"] / run["writes"]["per_s"]
        measured = f"{ratio:.2f}× as fast; {eight['per_s']:,.0f}/s with {eight['cores_busy']:.2f} cores busy"
        yield "Eight writing threads", "one", rows, measured, "3× as fast, or the CPU's limit", _met(ratio >= 3)
    if batches := run.get("batches"):
        ratio = batches["2"] / batches["1"]
        measured = f"{ratio:.2f}× as fast; one answers {batches['1']:,.0f} queries a second"
        yield "`search_many` from two threads", "one", rows, measured, "1.7× as fast", _met(ratio >= 1.7)
    if times := run.get("beside_writes"):
        alone, beside = (" / ".join(f"{each:.2f}" for each in times[name]) for name in ("alone", "beside"))
        yield "A search while another tenant writes", "alone", rows, f"p50 / p99 {beside} ms, against {alone}", "", ""
    if opening := run.get("opening_ms"):
        ratio = opening["store"] / opening["small"]
        measured = f"{ratio:.2f}× the time; {opening['store']:.0f} ms"
        yield "Opening and a first search", "10,000 rows", rows, measured, "at most 3× the time", _met(ratio <= 3)
    if memory := run.get("anonymous_bytes"):
        yield "Memory that is not file-backed", "", rows, f"{memory / 1e6:,.0f} MB", "under 1 GB", _met(memory < 1e9)


def _searches(saved):
    for work, label in LABELS.items():
        for run in saved:
            if found := run.get(work):
                times = (f"{found[name]:.3f}" for name in ("p50_ms", "p95_ms"))
                recall = f"{found['recall']:.3f}" if "recall" in found else ""
                setting = ", ".join(f"{name}={value}" for name, value in found.get("setting", {}).items())
                yield label, f"{run['rows']:,}", NAMES[run["system"]], *times, recall, found["queries"], setting


def _loading(run):
    return (
        f"{NAMES[run['system']]} {run['version']}",
        f"{run['rows']:,}",
        f"{run['load_s']:.1f}" if "load_s" in run else "",
        f"{run['writes']['per_s']:,.0f}" if "writes" in run else "",
        f"{run['disk_bytes'] / 1e6:,.0f}" if "disk_bytes" in run else "",
        run.get("about", ""),
    )


def _notes(saved):
    for run in saved:
        name = f"- {NAMES[run['system']]} at {run['rows']:,} rows"
        if not run["finished"]:
            yield f"{name} did not finish."
        if "add_s" in run:
            yield (
                f"{name}: adding took {run['add_s']:.1f} s and `optimize()` {run['optimize_s']:.1f} s. The rows have "
                f"{run['distinct_sentences']:,} distinct sentences, and {run['neighbours_in_other_clusters']:.0%} of "
                "the true neighbours lie outside their query's cluster."
            )
        if edges := run.get("edges"):
            yield (
                f"{name}: {edges['linked']:,} of {edges['wanted']:,} edges were linked in {edges['link_s']:.1f} s, "
                f"and `optimize()` then took {edges['optimize_s']:.1f} s."
            )
        if "disk_bytes_with_edges" in run:
            yield f"{name}, with the edges and single writes, takes {run['disk_bytes_with_edges'] / 1e6:,.0f} MB."


def _met(is_met):
    return "yes" if is_met else "**no**"


def _table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _chart(saved, path):
    searched = [run for run in saved if any(scope in run for scope in SCOPES)]
    sizes = sorted({run["rows"] for run in searched}, reverse=True)
    if not sizes:
        return
    figure = Figure(figsize=(12, 3.6 * len(sizes)), layout="constrained")
    for axes, rows in zip(figure.subplots(len(sizes), squeeze=False)[:, 0], sizes, strict=True):
        runs = [run for run in searched if run["rows"] == rows]
        width = 0.8 / len(runs)
        for place, run in enumerate(runs):
            shift = (place - (len(runs) - 1) / 2) * width
            found = {number + shift: run[scope] for number, scope in enumerate(SCOPES) if scope in run}
            style = {"label": NAMES[run["system"]], "color": f"C{list(NAMES).index(run['system'])}"}
            bars = axes.bar(list(found), [each["p50_ms"] for each in found.values()], width, log=True, **style)
            labels = [f"{each['p50_ms']:.3g}{'*' * (each['recall'] < RECALL)}" for each in found.values()]
            axes.bar_label(bars, labels, fontsize=7)
        axes.set_xticks(range(len(SCOPES)), [LABELS[scope] for scope in SCOPES])
        axes.set(title=f"Vector search in {rows:,} rows (* marks recall@10 under {RECALL})", ylabel="p50, ms")
        axes.margins(y=0.1)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=130)
