"""Measures how often each way of pooling ranks the sessions that hold a question's evidence first."""

import argparse
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import worlddb
from worlddb.models.embedders import DEFAULT_MODEL
from worlddb.read.lanes.question import without_names
from worlddb.surfaces.evaluation.cached import CachedEmbedder
from worlddb.surfaces.evaluation.sets import History, read_set
from worlddb.text.words import query_terms, terms

DEPTHS = (1, 3, 5)
SHARPER = (1.0, 0.3, 0.1, 0.03)
# Weights then differ by at most two parts in a million.
UNIFORM = 1e6


def rank_sessions(world: worlddb.World, vector: np.ndarray) -> Iterator[tuple[str, list[str | None]]]:
    paper = math.sqrt(len(vector))
    attention = {"Uniform weights": UNIFORM, f"Attention, {paper:.1f} (the paper's)": paper}
    attention |= {f"Attention, {temperature}": temperature for temperature in SHARPER}
    yield "Mean", [hit.session for hit in world.search_worlds(vector=vector, k=max(DEPTHS), pooling="mean")]
    for name, temperature in attention.items():
        hits = world.search_worlds(vector=vector, k=max(DEPTHS), pooling="attention", temperature=temperature)
        yield name, [hit.session for hit in hits]
    messages = world.search(vector=vector, k=200, exact=True)
    yield "No pooling: the nearest message", list(dict.fromkeys(hit.session for hit in messages))


def score_history(history: History, embedder: CachedEmbedder, found: dict[str, list[list[bool]]]) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        worlddb.open(Path(folder) / "store", embedder=embedder, sync=False) as db,
    ):
        history.store_in(world := db.world("history"))
        messages = world.list(limit=world.count()).nodes
        sessions = {message.key: message.session for message in messages}
        names = {term for speaker in {message.speaker for message in messages} for term in terms(speaker or "")}
        for each in history.questions:
            if each.answerable:
                # As `search_worlds` embeds a query, but once for all the rows of the table.
                text = without_names(names.intersection(query_terms(each.question)), each.question)
                wanted = {sessions[key] for key in each.evidence}
                for name, ranked in rank_sessions(world, embedder.encode_query([text])[0]):
                    found[name].append([not wanted.isdisjoint(ranked[:depth]) for depth in DEPTHS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="SET_FOLDER")
    parser.add_argument("--cache", type=Path, default=Path("vectors.sqlite"), help="keeps the passages' vectors")
    parser.add_argument("--embedder", default=DEFAULT_MODEL)
    parser.add_argument("--histories", type=int, help="use at most this many of each set, evenly spaced")
    arguments = parser.parse_args()
    embedder, table, heads = CachedEmbedder(arguments.embedder, arguments.cache), defaultdict(list), []
    for folder in arguments.sets:
        found: dict[str, list[list[bool]]] = defaultdict(list)
        histories = [each for each in read_set(folder) if any(question.answerable for question in each.questions)]
        for history in histories[:: math.ceil(len(histories) / (arguments.histories or len(histories)))]:
            score_history(history, embedder, found)
        heads.append(f"{folder.name} ({len(found['Mean'])} questions)")
        for name, rows in found.items():
            table[name].append(" / ".join(f"{100 * share:.1f}" for share in np.mean(rows, axis=0)))
    for name, cells in [("Pooling", heads), ("---", ["---"] * len(heads)), *table.items()]:
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
